package socket

import (
	"bytes"
	"context"
	"net/http"
	"time"
)

type streamsKey struct{}

// WithStreams is for the base context of an HTTP server that has no middleware, so that a response may leave its writer.
func WithStreams(ctx context.Context) context.Context {
	return context.WithValue(ctx, streamsKey{}, true)
}

// PrepareStream is [Server.Prepare] for a response that only writes, and ends with its connection. That spares it the
// chunks, buffers and goroutines of net/http. It returns nil unless the request came by HTTP/1, under [WithStreams].
//
// The connection takes no input and sends no pings. It is dropped if its peer leaves a backlog untouched for two periods.
func (s *Server) PrepareStream(r *http.Request) *Conn {
	if r.ProtoMajor != 1 || r.Context().Value(streamsKey{}) == nil {
		return nil
	}
	c := &Conn{server: s, stream: true, broken: true}
	c.outbox.Init(s.config.Outboxes)
	return c
}

// AcceptStream is [Conn.Accept] for such a response. It answers 200, with the writer's headers.
func (c *Conn) AcceptStream(w http.ResponseWriter, h Handler) {
	w.Header().Set("Connection", "close")
	w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
	head := bytes.NewBufferString("HTTP/1.1 200 OK\r\n")
	_ = w.Header().Write(head) // a Buffer takes everything
	c.takeOver(w, h, append(head.Bytes(), "\r\n"...))
}
