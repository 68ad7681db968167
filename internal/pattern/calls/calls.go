// Package calls is the pattern of /call and /reply: a job whose worker answers, in parts and with one end.
//
// A call is pushed as a job, and the back end ends it in the same step as that job, so it has exactly one
// end whatever crashes. Its worker's node appends the parts to the log, each with its try and number. A
// reader joins the two: it watches the back end for the end, and follows the log for the parts, by
// whose numbers it drops repeats and notices a loss.
//
// Locks are taken in this order:
//
//	the session's → the back end's → the log's → reader.mu
package calls

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/pattern/topics"
	"github.com/hermod-broker/hermod/internal/wire"
)

const defaultWait = 30 * time.Second

// Calls is a [hub.Pattern], and safe for concurrent use.
type Calls struct {
	hub     *hub.Hub
	logs    *topics.Logs
	queues  hub.Store
	backend backend.Calls // nil if the back end has none
	closed  atomic.Bool
}

// New returns calls that are pushed to those queues, and whose parts are in those logs.
func New(h *hub.Hub, logs *topics.Logs, queues hub.Store, b backend.Calls) *Calls {
	return &Calls{hub: h, logs: logs, queues: queues, backend: b}
}

// Close precedes that of the back end.
func (c *Calls) Close() { c.closed.Store(true) }

// Destination implements [hub.Sink].
func (c *Calls) Destination(endpoint wire.Endpoint) hub.Destination {
	return hub.Destination{Store: c, Part: endpoint.Topic}
}

// Compose implements [hub.Sink].
func (c *Calls) Compose(m *backend.Message, req *wire.Request, _ *hub.Sender) {
	m.DelayMillis, m.MostFailures = uint32(req.Delay.Milliseconds()), uint8(req.Tries)
	m.Body = bytes.Clone(m.Body) // the queue keeps it
	if m.Call = (&backend.CallTerms{Wait: defaultWait, Keep: min(c.logs.Of(req.Topic).Retain(), math.MaxUint32*time.Millisecond)}); req.HasWait {
		m.Call.Wait = req.Wait
	}
	if req.For != "" {
		m.Call.Guest = hub.KeyOf(req.For, req.Endpoint, req.Key)
	}
}

// Store implements [hub.Store].
func (c *Calls) Store(jobs []backend.Message, done backend.Done) { c.queues.Store(jobs, done) }

// NameOf is the call that someone means by a reply's endpoint, as far as the token lets them find it.
func NameOf(by hub.Requester, reply wire.Endpoint) backend.CallName {
	call, key := wire.CallOf(reply.Topic)
	return backend.CallName{Key: hub.KeyOf(by.User, call, key), Own: by.Grants(call), Guest: by.User != "" && by.Grants(reply)}
}

var errUnknown = wire.Errorf(wire.NotFound, "the broker knows no such call of this user: it was never made, or ended too long ago")

func (c *Calls) check() error {
	switch {
	case c.backend == nil:
		return wire.ErrNoCalls
	case c.closed.Load():
		return hub.ErrShuttingDown
	}
	return nil
}

// WatchCall is [backend.Calls.WatchCall].
func (c *Calls) WatchCall(name backend.CallName, tell func(backend.Call, error)) (stop func()) {
	if err := c.check(); err != nil {
		tell(backend.Call{}, err)
		return func() {}
	}
	return c.backend.WatchCall(name, tell)
}

// CancelCall is [backend.Calls.CancelCall].
func (c *Calls) CancelCall(name backend.CallName, done func(found bool, err error)) {
	if err := c.check(); err != nil {
		done(false, err)
	} else {
		c.backend.CancelCall(name, done)
	}
}

// Cancel implements [hub.Canceller].
func (c *Calls) Cancel(by hub.Requester, req *wire.Request, done func(error)) {
	name := NameOf(by, req.ForReply().Endpoint)
	c.CancelCall(name, func(found bool, err error) {
		switch {
		case errors.Is(err, backend.ErrQueueFull):
			err = wire.Errorf(wire.QueueFull, "there is no such call, and no room to remember its cancel")
		case err == nil && !found && !name.Own:
			err = errUnknown
		}
		done(err)
	})
}

// Await returns the call as it is or, with untilEnd, once it has ended. It then outwaits a back end that is out of reach.
func (c *Calls) Await(ctx context.Context, name backend.CallName, untilEnd bool) (backend.Call, error) {
	for {
		call, err := c.awaitOnce(ctx, name, untilEnd)
		if !untilEnd || err == nil || ctx.Err() != nil || wire.AsError(err).Code == wire.NotFound {
			return call, err
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
		}
	}
}

func (c *Calls) awaitOnce(ctx context.Context, name backend.CallName, untilEnd bool) (backend.Call, error) {
	type answer struct {
		backend.Call
		err error
	}
	answers := make(chan answer, 2)
	defer c.WatchCall(name, func(call backend.Call, err error) { answers <- answer{call, err} })()
	for {
		select {
		case <-ctx.Done():
			return backend.Call{}, context.Cause(ctx)
		case a := <-answers:
			if a.Job == (backend.ID{}) {
				return a.Call, wire.AsError(cmp.Or(a.err, errUnknown))
			} else if a.End != 0 || !untilEnd {
				return a.Call, nil
			}
		}
	}
}

// Ends counts the calls that this node has seen end, by how they did.
func (c *Calls) Ends() map[wire.End]int64 {
	ends := make(map[wire.End]int64)
	for end := backend.Completed; end <= backend.Cancelled; end++ {
		if ends[wire.Ends[end]] = 0; c.check() == nil {
			ends[wire.Ends[end]] = c.backend.CountEnds(end)
		}
	}
	return ends
}
