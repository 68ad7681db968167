// Package jobs is the pattern of /push and /pull: each job goes to one puller, and stays in its
// queue until it is known to be done.
//
// A batch goes from [Queues.Store] to the back end, which offers each job to the nodes. A node
// puts it into the outbox of the next puller in line. When that delivery ends, package verdict
// decides what becomes of the job, and the back end stores the decision.
//
// There are three kinds of puller. One answers each job (lease.go), one only confirms that its
// jobs have arrived (plain.go), and one stands for the pullers of another broker (remote.go).
// The first kind may keep its jobs through a reconnect (hold.go), and answer calls (call.go).
package jobs

import (
	"bytes"
	"container/list"
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/verdict"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/util/shrinkmap"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Queues is a node's view of all queues. It is a [hub.Pattern], and safe for concurrent use.
type Queues struct {
	hub          *hub.Hub
	backend      backend.Queues
	settler      backend.Settler
	scheduler    backend.Scheduler // nil if the back end is none
	holder       backend.Holder    // likewise
	calls        backend.Calls     // likewise
	logs         hub.Sink          // for the parts of calls
	linger       time.Duration
	redeliveries atomic.Int64
	fetchesJobs  atomic.Bool // the back end asks for Room, so its jobs come from afar
	closed       atomic.Bool

	// The back end calls in with its locks held, so it is never called under mu.
	mu      sync.Mutex
	lines   shrinkmap.Map[string, *list.List] // by queue: the pullers that are ready, in turn
	pullers shrinkmap.Map[string, int]        // by queue: how many there are, ready or not
	blocked shrinkmap.Map[string, int]        // by queue: how many wait for room in their outboxes
	parked  shrinkmap.Map[string, *parking]   // by queue
}

// New returns queues with no pullers. Their back end is then to be started with [Queues.Taker].
func New(h *hub.Hub, queues backend.Queues, logs hub.Sink, linger time.Duration) *Queues {
	calls, _ := queues.(backend.Calls)
	holder, _ := queues.(backend.Holder)
	scheduler, _ := queues.(backend.Scheduler)
	return &Queues{hub: h, backend: queues, settler: verdict.Settler(queues), scheduler: scheduler, holder: holder, calls: calls, logs: logs, linger: linger}
}

// Close precedes that of the back end, which is not called after it.
func (q *Queues) Close() { q.closed.Store(true) }

// Destination implements [hub.Sink]. A back end takes the jobs of one queue at a time.
func (q *Queues) Destination(endpoint wire.Endpoint) hub.Destination {
	return hub.Destination{Store: q, Part: endpoint.Topic}
}

// Compose implements [hub.Sink].
func (*Queues) Compose(m *backend.Message, req *wire.Request, _ *hub.Sender) {
	m.DelayMillis, m.MostFailures = uint32(req.Delay.Milliseconds()), uint8(req.Tries)
	m.Body = bytes.Clone(m.Body) // the queue keeps it
}

// Store implements [hub.Store].
func (q *Queues) Store(jobs []backend.Message, done backend.Done) {
	if alike(jobs) < len(jobs) {
		q.storeApart(jobs, done)
		return
	}
	q.Push(jobs, func(accepted int, err error) {
		if errors.Is(err, backend.ErrQueueFull) {
			limit := strings.TrimPrefix(err.Error(), backend.ErrQueueFull.Error())
			err = wire.Errorf(wire.QueueFull, "no puller is ready, and there is no room to hold the job%s", limit)
		}
		done(accepted, err)
	})
}

// Settle gives a job back to the back end with a verdict, as [backend.Settler] does.
func (q *Queues) Settle(job *backend.Job, v backend.Verdict, stored func(error)) {
	if q.closed.Load() { // a resident client reads on after the shutdown
		stored(hub.ErrShuttingDown)
	} else {
		q.settler.Settle(job, v, stored)
	}
}

// Release settles jobs whose deliveries all had the same end, of which nobody waits to hear.
func (q *Queues) Release(end verdict.End, jobs ...*backend.Job) {
	for _, job := range jobs {
		q.Settle(job, verdict.On(job, end), verdict.Unheeded)
	}
}

// request asks the back end for the jobs of a queue, unless the queues have been closed.
func (q *Queues) request(queue string) {
	if !q.closed.Load() {
		q.backend.Request(queue)
	}
}

// Purge drops the jobs that wait in a queue, and counts them.
func (q *Queues) Purge(ctx context.Context, queue string) (int, error) {
	q.mu.Lock()
	parked := q.closeParking(queue)
	q.mu.Unlock()
	for _, job := range parked {
		if job.Call == nil {
			q.Release(verdict.Done, job)
		} else { // which must not end as done
			q.calls.CancelCall(backend.CallName{Key: job.Key, Own: true, Job: job.ID}, func(bool, error) {})
			q.Release(verdict.Unsent, job)
		}
	}
	dropped, err := q.backend.Purge(ctx, queue)
	return len(parked) + dropped, err
}

// List describes every queue that has jobs. Those that are parked here count as waiting.
func (q *Queues) List(ctx context.Context) ([]backend.QueueInfo, error) {
	queues, err := q.backend.List(ctx)
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := range queues {
		if info, parked := &queues[i], q.parked.Get(queues[i].Name); parked != nil {
			n := min(len(parked.suspects)+len(parked.fetched), info.Taken)
			info.Waiting, info.Taken = info.Waiting+n, info.Taken-n
		}
	}
	return queues, err
}

// EachEndpoint visits those that have pullers. It holds a lock, so visit must not call the queues.
func (q *Queues) EachEndpoint(visit func(wire.Endpoint)) {
	for queue := range shrinkmap.Locked(&q.mu, q.pullers.Keys) {
		visit(wire.Endpoint{Route: wire.Pull, Topic: queue})
	}
}

// Pullers counts those of a queue on this node.
func (q *Queues) Pullers(queue string) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.pullers.Get(queue)
}

// Redeliveries counts the deliveries of jobs that had been delivered before.
func (q *Queues) Redeliveries() int64 { return q.redeliveries.Load() }
