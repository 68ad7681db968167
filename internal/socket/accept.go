package socket

import (
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/hermod-broker/hermod/internal/wire"
)

const (
	handshakeTimeout = 10 * time.Second
	maxHandshakeBody = 64 << 10
)

// Prepare checks a handshake, reads the rest of it, and returns a connection that can
// collect output until it is accepted. It takes messages of up to maxMessage bytes.
func (s *Server) Prepare(w http.ResponseWriter, r *http.Request, maxMessage int) (*Conn, error) {
	if err := checkHandshake(w.Header(), r); err != nil {
		return nil, err
	}
	if !canHijack(w) {
		return nil, wire.Errorf(wire.Unavailable, "a WebSocket cannot be opened: middleware hides the response's Hijack method")
	}
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(handshakeTimeout)) // not every writer can
		if _, err := io.Copy(io.Discard, http.MaxBytesReader(w, r.Body, maxHandshakeBody)); err != nil {
			return nil, wire.Errorf(wire.BadRequest, "a handshake's body must arrive within %v and have at most %d bytes",
				handshakeTimeout, maxHandshakeBody)
		}
	}
	c := &Conn{server: s, parser: parser{limit: int32(maxMessage)}}
	if s.config.Compress {
		c.parser.compression, c.parser.burst = negotiate(r.Header), int32(s.config.Outboxes.BurstSize())
	}
	c.outbox.Init(s.config.Outboxes)
	return c, nil
}

// canHijack looks through wrappers as [http.ResponseController] does.
func canHijack(w http.ResponseWriter) bool {
	if _, ok := w.(http.Hijacker); ok {
		return true
	}
	wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
	return ok && canHijack(wrapper.Unwrap())
}

// Discard gives up a connection in place of accepting it. h gets only Closed.
func (c *Conn) Discard(h Handler) {
	c.handler = h
	c.gone()
}

// Accept answers the handshake and returns. From then on h gets the connection's
// events, the last being Closed, even if the handshake failed. It agrees to the first of
// the client's subprotocols that is among the given ones.
func (c *Conn) Accept(w http.ResponseWriter, r *http.Request, h Handler, subprotocols ...string) {
	var room [384]byte
	c.takeOver(w, h, appendAnswer(room[:0], r, subprotocols, c.Compression()))
}

func (c *Conn) takeOver(w http.ResponseWriter, h Handler, answer []byte) {
	c.handler = h
	raw, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, wire.Errorf(wire.Unavailable, "the connection cannot be taken over: %v", err).Error(), http.StatusServiceUnavailable)
		c.gone()
		return
	}
	_ = raw.SetDeadline(time.Time{}) // net/http has done so, but a Hijacker need not

	c.outbox.Prepend(answer) // so one write can carry the first messages too
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	c.serve(raw, early)
}

// serve takes early for the first of raw's input.
func (c *Conn) serve(raw net.Conn, early []byte) {
	transport, more := c.server.newTransport(c, raw)
	outboxes := c.server.config.Outboxes
	outboxes.Cork()
	defer outboxes.Uncork()
	if early = slices.Concat(early, more); len(early) > 0 {
		c.read(early)
	}
	c.attach(transport)
}
