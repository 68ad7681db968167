package load

import (
	"context"
	"errors"
	"runtime"
	"time"
)

const (
	// lastLook is how long a run listens for repeats after the last message.
	lastLook = 50 * time.Millisecond
	// absence lets the server finish with the disconnects, or the sets, before what follows is timed.
	absence = 300 * time.Millisecond
	// rejoinsAtOnce share a write, so that system calls do not drown what they cost.
	rejoinsAtOnce = 8
)

func (g *generator) run(ctx context.Context) (result Result, err error) {
	defer g.network.close()
	defer g.disconnect(g.subscribers)
	defer g.disconnect(g.publishers)
	if err := g.locate(ctx); err != nil {
		return result, err
	}
	if !g.Scenario.Kind.storesValues() && g.Scenario.Kind != Work { // a store or a queue may need its publisher to create it
		g.connect(ctx, g.subscribers, calmConnects)
	}
	g.connect(ctx, g.publishers, calmConnects)
	runtime.GC() // now, rather than while it would count as the server's latency

	switch g.Scenario.Kind {
	case Flood:
		result = g.sustain(ctx, func() func() bool { return g.refill })
	case Paced:
		result = g.sustain(ctx, g.pacer)
	case Idle:
		result = g.sustain(ctx, func() func() bool { return rest })
	case Resume:
		result = g.resume(ctx)
	case Churn:
		result = g.churn(ctx)
	case Work:
		result = g.work(ctx)
	case Watch:
		g.connect(ctx, g.subscribers, calmConnects)
		result = g.sustain(ctx, func() func() bool { return g.refill })
	case Set:
		g.setEachKey(ctx)
		result = g.sustain(ctx, func() func() bool { return func() bool { return g.set(g.Scenario.N) } })
		g.readBack(ctx)
	case Fetch:
		g.setEachKey(ctx)
		g.keepUp(ctx, absence, rest)
		result = g.measure(func() { g.readBack(ctx) })
	}
	g.keepUp(ctx, lastLook, rest)
	if g.Scenario.Compress && g.deliveries > 0 && g.inflater.results == nil {
		g.fail(errors.New("the server compressed no message"))
	}
	if result.Faults = g.faults; errors.Is(g.err, errStalled) {
		return result, nil
	}
	return result, g.err
}

func (g *generator) measure(part func()) Result {
	if g.err != nil {
		return Result{}
	}
	if g.OnStart != nil {
		g.OnStart()
	}
	g.tally = tally{startedAt: now()}
	part()
	end := g.progress()
	if g.OnEnd != nil {
		g.OnEnd()
	}
	return Result{
		Operations: end.Operations, Elapsed: end.Elapsed, Busy: g.busy, Reads: g.reads,
		P50: g.latency.quantile(0.5), P99: g.latency.quantile(0.99),
	}
}

// sustain warms up and then measures. Each part starts and ends with nothing in
// flight, so the server's work in it is exactly that of its operations.
func (g *generator) sustain(ctx context.Context, newWork func() func() bool) Result {
	part := func(d time.Duration) {
		g.keepUp(ctx, d, newWork())
		g.awaitAnswers(ctx)
		g.awaitDeliveries(ctx, 0)
	}
	part(g.WarmUp)
	return g.measure(func() {
		const slice = 100 * time.Millisecond
		left := g.Duration
		for ; g.OnBreak != nil && left > slice && g.err == nil; left -= slice {
			part(slice)
			stopped := now()
			g.OnBreak()
			g.startedAt += now() - stopped
		}
		part(left)
	})
}

func (g *generator) refill() bool {
	worked := len(g.roomy) > 0
	for _, t := range g.roomy {
		t.refilled = true
		g.publish(t, g.Scenario.N-t.inFlight())
	}
	g.roomy = g.roomy[:0]
	return worked
}

func (g *generator) pacer() func() bool {
	start, sent := now(), 0
	return func() bool {
		count := 1 + int((now()-start).Seconds()*float64(g.Scenario.N)) - sent
		if count == 0 {
			return false
		}
		sent += count
		for _, t := range g.topics {
			g.publish(t, min(count, g.Scenario.inFlight()-t.inFlight()))
		}
		return true
	}
}

func (g *generator) publishToAll(count int) {
	for _, t := range g.topics {
		if g.err == nil {
			g.publish(t, count)
		}
	}
}

func (g *generator) resume(ctx context.Context) Result {
	var away []*Conn
	for i, c := range g.subscribers {
		if c.Position == "" {
			g.fail(errors.New("the server gave no position to resume from"))
		}
		if i%g.audience > 0 {
			away = append(away, c)
		}
	}
	g.disconnect(away)
	g.keepUp(ctx, absence, rest)
	g.publishToAll(g.Scenario.N)
	g.awaitDeliveries(ctx, int64(len(away))*int64(g.Scenario.N))
	return g.measure(func() {
		for _, t := range g.topics {
			for i := range t.flights {
				t.flights[i].sentAt = g.startedAt
			}
		}
		g.connect(ctx, away, g.network.burst())
		g.awaitDeliveries(ctx, 0)
	})
}

// churn ends with a message, which shows that each member is subscribed exactly once.
func (g *generator) churn(ctx context.Context) Result {
	protocol, ok := g.Protocol.(rejoiner)
	if !ok {
		g.fail(errors.New("the protocol cannot unsubscribe"))
	}
	// Steps of a large prime visit the members in no order that a list would favour.
	const step = 1_000_003
	member := 0
	rejoin := func() (worked bool) {
		for g.unanswered <= 2*rejoinsAtOnce*(g.Scenario.N-1) {
			member, worked = (member+step)%len(g.subscribers), true
			for range rejoinsAtOnce {
				protocol.rejoin(g.subscribers[member])
			}
			g.subscribers[member].flush()
		}
		return worked
	}
	result := g.sustain(ctx, func() func() bool { return rejoin })
	g.publishToAll(1)
	g.awaitDeliveries(ctx, 0)
	return result
}
