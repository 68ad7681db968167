package link

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire/linkwire"
)

// The wait before a redial doubles from the first to the longest, and starts over after a
// link that was up for healthyFor. An upstream that answers but is not ready is asked more
// often, since the waits add up along a chain.
const (
	firstRedial   = 50 * time.Millisecond
	longestRedial = 4 * time.Second
	unreadyRedial = time.Second
	healthyFor    = 5 * time.Second
)

// reader is the edge's place in the log.
type reader struct {
	head     backend.ID // zero before the first Begin
	dials    uint64
	caughtUp time.Time // with both the log and the table on this link, or else zero

	logCurrent, tableCurrent bool

	batch []backend.Message // read, and not yet recorded
	age   time.Duration     // of those
}

func (e *edge) run(ctx context.Context) {
	for wait := firstRedial; ; wait = min(2*wait, longestRedial) {
		e.dials, e.caughtUp, e.logCurrent = e.dials+1, time.Time{}, false
		cause := e.serve(ctx)
		if !e.linkDown(cause) {
			return
		}
		e.expireRequests() // a slow link may have kept some for longer than their keys last
		if errors.As(cause, new(unready)) {
			wait = min(wait, unreadyRedial)
		}
		if !e.caughtUp.IsZero() && time.Since(e.caughtUp) >= healthyFor {
			wait = firstRedial
		}
		select {
		case <-time.After(wait/2 + rand.N(wait/2)): //nolint:gosec // jitter
		case <-ctx.Done():
			return
		}
	}
}

// serve runs one link, and returns why it ended.
func (e *edge) serve(ctx context.Context) error {
	c, err := e.dialer.connect(ctx)
	if err != nil {
		e.locked(func() { e.above = nil })
		return err
	}
	var frames []byte
	apply := func() { err = e.apply(c, frames) }
	for err == nil {
		if frames, err = c.receive(frames); err == nil {
			e.node.Follower.Pace(apply)
		}
	}
	c.close(err)
	e.failOvertaken(c, err)
	return err
}

func (e *edge) locked(work func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	work()
}

// apply acts on frames in their order, but records neighbouring messages at once.
func (e *edge) apply(c *conn, frames []byte) (err error) {
	defer e.record()
	for len(frames) > 0 && err == nil {
		var (
			on    linkwire.Channel
			frame linkwire.Frame
		)
		if on, frame, frames, err = linkwire.Parse(frames, e.batch[len(e.batch):]); frame == nil {
			return cmp.Or(err, errors.New("a message of the link ends within a frame"))
		}
		if record, ok := frame.(*linkwire.Record); ok && on == linkwire.Log {
			err = e.gather(record)
		} else {
			e.record()
			err = e.handle(c, on, frame)
		}
	}
	return err
}

func (e *edge) gather(r *linkwire.Record) error {
	head := e.head
	for i := range r.Messages {
		if r.Messages[i].ID.Seq <= head.Seq || e.head == (backend.ID{}) {
			return errors.New("its messages are out of order")
		}
		head = r.Messages[i].ID
	}
	if r.Age != e.age {
		e.record()
	}
	e.head, e.age, e.batch = head, r.Age, append(e.batch, r.Messages...)
	return nil
}

func (e *edge) record() {
	if len(e.batch) == 0 {
		return
	}
	e.trail.record(e.batch)
	e.node.Follower.Record(e.batch, max(e.age, 0))()
	clear(e.batch)
	e.batch = e.batch[:0]
	e.locked(e.noteTraffic)
}

// noteTraffic needs e.mu.
func (e *edge) noteTraffic() {
	if e.lastTraffic = time.Now(); e.caughtUp.IsZero() { // a long backlog is no outage
		e.inTouch = e.lastTraffic
	}
}

func (e *edge) handle(c *conn, on linkwire.Channel, frame linkwire.Frame) error {
	switch status, isStatus := frame.(*linkwire.Status); {
	case on == linkwire.Control && isStatus:
		err := e.handleStatus(c, status)
		if err == nil && status.Trouble == "" && !e.carriesOneLog { // one that is not ready may not know its list
			err = e.noteLogs(status.Logs)
		}
		return err
	case on == linkwire.Jobs:
		return e.handleJobs(frame)
	case on == linkwire.Table && e.replica != nil:
		return e.handleTable(frame)
	case on == linkwire.Signals && e.hear != nil:
		return e.handleSignal(frame)
	case on == linkwire.Log:
		return e.handleLog(frame)
	}
	return linkwire.Unexpected(frame)
}

func (e *edge) handleLog(frame linkwire.Frame) error {
	follower, begun := e.node.Follower, e.head != backend.ID{}
	switch f := frame.(type) {
	case *linkwire.Begin:
		if begun {
			e.node.Logger.Warn("the upstream has a new history: subscribers are told of a loss", "upstream", e.dialer.base)
		}
		e.head = f.Origin
		e.trail.restart(f.Origin)
		if follower.Begin(f.Origin, time.UnixMilli(f.Began)); f.NothingBefore {
			follower.NothingBefore()
		}
		return nil
	case *linkwire.Stored:
		return e.answer(f.Ref, f)
	}
	if !begun {
		return linkwire.Unexpected(frame)
	}

	switch f := frame.(type) {
	case *linkwire.Miss:
		e.warnOfGap()
		follower.Miss(f.Gap)
	case *linkwire.Advance:
		if f.Head.Seq > e.head.Seq {
			e.head = f.Head
			e.trail.advance(f.Head)
			follower.Advance(f.Head)
		}
	case *linkwire.CaughtUp:
		e.logCurrent = true
		e.linkUpIfCurrent()
	case *linkwire.Located:
		if !e.takeProbe(f.Ref) {
			return e.answer(f.Ref, f)
		}
	default:
		return linkwire.Unexpected(frame)
	}
	return nil
}

// attach resumes on a new link where the last one ended. It needs e.mu.
func (e *edge) attach(c *conn) {
	e.conn = c
	if !e.carriesOneLog {
		e.resumeJobs()
	}
	if e.followTable(c); e.hear != nil {
		c.send(linkwire.Signals, new(linkwire.Signal))
	}
	c.send(linkwire.Log, &linkwire.Follow{After: e.head})
	e.resendRequests()
}
