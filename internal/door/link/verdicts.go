package link

import (
	"errors"
	"fmt"
	"sync"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
	"github.com/hermod-broker/hermod/internal/wire/linkwire"
)

// pendingVerdicts is those that the edge has had no answer to. They may be stored in any
// order, but an answer names no verdict, so they are answered in the order in which they came.
type pendingVerdicts struct {
	mu      sync.Mutex
	answers []*verdictAnswer
}

type verdictAnswer struct {
	known bool
	linkwire.Settled
}

// storeVerdict passes on what the edge has decided about a job.
func (ch *jobsChannel) storeVerdict(v *linkwire.Verdict) error {
	if v.Outcome > backend.Bury || len(v.Reason) > backend.MaxReason || v.Outcome == backend.Bury && wire.Pull.CheckTopic(v.Queue) != nil {
		return linkwire.ErrMalformed
	}
	if limit := ch.conn.server.broker.Hub.MaxBody(); len(v.Result.Body) > limit { // the edge had it from a link with a higher limit
		v.Outcome, v.Queue, v.Result = backend.Bury, wire.DeadSuffix, backend.Result{}
		v.Reason = fmt.Sprintf("the result is larger than the upstream's limit of %d bytes", limit)
	}
	s, pending, own := ch.conn.session, &ch.verdicts, new(verdictAnswer)
	pending.mu.Lock()
	pending.answers = append(pending.answers, own)
	pending.mu.Unlock()
	s.AddInFlight(hub.RequestOverhead)
	ch.endLease(v, func(answer linkwire.Settled) {
		defer s.RemoveInFlight(hub.RequestOverhead)
		pending.mu.Lock()
		defer pending.mu.Unlock()
		own.known, own.Settled = true, answer
		for ; len(pending.answers) > 0 && pending.answers[0].known; pending.answers = pending.answers[1:] {
			ch.write(&pending.answers[0].Settled)
		}
	})
	s.Throttle()
	return nil
}

// endLease also takes a verdict that the edge repeats, because a broken link lost the answer.
func (ch *jobsChannel) endLease(v *linkwire.Verdict, done func(linkwire.Settled)) {
	all := &ch.conn.server.leases
	all.mu.Lock()
	e := ch.edge
	if e != nil && e.reclaiming.Get(v.Lease) != nil {
		waiting := e.reclaiming.Get(v.Lease)
		*waiting = append(*waiting, func(answered bool) {
			if answered {
				done(linkwire.Settled{Stored: true})
			} else {
				ch.endLease(v, done)
			}
		})
		all.mu.Unlock()
		return
	}
	if e == nil || e.jobs.Get(v.Lease) == nil {
		storedBefore := e != nil && e.storing == 0 && e.lastFailed < v.Lease && v.Lease <= all.last
		all.mu.Unlock()
		done(linkwire.Settled{Stored: storedBefore})
		return
	}
	job := e.jobs.Get(v.Lease)
	e.jobs.Delete(v.Lease)
	e.storing++
	all.mu.Unlock()
	all.queues.Settle(job, v.Verdict, func(err error) {
		all.mu.Lock()
		if e.storing--; err != nil {
			e.lastFailed = max(e.lastFailed, v.Lease)
		}
		all.mu.Unlock()
		done(linkwire.Settled{Stored: err == nil, Cancelled: errors.Is(err, backend.ErrCancelled)})
	})
}
