//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/hermod-broker/hermod/internal/cli/load"
)

const (
	warmUp = 300 * time.Millisecond
	// longWarmUp is enough for a flood to fill Hermod's window, and so to touch all its memory.
	longWarmUp = 4 * time.Second
	// startUp is how long a server gets to finish starting before its memory is measured.
	startUp = 300 * time.Millisecond
	// overtime is what a run may take beyond its duration.
	overtime = 2 * time.Minute
)

// run measures one contender on a fresh server. If the two sides of a row take turns, it
// calls yield between its turns. Otherwise yield is nil.
func (b *bench) run(ctx context.Context, c contender, r *record, yield func()) error {
	duration := b.duration
	if c.scenario.Kind == load.Paced {
		duration *= 2 // it has few messages to take a percentile of
	}
	ctx, cancel := context.WithTimeout(ctx, 2*duration+overtime)
	defer cancel()

	p, err := b.deploy(ctx, c)
	if err != nil {
		return err
	}
	defer p.stop()
	if c.room != nil {
		return b.runRoom(ctx, c, p, r)
	}
	if c.http != nil {
		return b.runHTTP(ctx, c, p, r, yield)
	}
	o := load.Options{
		URL: must(load.ParseURL(p.url())), RootCAs: b.identity.roots, Protocol: c.protocol, Scenario: c.scenario,
		Prefix: "t", WarmUp: warmUp, Duration: duration, Spin: c.cores == 0,
	}
	if c.warm {
		o.WarmUp = longWarmUp
	} else if c.cold {
		o.WarmUp = 0
	}
	if c.fullWindow {
		if err := fillWindow(ctx, o); err != nil {
			return err
		}
	}
	if c.scenario.Kind == load.Idle {
		time.Sleep(startUp)
	}
	var (
		empty         = residentBytes(p.pid())
		before, after usage
		finishWatch   func() error
		watchErr      error
	)
	if yield != nil {
		o.OnBreak = func() { before.sitOut(p, yield) }
	}
	o.OnStart = func() {
		if yield != nil {
			yield()
		}
		finishWatch = b.watch(ctx, c, p, r, duration)
		before = usageOf(p.pid())
	}
	o.OnEnd = func() {
		after, r.Resident = usageOf(p.pid()), residentBytes(p.pid())
		if watchErr = finishWatch(); yield != nil {
			yield()
		}
	}
	result, err := checkedRun(ctx, o)
	if err != nil {
		return fmt.Errorf("%w; the server's output ends: %s", err, p.endOfLog())
	}
	r.fill(c, result, before, after)
	if c.scenario.Kind == load.Idle {
		r.BytesPerConnection = float64(r.Resident-empty) / float64(c.scenario.Connections())
	}
	return watchErr
}

// sitOut yields, and moves the start of a run past the other side's turn. What the
// server does meanwhile still counts against it.
func (start *usage) sitOut(p *process, yield func()) {
	stopped := usageOf(p.pid())
	yield()
	resumed := usageOf(p.pid())
	start.generator += resumed.generator - stopped.generator
	start.machine += resumed.machine - stopped.machine
}

func checkedRun(ctx context.Context, o load.Options) (load.Result, error) {
	result, err := load.Run(ctx, o)
	if err == nil && result.Faults != (load.Faults{}) {
		err = fmt.Errorf("messages went wrong: %v", result.Faults)
	}
	return result, err
}

// deploy starts the server that is measured, and the upstream if it is an edge.
func (b *bench) deploy(ctx context.Context, c contender) (*process, error) {
	cores := b.serverCores[:max(c.cores, 1)]
	if !c.edge {
		return b.start(ctx, c.server, c.tls, cores, c.flags...)
	}
	upstream, err := b.start(ctx, c.server, false, []int{b.generatorCore}, "--link-secret", secret)
	if err != nil {
		return nil, err
	}
	edge, err := b.start(ctx, c.server, c.tls, cores, "--upstream", upstream.url(), "--link-secret", secret)
	if err != nil {
		upstream.stop()
		return nil, err
	}
	edge.upstream = upstream
	if err := edge.await(ctx, func() bool { return b.get(ctx, edge, "/readyz", io.Discard) == nil }); err != nil {
		edge.stop()
		return nil, err
	}
	return edge, nil
}
