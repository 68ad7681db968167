package client

import (
	"errors"
	"strings"

	"github.com/hermod-broker/hermod/internal/wire"
)

// handle returns an error if the connection is to be given up.
func (conn *connection) handle(f frame) error {
	c := conn.client
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case f.kind == wire.Tick:
		for _, st := range conn.streams {
			st.tick(f.query.Get("id"))
		}
	case f.kind == wire.At && conn.streams[f.path] != nil:
		conn.streams[f.path].tick(f.query.Get("id"))
	case f.kind == wire.Cancelled:
		if h := c.held[jobName{f.path, f.query.Get("id")}]; h != nil {
			h.drop(ErrCancelled)
		}
	case f.kind == wire.Failed && !f.query.Has("ref") && strings.HasPrefix(f.path, wire.Replies.Prefix):
		if errors.Is(f.err(), ErrUnavailable) {
			return f.err()
		}
		fallthrough
	case f.kind == delivery, f.kind == wire.Lost, f.kind == wire.Failed && f.query.Get("ended") == "1",
		f.kind == wire.OK && !f.query.Has("ref"):
		if st := conn.streams[f.path]; st != nil {
			st.handle(f)
		} else if m := c.memberships[f.path]; m != nil && f.kind == wire.Failed {
			m.dismissed(conn, f.err())
		}
	case f.kind == wire.OK, f.kind == wire.Sent, f.kind == wire.Failed:
		err, ref := f.err(), uint64(f.number("ref"))
		if f.query.Has("ref") {
			conn.countAnswer()
		}
		if ref == conn.authRef {
			conn.authRef = 0
			conn.queued.broadcast()
		}
		expired := errors.Is(err, ErrUnauthorized) && !conn.guest && f.path != authPath
		if expired || errors.Is(err, ErrUnavailable) {
			return err // and the next connection asks again, in order
		}
		if f.query.Get("retry") == "1" {
			conn.slowDown(ref)
		} else if p := c.sends[ref]; p != nil {
			conn.answerSend(p, f)
		} else if q, asked := conn.requests[ref]; asked {
			delete(conn.requests, ref)
			if q.answer != nil {
				q.answer(f)
			}
		}
	}
	return conn.fault
}
