package sse

import (
	"net/http"

	"github.com/hermod-broker/hermod/internal/door"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/socket"
	"github.com/hermod-broker/hermod/internal/wire"
)

// connStream is the [hub.Door] and the [socket.Handler] of a stream that is written as WebSockets are.
type connStream struct {
	events
	conn    *socket.Conn
	session *hub.Session
}

// serveConn returns once the stream has begun.
func serveConn(b *door.Broker, w http.ResponseWriter, req *door.Request, s *connStream) (err error) {
	s.outbox = s.conn.Outbox()
	if s.session, err = s.subscribe(b, w, req, s); err == nil {
		s.conn.AcceptStream(w, s)
	} else if s.session != nil {
		s.conn.Discard(s)
	}
	return err
}

func (s *connStream) Drop() { s.conn.Drop() }

func (s *connStream) Tick() { s.session.Tick() }

func (s *connStream) Closed() { s.session.Close() }

// A stream has no input.

func (*connStream) Message([]byte, bool)   {}
func (*connStream) EndBatch()              {}
func (*connStream) Closing(wire.CloseCode) {}
