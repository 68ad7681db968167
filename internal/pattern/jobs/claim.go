package jobs

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/verdict"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// longestClaimPause ends the waiting for a job to be reserved. A worker can be back before its last node has got that far.
const longestClaimPause = 2 * time.Second

// claim is a named worker's try at taking back a job. It takes one of its puller's places, and is guarded by Queues.mu.
type claim struct {
	attempt
	puller   *puller
	requests []waitingRequest
}

type waitingRequest struct {
	wire.Request
	done func(error)
}

// Claim is [backend.Holder.Claim].
func (q *Queues) Claim(c backend.Claim, done func(backend.Claimed, error)) {
	switch {
	case q.holder == nil:
		done(backend.Claimed{}, nil)
	case q.closed.Load():
		done(backend.Claimed{}, hub.ErrShuttingDown)
	default:
		q.holder.Claim(c, done)
	}
}

// claimAndUnlock is Act for a job that the connection does not hold.
func (w *Worker) claimAndUnlock(a attempt, req *wire.Request, done func(error)) error {
	q, s := w.queues, w.session
	if _, name := s.Sender(); name == "" {
		q.mu.Unlock()
		return errNotHeld
	}
	c := w.claims[a]
	isNew := c == nil
	if isNew {
		a.queue = strings.Clone(a.queue)
		c = &claim{attempt: a, puller: w.holdingPuller(a.queue)}
		w.claims[a] = c
		if c.puller.holding++; c.puller.holding >= c.puller.limit {
			q.leaveLine(c.puller)
		}
	}
	kept := wire.Request{Verb: req.Verb, Query: wire.Query{Delay: req.Delay, HasDelay: req.HasDelay, Final: req.Final, N: req.N, HasN: req.HasN}}
	kept.Body, kept.Binary = bytes.Clone(req.Body), req.Binary
	size := int64(2*hub.RequestOverhead + len(a.queue) + len(req.Body))
	s.AddInFlight(size)
	c.requests = append(c.requests, waitingRequest{kept, func(err error) {
		done(err)
		s.RemoveInFlight(size)
	}})
	q.mu.Unlock()

	if isNew {
		w.Commit() // for this may repeat an answer of the same read
		w.greet()
		c.ask(reserveAfter)
	}
	s.Throttle()
	return nil
}

func (c *claim) ask(pause time.Duration) {
	asked := backend.Claim{Queue: c.queue, ID: c.id, Try: c.try, Hold: backend.Hold{Worker: c.puller.terms.Worker}}
	c.puller.worker.queues.Claim(asked, func(claimed backend.Claimed, err error) {
		switch {
		case claimed.Job != nil:
			c.succeed(claimed)
		case claimed.Unreserved && pause < longestClaimPause && c.matters():
			time.AfterFunc(pause, func() { c.ask(2 * pause) })
		default:
			c.fail(claimed.Answered, err)
		}
	})
}

// matters is false once the worker has left and given no answer. It may have the job on another connection by then.
func (c *claim) matters() bool {
	w := c.puller.worker
	w.queues.mu.Lock()
	defer w.queues.mu.Unlock()
	return !w.hasLeft || slices.ContainsFunc(c.requests, func(r waitingRequest) bool { return r.Verb != wire.Touch && r.Verb != wire.Part })
}

// succeed carries out the requests that have waited, even if the worker has left since. Later ones wait behind them.
func (c *claim) succeed(claimed backend.Claimed) {
	w := c.puller.worker
	q := w.queues
	q.mu.Lock()
	l := &lease{attempt: c.attempt, puller: c.puller, job: claimed.Job, terms: c.puller.terms, reserved: true}
	l.terms.Timeout = claimed.Timeout
	for l.begin(); len(c.requests) > 0 && l.isRunning(); q.mu.Lock() {
		var pending acts
		for ; len(c.requests) > 0 && l.isRunning(); c.requests = c.requests[1:] {
			if err := l.act(&c.requests[0].Request, c.requests[0].done, &pending); err != nil {
				c.requests[0].done(err)
			}
		}
		q.mu.Unlock()
		q.commit(pending)
	}
	repeats, orphaned := len(c.requests) > 0, w.hasLeft && l.isRunning()
	if repeats {
		c.puller.holding++
	} else {
		delete(w.claims, c.attempt)
	}
	if orphaned {
		l.end()
	}
	if q.mu.Unlock(); orphaned {
		l.release(verdict.Interrupted, q.linger)
	}
	if repeats {
		c.ask(reserveAfter)
	}
}

func (c *claim) fail(answered bool, err error) {
	p := c.puller
	q := p.worker.queues
	q.mu.Lock()
	delete(p.worker.claims, c.attempt)
	p.holding--
	p.forgetIfIdle()
	q.lineUp(p)
	q.mu.Unlock()
	for _, r := range c.requests {
		if err != nil || answered && r.Verb != wire.Touch && r.Verb != wire.Part {
			r.done(err)
		} else {
			r.done(errNotHeld)
		}
	}
	q.request(c.queue)
}
