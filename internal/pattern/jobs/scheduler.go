package jobs

import (
	"context"
	"slices"
	"sync"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/verdict"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

var errNoScheduler = wire.Errorf(wire.NotFound,
	"this broker's back end cannot delay, limit, cancel, list or requeue jobs: it does not implement backend.Scheduler")

// Push is [backend.Queues.Push], but gives no job with terms to a back end that would ignore them.
func (q *Queues) Push(jobs []backend.Message, done backend.Done) {
	switch {
	case q.scheduler == nil && (jobs[0].HasTerms() || alike(jobs) < len(jobs)):
		done(0, errNoScheduler)
	case q.calls == nil && slices.ContainsFunc(jobs, func(m backend.Message) bool { return m.Call != nil }):
		done(0, wire.ErrNoCalls)
	default:
		q.backend.Push(jobs, done)
	}
}

// alike counts the first jobs, which all have terms or all have none.
func alike(jobs []backend.Message) (n int) {
	for n < len(jobs) && jobs[n].HasTerms() == jobs[0].HasTerms() {
		n++
	}
	return n
}

// storeApart keeps a refusal of terms, as during an upgrade, from falling on the jobs that have none.
func (q *Queues) storeApart(jobs []backend.Message, done backend.Done) {
	var (
		mu             sync.Mutex
		open, accepted = len(jobs), len(jobs)
		refusals       = make(hub.BatchError, len(jobs))
	)
	for from := 0; from < len(jobs); {
		start, end := from, from+alike(jobs[from:])
		from = end
		q.Store(jobs[start:end:end], func(stored int, err error) {
			mu.Lock()
			for i := start + stored; i < end; i++ {
				refusals[i], accepted = err, min(accepted, i)
			}
			open -= end - start
			last := open == 0
			mu.Unlock()
			switch {
			case last && accepted < len(jobs):
				done(accepted, refusals)
			case last:
				done(accepted, nil)
			}
		})
	}
}

var errNotWaiting = wire.Errorf(wire.NotFound, "no such job of this user is waiting in the queue: it may be running or done")

// Cancel implements [hub.Canceller].
func (q *Queues) Cancel(by hub.Requester, req *wire.Request, done func(error)) {
	switch id, ours := backend.ParseID(req.ID); {
	case req.ID == "":
		done(wire.Errorf(wire.BadRequest, "give as id the one with which the push was answered"))
	case !ours:
		done(errNotWaiting)
	default:
		q.Drop(req.Topic, id, by.User, func(found bool, err error) {
			if err == nil && !found {
				err = errNotWaiting
			}
			done(err)
		})
	}
}

// Drop is [backend.Scheduler.Cancel], and also finds a job that is parked here.
func (q *Queues) Drop(queue string, id backend.ID, user string, done func(found bool, err error)) {
	q.mu.Lock()
	parked := q.unpark(queue, func(job *backend.Job) bool { return job.ID == id && job.From == user && job.Call == nil })
	q.mu.Unlock()
	switch {
	case parked != nil:
		q.Settle(parked, verdict.On(parked, verdict.Done), func(err error) { done(err == nil, err) })
	case q.scheduler == nil:
		done(false, errNoScheduler)
	case q.closed.Load():
		done(false, hub.ErrShuttingDown)
	default:
		q.scheduler.Cancel(queue, id, user, done)
	}
}

// Requeue is [backend.Scheduler.Requeue].
func (q *Queues) Requeue(ctx context.Context, from, to string, only backend.ID) (int, error) {
	if q.scheduler == nil {
		return 0, errNoScheduler
	}
	return q.scheduler.Requeue(ctx, from, to, only)
}

// Jobs is [backend.Scheduler.Jobs]. Those that are parked here count as waiting.
func (q *Queues) Jobs(ctx context.Context, queue string, after uint64, limit, bytes int) (jobs []backend.JobInfo, more bool, err error) {
	if q.scheduler == nil {
		return nil, false, errNoScheduler
	}
	jobs, more, err = q.scheduler.Jobs(ctx, queue, after, limit, bytes)
	waiting := make(map[backend.ID]bool)
	q.mu.Lock()
	defer q.mu.Unlock()
	if parked := q.parked.Get(queue); parked != nil {
		for _, job := range slices.Concat(parked.suspects, parked.fetched) {
			waiting[job.ID] = true
		}
	}
	for i := range jobs {
		jobs[i].Taken = jobs[i].Taken && !waiting[jobs[i].ID]
	}
	return jobs, more, err
}
