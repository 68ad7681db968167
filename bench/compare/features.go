//go:build linux

package main

import (
	"fmt"

	"github.com/hermod-broker/hermod/internal/cli/load"
)

const featuresHeading = "Hermod with a feature, against Hermod without"

// featureRows measure compression, named logs, batches and history.
func featureRows() []row {
	return []row{
		compressedFanOut(),
		compressedIdle(),
		spreadOverLogs("pairs:16", must(load.Parse("pairs:16"))),
		spreadOverLogs("fanout:32", load.Scenario{Kind: load.Flood, N: 32, Topics: 8, Subscribers: 125, Size: 128}),
		{
			"http/batch", featuresHeading,
			contender{label: "100 a POST", server: hermod, http: postBatches}, contender{label: "1 a POST", server: hermod, http: postSingly},
			[]goal{{sendsPerSecond, 10}, {sendsPerCPUSecond, 10}},
		},
		{
			"http/history", featuresHeading,
			contender{label: "500,000 held", server: hermod, http: readHistory(500_000)}, contender{label: "50,000 held", server: hermod, http: readHistory(50_000)},
			[]goal{{cost, flat}, {p50.asCost(), flat}},
		},
	}
}

func compressedFanOut() row {
	r := must(parseRow("uws/fanout:32,2kB,json", 2))
	r.name, r.heading = "compress/fanout:32,2kB,json", "uWebSockets with its shared compressor, against --compress"
	r.subject, r.reference = r.subject.compressing(), r.reference.compressing()
	return r
}

func compressedIdle() row {
	plain := contender{label: "plain", server: hermod, protocol: load.Bare{}, scenario: must(load.Parse("idle"))}
	compressed := plain.compressing()
	compressed.label = "compressed"
	return row{"compress/idle", featuresHeading, compressed, plain, []goal{{memory.asCost(), 1.1}}}
}

func (c contender) compressing() contender {
	c.flags, c.scenario.Compress = []string{"--compress"}, true
	return c
}

// spreadOverLogs gives both sides the same topics.
func spreadOverLogs(name string, scenario load.Scenario) row {
	var flags []string
	for i := range 8 {
		segment := fmt.Sprint("log", i)
		scenario.FirstSegments, flags = append(scenario.FirstSegments, segment), append(flags, "--retain", segment+"=5m")
	}
	one := contender{label: "one log", server: hermod, protocol: load.Bare{}, scenario: scenario}
	eight := one
	eight.label, eight.flags = "eight logs", flags
	return row{"logs/" + name, featuresHeading, eight, one, []goal{{perCPUSecond, 0.9}}}
}
