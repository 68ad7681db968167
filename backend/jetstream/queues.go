package jetstream

import (
	"context"
	"errors"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
	"github.com/hermod-broker/hermod/internal/data/jobset"
	"github.com/hermod-broker/hermod/internal/data/verdict"
	"github.com/hermod-broker/hermod/internal/util/shrinkmap"
	"github.com/hermod-broker/hermod/internal/wire"
)

// queues is a node's part in the stream of jobs. It writes what its clients do and
// what its pullers have room for, and hands them the jobs that the replica assigns to it.
type queues struct {
	verdict.Shorthand
	ledger[*replica]

	pulled   shrinkmap.Map[string, *pulledQueue]
	leases   shrinkmap.Map[*backend.Job, lease] // of the jobs that its pullers have
	handed   shrinkmap.Map[lease, bool]         // those, and the ones whose end is not applied yet
	aliveAt  time.Time                          // when it began to write the last of its entries that it has read
	limits   jobset.Limits
	intakes  shrinkmap.Map[string, *intake]
	flying   int64 // in all of them
	batches  uint64
	alarm    *time.Timer
	alarmAt  time.Duration
	census   census
	watchers jobset.Watchers
	raise    func(context.Context) error
	raising  []func(error) // those who wait for that
	raised   chan struct{} // closed at the end of the last raise
}

// pulledQueue is a queue with pullers on this node, or with operations about them on
// their way.
type pulledQueue struct {
	demanding bool
	returning int
}

func (q *queues) init(node backend.Node, config journal.Config, alone bool) {
	q.Of, q.node, q.alone, q.holds, q.fresh = q, node, alone, "jobs", newReplica
	q.limits = jobset.Limits{QueueBytes: node.QueueBytes, QueueTotal: node.QueueTotal}
	config.Reader = (*queueReader)(q)
	q.journal = journal.New(config)
}

func (q *queues) Request(queue string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.reconcile(queue)
}

var errLeaseOver = errors.New("the job went back to its queue while this node was out of touch with it, or its worker took it elsewhere")

func (q *queues) Settle(job *backend.Job, v backend.Verdict, stored func(error)) {
	if v.Hold.Worker != 0 && !q.journal.Raised() {
		q.settleBeforeRaise(job, v, stored)
		return
	}
	q.mu.Lock()
	l := q.leases.Get(job)
	q.leases.Delete(job)
	err := errLeaseOver
	if l != (lease{}) {
		// One entry, and so one sync, serves for the verdict and for the demand that it frees.
		q.journal.Together(func() {
			if err = q.settle(job.Topic, l, v, stored); err == nil {
				q.reconcile(job.Topic)
			}
		})
	}
	q.mu.Unlock()
	if err != nil {
		stored(err)
	}
}

func (q *queues) Purge(ctx context.Context, queue string) (int, error) {
	w := opPurge.writer()
	w.Text(queue)
	result, err := q.await(ctx, w)
	return result.count, err
}

// List tells what this node has read, without catching up.
func (q *queues) List(context.Context) ([]backend.QueueInfo, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.replica == nil {
		return nil, errNotLoaded
	}
	return q.replica.jobs.List(), nil
}

// The rest needs q.mu, except leave.

func (q *queues) pull(queue string) *pulledQueue {
	p := q.pulled.Get(queue)
	if p == nil {
		p = new(pulledQueue)
		q.pulled.Set(queue, p)
	}
	return p
}

// reconcile brings this node's demand in line with what its pullers have room for.
func (q *queues) reconcile(queue string) {
	p := q.pull(queue)
	if p.demanding || p.returning > 0 || q.replica == nil || q.replica.self == 0 || q.closed {
		return // it is called again when that changes
	}
	room, demand := q.node.Taker.Room(queue), q.replica.demandOf(q.replica.self, queue)
	switch {
	case room == 0 && demand == 0:
		q.pulled.Delete(queue)
	case room < demand || 2*demand <= room:
		w := opDemand.writer()
		w.Text(queue)
		w.Uint(uint64(room))
		p.demanding = true
		q.insist(w, func(outcome) {
			p.demanding = false
			q.reconcile(queue)
		})
	}
}

// hand passes on a job that the replica has assigned to this node. None may overtake
// one that is on its way back.
func (q *queues) hand(h holding) {
	if q.handed.Get(h.lease) {
		return
	}
	q.handed.Set(h.lease, true)
	job := h.job.Job // the replica's own changes with other nodes' operations
	if q.closed || q.mayCountAsDead() || q.pull(job.Topic).returning > 0 || !q.node.Taker.Take(&job) {
		_ = q.settle(job.Topic, h.lease, backend.Verdict{Outcome: backend.Return}, nil) // or else it goes back with the node's others
		return
	}
	q.leases.Set(&job, h.lease)
}

// mayCountAsDead is true for a node that reads late. What the replica gives it may since have gone to another node, and be done.
func (q *queues) mayCountAsDead() bool {
	const margin = time.Second
	return !q.alone && time.Since(q.aliveAt) > deadAfter-margin
}

func (q *queues) settle(queue string, l lease, v backend.Verdict, stored func(error)) error {
	applied := func(outcome) { q.handed.Delete(l) }
	if v.Outcome == backend.Return {
		p := q.pull(queue)
		p.returning++
		applied = func(outcome) {
			q.handed.Delete(l)
			p.returning--
			q.reconcile(queue)
		}
	}
	return q.insistAndTell(encodeVerdict(l, v), applied, stored)
}

// setAlarm has an entry written when the next delay ends, since only entries move the
// replica's clock.
func (q *queues) setAlarm() {
	wait, ok := q.replica.jobs.UntilWake(q.replica.clocks())
	due := q.replica.clock.Now + wait
	if !ok || q.closed || q.alarm != nil && q.alarmAt <= due {
		return
	}
	if q.alarm != nil {
		q.alarm.Stop()
	}
	q.alarmAt = due
	q.alarm = time.AfterFunc(wait+time.Millisecond, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.alarm = nil
		q.insist(nil, func(outcome) {})
	})
}

// leave gives back this node's jobs, and closes the journal.
func (q *queues) leave() {
	q.mu.Lock()
	if q.closed = true; q.alarm != nil {
		q.alarm.Stop()
	}
	q.watchers.Fail(wire.ErrShutdown)
	q.insist(opLeave.writer(), func(outcome) {})
	q.mu.Unlock()
	q.journal.Close()
	q.snapshots.Wait()
}
