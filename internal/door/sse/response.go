package sse

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/hermod-broker/hermod/internal/data/outbox"
	"github.com/hermod-broker/hermod/internal/door"
	"github.com/hermod-broker/hermod/internal/hub"
)

// serveResponse writes through w, as HTTP/2 and middleware need, and returns when the stream has ended.
func serveResponse(b *door.Broker, w http.ResponseWriter, req *door.Request, e events) error {
	ctx, end := context.WithCancel(req.HTTP.Context())
	defer end()
	s := &responseStream{events: e, writer: w, control: http.NewResponseController(w), patience: 2 * b.Ping, end: end}
	s.outbox = new(outbox.Outbox)
	s.outbox.Init(b.Hub.Outboxes())
	session, err := s.subscribe(b, w, req, s)
	if session != nil {
		defer s.close(session)
	}
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, s.stopWrites)
	_ = s.control.SetReadDeadline(time.Time{})
	if _, err := s.Write(nil); errors.Is(err, http.ErrNotSupported) { // sends the headers
		return errNoFlush
	} else if err != nil {
		return nil // the client is gone
	}
	s.outbox.Start(&outbox.Pump{Outbox: s.outbox, Writer: s})

	ticks := time.NewTicker(b.Ping)
	defer ticks.Stop()
	for {
		select {
		case <-ticks.C:
			session.Tick()
		case <-ctx.Done():
			return nil
		}
	}
}

// responseStream is the [hub.Door] and the [outbox.PumpWriter] of one response.
type responseStream struct {
	events
	control  *http.ResponseController
	patience time.Duration // with a write that makes no progress
	end      context.CancelFunc

	writing sync.Mutex // held during a write
	writer  http.ResponseWriter

	mu      sync.Mutex
	inWrite bool
	closed  bool
}

func (s *responseStream) Write(p []byte) (n int, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if !s.setInWrite(true) {
		return 0, http.ErrAbortHandler
	}
	defer s.setInWrite(false)
	if len(p) > 0 {
		n, err = s.writer.Write(p)
	}
	if err == nil {
		err = s.control.Flush()
	}
	return n, err
}

// setInWrite reports false once the stream is closed. The deadline is lifted between
// writes, because HTTP/2 enforces it even on a stream that is idle.
func (s *responseStream) setInWrite(inWrite bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	var deadline time.Time
	if s.inWrite = inWrite; inWrite {
		deadline = time.Now().Add(s.patience)
	}
	_ = s.control.SetWriteDeadline(deadline)
	return true
}

// stopWrites ends a write that is under way, and refuses further ones.
func (s *responseStream) stopWrites() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.closed = true
	deadline := time.Now()
	if !s.inWrite {
		deadline = deadline.Add(s.patience) // for the end of the response
	}
	_ = s.control.SetWriteDeadline(deadline)
}

// close returns once nothing uses the response any more.
func (s *responseStream) close(session *hub.Session) {
	s.stopWrites()
	s.outbox.Abandon()
	session.Close()
	s.writing.Lock()
	s.writer = nil
	s.writing.Unlock()
}

func (s *responseStream) Pumped(state outbox.State) {
	if state == outbox.Finished {
		s.end()
	}
}

func (s *responseStream) Drop() { s.end() }
