package client

import (
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/hermod-broker/hermod/internal/wire"
)

const stopPath = "/multi/stop"

// stream is one run of a subscription on one connection, from the request to the answer to
// its stop. A path has one at a time, so no frame can be taken for another's. Its
// methods need client.mu.
type stream struct {
	conn     *connection
	sub      *Subscription
	ref      uint64 // of its request
	resumed  bool   // it asked for what follows a position, and not for the backlog
	live     bool   // it has had its ok, so ticks speak for it
	lost     bool   // parts are missing before the next delivery of a reply
	stopping bool   // its frames and ticks no longer count
}

// resume starts a stream for the subscription to path, if one is due. It needs c.mu.
func (c *Client) resume(path string) {
	conn, s := c.conn, c.subscriptions[path]
	if conn == nil || s == nil || s.paused || conn.streams[path] != nil {
		return
	}
	if s.listed && s.position == "" { // a listing of all values was cut
		s.dropValues()
	}
	st := &stream{conn: conn, sub: s, resumed: s.position != ""}
	conn.streams[path] = st
	if s.call != nil && s.call.unsent != nil {
		s.call.send(st)
		return
	}
	st.ref = conn.request(path, s.query(), nil, st.answered)
}

// query asks for the backlog only until there is a position, from which the rest of
// any backlog follows too.
func (s *Subscription) query() url.Values {
	req, query := &s.request, url.Values{"after": {s.position}}
	if s.position == "" {
		query = backlogQuery(req)
	}
	if req.Echo {
		query.Set("echo", "1")
	}
	if req.Route == wire.Pull {
		// Always with ack: a plain job would be done once written, and so lost with the
		// socket or the inbox.
		query.Set("ack", "1")
		query.Set("prefetch", strconv.Itoa(s.prefetch()))
		query.Set("timeout", strconv.FormatInt(s.jobTimeout().Milliseconds(), 10))
	}
	if s.worker != nil {
		query.Set("hold", "1")
	}
	return query
}

func (st *stream) answered(f frame) {
	if f.kind == wire.Failed {
		st.refused(f)
		return
	}
	s := st.sub
	st.live, s.asked = true, false
	if s.call != nil { // whose position is only ever a delivery's id
		s.call.unsent = nil
		st.advance(s.position)
		return
	}
	if s.values != nil {
		s.values.SetWhole(true)
		s.changed.broadcast()
	}
	if !s.caughtUp {
		// The broker's verdict on a backlog that was cut is unknown.
		cut := st.resumed && (s.request.Backlog == wire.Last || s.request.Backlog == wire.Latest)
		s.caughtUp, s.partial = true, cut || f.query.Get("partial") == "1"
		s.changed.broadcast()
	}
	st.advance(f.query.Get("id"))
	if s.request.Route == wire.Get { // on /who, a pause would bring the whole list again
		st.pauseIfFull()
	}
}

func (st *stream) advance(position string) {
	s := st.sub
	if s.request.Route != wire.Pull {
		s.position = position
	}
	if !s.accepted {
		s.accepted = true
		s.changed.broadcast()
	}
}

// tick takes a position from a tick, or from an at for this stream alone. A tick has none
// while the connection's subscriptions are in several logs.
func (st *stream) tick(position string) {
	if st.live && !st.stopping && st.sub.request.Route.Logged && st.sub.call == nil && position != "" {
		st.advance(position)
	}
}

// handle takes a delivery, a loss, the ok that follows a reset of values, or the error that ends the subscription.
func (st *stream) handle(f frame) {
	s := st.sub
	switch {
	case f.kind == delivery && s.worker != nil:
		s.worker.take(st.conn, f)
	case f.kind == delivery && s.request.Route == wire.Pull:
		st.takeJob(f.message())
	case st.stopping: // the position stays, so the next stream brings it again
	case f.kind == wire.Failed:
		st.refused(f)
	case f.kind == wire.OK:
		st.answered(f)
	case f.kind == wire.Lost && s.call != nil:
		st.lost = true
	case s.call != nil:
		st.takeReply(f)
	case f.kind == wire.Lost && s.request.Route.Listed:
		st.live = false
		s.dropValues()
	case f.kind == wire.Lost:
		s.push(entry{loss: &LostError{Reason: f.query.Get("reason")}})
	case s.request.Route.Listed:
		st.takeValue(f.message())
	default:
		m := f.message()
		st.advance(m.ID)
		if !s.seen.has(m.ID) {
			s.seen.add(m.ID)
			s.push(entry{Message: m})
		}
		st.pauseIfFull()
	}
}

// pauseIfFull lets a listing of values run to its end, which is the first position to go on from.
func (st *stream) pauseIfFull() {
	s := st.sub
	if s.paused = s.size >= inboxBytes; s.paused && (st.live || !s.request.Route.Listed) {
		st.stop()
	}
}

func (st *stream) stop() {
	if st.stopping {
		return
	}
	st.stopping = true
	if q := st.conn.requests[st.ref]; q.written { // a call subscribes only once it is stored, which a stop could precede
		q.answer = func(frame) { st.sendStop() }
		st.conn.requests[st.ref] = q
	} else {
		st.sendStop()
	}
}

func (st *stream) sendStop() {
	conn, path := st.conn, st.sub.request.Path
	delete(conn.requests, st.ref) // or a request that is refused for the rate would be repeated after its stop
	stopped := func(f frame) {
		if f.kind == wire.Failed {
			// The stream may still run, and a new one could not be told from it.
			conn.fault = fmt.Errorf("stopping %s: %s", path, f.body)
			return
		}
		delete(conn.streams, path)
		conn.client.resume(path)
	}
	if st.sub.request.Route == wire.Pull {
		conn.requestBeforeClose(stopPath+path, nil, nil, stopped)
	} else {
		conn.request(stopPath+path, nil, nil, stopped)
	}
}

func (f frame) message() Message {
	m := Message{
		ID:      f.query.Get("id"),
		Topic:   f.query.Get("topic"),
		From:    f.query.Get("from"),
		Body:    f.body,
		Binary:  f.binary,
		Gone:    f.query.Get("gone") == "1",
		Member:  f.query.Get("member"),
		Offline: f.query.Get("offline") == "1",
		Reason:  f.query.Get("reason"),
		Try:     int(f.number("try")),
	}
	if m.Member == "" {
		m.Time = time.UnixMilli(f.number("ts"))
	}
	return m
}
