// Package socket is the server side of WebSocket (RFC 6455), with its compression (RFC 7692). It knows no topics.
//
// On Linux, a connection that is plain or [UnderTLS] is served by an epoll loop, and has neither a
// goroutine nor a buffer of this package's while it is idle. Any other has a goroutine that reads.
// Both read many frames at a time and write through an [outbox.Outbox].
package socket

import (
	"net"
	"sync"
	"time"

	"github.com/hermod-broker/hermod/internal/data/outbox"
	"github.com/hermod-broker/hermod/internal/util/bufpool"
)

// Config is what all connections of a [Server] share.
type Config struct {
	Outboxes *outbox.Group
	// Ping is the heartbeat period.
	Ping time.Duration
	// IdleTimeout, unless zero, drops a connection that carries only the heartbeat.
	IdleTimeout time.Duration
	// Compress accepts permessage-deflate from the clients that offer it.
	Compress bool
}

// Server runs connections.
type Server struct {
	config  Config
	began   time.Time
	pool    bufpool.Pool
	loops   loops
	readers sync.WaitGroup
}

// NewServer returns a server, which starts its loops when it first needs them.
func NewServer(config Config) *Server {
	s := &Server{config: config, began: time.Now()}
	s.loops.init(config.Outboxes)
	return s
}

// now is a clock whose readings take a third of the room of a time.Time.
func (s *Server) now() time.Duration { return time.Since(s.began) }

// Close stops the server's goroutines. Every connection must have closed.
func (s *Server) Close() {
	s.loops.stop()
	s.readers.Wait()
}

// transport is how a connection reaches the network.
type transport interface {
	outbox.Transport
	// start begins to read. The transport calls Conn.gone when it has ended.
	start()

	// The rest do not block, and do not call the connection.

	setReading(bool)
	closeWrite()
	// close ends the transport, and with abort also drops what the kernel has not sent.
	close(abort bool)
	// sendQueue returns the bytes written so far, and how many of them the peer is
	// known not to have received.
	sendQueue() (written, waiting int64)
	// hasUnread reports whether input is known to wait in the kernel.
	hasUnread() bool
}

// newTransport also returns any input that it had to take from raw.
func (s *Server) newTransport(c *Conn, raw net.Conn) (transport, []byte) {
	var early []byte
	if replay, ok := raw.(interface{ Unwrap() (net.Conn, []byte) }); ok {
		raw, early = replay.Unwrap()
	}
	if t, more := s.loops.adopt(c, raw); t != nil {
		return t, append(early, more...)
	}
	return newNetTransport(c, raw), early
}
