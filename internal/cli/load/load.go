// Package load puts a publish/subscribe server under load over WebSockets or event streams, and
// checks that every message arrives once, in order and intact.
//
// One goroutine drives all the connections, so that a delivery costs the generator
// less than it costs the server.
package load

import (
	"context"
	"crypto/x509"
	"net/url"
	"time"
)

// Options describe a run.
type Options struct {
	URL      *url.URL // from ParseURL
	Token    string
	RootCAs  *x509.CertPool // nil for the system's
	Protocol Protocol
	Scenario Scenario
	// Prefix begins the name of every topic.
	Prefix string
	// WarmUp is load that is checked but not measured. Resume and Fetch ignore both times.
	WarmUp, Duration time.Duration
	// Spin keeps the generator from sleeping, so that a server on the same machine
	// does not pay for waking it. It needs a core of its own.
	Spin bool

	// OnStart and OnEnd, if set, are called around the part that is measured.
	OnStart, OnEnd func()
	// OnBreak, if set, is called every tenth of a second of that part, with nothing in
	// flight and the clock stopped. Resume and Fetch have no breaks.
	OnBreak func()
	// OnProgress, if set, is called a few times a second.
	OnProgress func(Progress)
}

// Progress is how far a run has come.
type Progress struct {
	Connections int
	// Elapsed and Operations are zero until the measured part starts.
	Elapsed    time.Duration
	Operations int64
}

// Result is what a run measured.
type Result struct {
	// Operations are deliveries; in a Churn scenario, subscribes and unsubscribes; in Set, answers;
	// in Work, finished jobs.
	Operations int64
	// Elapsed ends with the last operation.
	Elapsed time.Duration
	// Busy is the part of Elapsed in which the generator had work. It is known only with Spin.
	Busy time.Duration
	// Reads are the subscribers' reads, or their records under TLS.
	Reads int64
	// P50 and P99 are times from publishing to delivery; in a Resume scenario, from the
	// start of the return. In a Flood they are mostly time spent in queues.
	P50, P99 time.Duration
	// Faults are those of the whole run.
	Faults Faults
}

// PerSecond is the rate of operations.
func (r Result) PerSecond() float64 { return float64(r.Operations) / max(r.Elapsed, 1).Seconds() }

// Run connects, applies the load and disconnects. Messages that go wrong are counted in
// the result; a refusal or a broken connection is an error.
func Run(ctx context.Context, o Options) (Result, error) {
	if err := o.Scenario.Check(); err != nil {
		return Result{}, err
	}
	network, err := newNetwork()
	if err != nil {
		return Result{}, err
	}
	return newGenerator(o, network).run(ctx)
}
