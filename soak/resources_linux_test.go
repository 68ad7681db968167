package soak

import (
	"cmp"
	"runtime"
	"slices"
	"strings"
	"time"
)

// steadyAfter is the shortest run whose middle third is past the warm-up, in which the disk fills for two minutes.
const steadyAfter = 6 * time.Minute

// judgeResources runs once all clients have left.
func (r *run) judgeResources() {
	var open float64
	for _, b := range r.brokers() {
		third := len(b.samples) / 3
		middle, last := typical(b.samples[third:2*third]), typical(b.samples[2*third:])
		var end usage
		settled := r.eventually(func() bool { end = b.measure(); return b.isIdle(end) })
		r.t.Logf("the %s, whose peak was %.0f MiB:\nat the start:  %v\nmiddle third:  %v\nlast third:    %v\nafterwards:    %v",
			b.name, b.peak(), b.idle, middle, last, end)
		if !settled {
			r.t.Errorf("the %s did not give back what its clients took", b.name)
		}
		if *duration >= steadyAfter && !isFlat(middle, last) {
			r.t.Errorf("the %s grew from the middle third to the last", b.name)
		}
		if b.data != "" && last.disk == 0 {
			r.t.Errorf("the %s has written nothing", b.name)
		}
		// net/http recovers from a handler's panic, and only logs it.
		if log := b.Stderr(); strings.Contains(log, "panic") {
			r.t.Errorf("the %s panicked:\n%s", b.name, log)
		}
		open += last.connections
	}
	if *duration >= steadyAfter && open < 0.9*float64(*connections) {
		r.t.Errorf("only %.0f connections were open", open)
	}
}

// isFlat allows for the clients' chance, and for the collector's.
func isFlat(middle, last usage) bool {
	return last.resident <= 1.1*middle.resident+8 &&
		last.disk <= 1.1*middle.disk+8 &&
		last.goroutines <= 1.1*middle.goroutines+50 &&
		last.descriptors-last.connections <= 1.1*(middle.descriptors-middle.connections)+50
}

// isIdle waits for the window to expire. It allows for the memory that outlasts clients by
// design: keys, MatsSocket sessions, and the runtime's own tables. It also allows for the
// event loop and each core's ring, which are made when they are first needed, and for the embedded NATS's files and buffers.
func (b *broker) isIdle(now usage) bool {
	kept, files := 32+float64(b.maxClients)*6/1024, 2+float64(runtime.GOMAXPROCS(0))
	if b.data != "" {
		kept, files = kept+32, files+8
	}
	return now.connections == b.idle.connections && now.members == 0 &&
		now.goroutines <= b.idle.goroutines+3 &&
		now.descriptors <= b.idle.descriptors+files &&
		(*duration < steadyAfter || now.window == 0 && now.resident <= b.idle.resident+kept)
}

// typical has the medians, but the peak of the disk, which fills and is trimmed in turn.
func typical(samples []usage) usage {
	of := func(field func(usage) float64) float64 {
		var values []float64
		for _, u := range samples {
			values = append(values, field(u))
		}
		if slices.Sort(values); values == nil {
			return 0
		}
		return values[len(values)/2]
	}
	return usage{
		connections: of(func(u usage) float64 { return u.connections }),
		resident:    of(func(u usage) float64 { return u.resident }),
		goroutines:  of(func(u usage) float64 { return u.goroutines }),
		descriptors: of(func(u usage) float64 { return u.descriptors }),
		disk:        slices.MaxFunc(append([]usage{{}}, samples...), func(a, b usage) int { return cmp.Compare(a.disk, b.disk) }).disk,
	}
}
