//go:build linux

package main

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"

	"github.com/hermod-broker/hermod/internal/cli/load"
)

// measure is a figure that can be taken from a record.
type measure struct {
	title  string
	of     func(record) float64
	format func(float64) string
	// inverse turns the ratio over, so that it says how many times less the subject takes.
	inverse bool
	// capped makes the target the most that the ratio may be, rather than the least.
	capped bool
}

func (m measure) asCost() measure {
	m.inverse, m.capped = false, true
	return m
}

var (
	perCPUSecond = measure{title: "deliveries per CPU-second", of: func(r record) float64 { return r.PerCPUSecond }, format: thousands}
	perSecond    = measure{title: "deliveries per second", of: func(r record) float64 { return r.PerSecond }, format: thousands}
	cost         = measure{title: "CPU time per operation", of: func(r record) float64 { return 1e9 / r.PerCPUSecond }, format: whole("ns"), capped: true}
	p50          = measure{title: "p50 latency", of: func(r record) float64 { return r.P50 }, format: milliseconds, inverse: true}
	p99          = measure{title: "p99 latency", of: func(r record) float64 { return r.P99 }, format: milliseconds, inverse: true}
	memory       = measure{title: "memory per connection", of: func(r record) float64 { return r.BytesPerConnection }, format: whole("B"), inverse: true}
	catchUp      = measure{title: "time to catch up", of: func(r record) float64 { return 1000 * r.Seconds }, format: whole("ms"), inverse: true}

	setsPerCPUSecond = measure{title: "sets per CPU-second", of: perCPUSecond.of, format: thousands}
	firstLoad        = measure{title: "time to load", of: catchUp.of, format: catchUp.format, inverse: true}

	sendsPerSecond    = measure{title: "messages per second", of: perSecond.of, format: thousands}
	sendsPerCPUSecond = measure{title: "messages per CPU-second", of: perCPUSecond.of, format: thousands}

	callsPerSecond    = measure{title: "calls per second", of: perSecond.of, format: thousands}
	callsPerCPUSecond = measure{title: "calls per CPU-second", of: perCPUSecond.of, format: thousands}
	jobsPerSecond     = measure{title: "finished jobs", of: perSecond.of, format: whole("per second")}

	cpuTimeTaken        = measure{title: "CPU time", of: func(r record) float64 { return 1000 * r.ServerCPU * r.Seconds }, format: whole("ms"), inverse: true}
	coreShare           = measure{title: "share of a core", of: func(r record) float64 { return 100 * r.ServerCPU }, format: whole("%"), inverse: true}
	changesPerCPUSecond = measure{title: "joins and leaves", of: perCPUSecond.of, format: whole("per CPU-second")}
)

var measuresOf = map[load.Kind][]measure{
	load.Flood:  {perCPUSecond},
	load.Paced:  {p50, p99},
	load.Idle:   {memory},
	load.Resume: {catchUp},
	load.Churn:  {cost},
}

func whole(unit string) func(float64) string {
	return func(v float64) string { return humanize.Comma(int64(math.Round(v))) + " " + unit }
}

func thousands(v float64) string { return whole("k")(v / 1000) }

func milliseconds(v float64) string { return fmt.Sprintf("%.2f ms", v) }
