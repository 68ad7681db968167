package socket

import (
	"sync"
	"sync/atomic"

	"github.com/gobwas/ws"

	"github.com/hermod-broker/hermod/internal/data/outbox"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Handler gets the events of one connection. Its methods must not wait for the
// network. Except for Tick, calls do not overlap.
type Handler interface {
	// Message passes a payload that is valid until EndBatch returns.
	Message(payload []byte, isBinary bool)
	// EndBatch follows the messages of one read.
	EndBatch()
	// Tick comes with each ping. One that is under way may come after Closed.
	Tick()
	// Closing says that the peer has left or, unless fault is zero, broken the protocol.
	Closing(fault wire.CloseCode)
	// Closed is the last event, with or without a Closing before it.
	Closed()
}

// Witness is a [Handler] that needs to know how much of the output its peer has read.
type Witness interface {
	// Pong passes a payload that is valid until it returns.
	Pong(payload []byte)
	// Goodbye follows the Closing for the peer's close frame. The code is zero if that has none.
	Goodbye(code wire.CloseCode)
}

// Conn is one WebSocket. Its exported methods are safe for concurrent use, do not
// block, and do not call its handler.
type Conn struct {
	outbox  outbox.Outbox
	direct  fdTransport // the transport, if a loop serves it; inline, to spare each write a cache miss
	server  *Server
	handler Handler
	parser  parser // the reader's alone

	heard   atomic.Bool // any input since the last ping
	active  atomic.Bool // input other than pongs since the last heartbeat
	deaf    atomic.Bool // messages are ignored, since the connection is closing
	clogged atomic.Bool // reading may have stopped for unwritten answers

	mu        sync.Mutex
	transport transport // nil before Accept
	heartbeat heartbeat
	echo      *[]byte // the answer to the peer's close frame, once that has come
	postponed *postponed
	pauses    int8 // by the handler, that are not yet undone
	broken    bool // the input can no longer be parsed
	finished  bool // the output has ended
	dropped   bool
	stream    bool // it is no WebSocket: see Server.PrepareStream
}

// Outbox is where frames for this connection go.
func (c *Conn) Outbox() *outbox.Outbox { return &c.outbox }

// Compression is what the handshake agrees on. The connection inflates its input, but
// its output is compressed only by those who make the frames.
func (c *Conn) Compression() Compression { return c.parser.compression }

// WriteText queues a message that is not subject to the outbox's limit.
func (c *Conn) WriteText(text []byte) {
	var room [256]byte
	c.outbox.Answer(append(appendHeader(room[:0], ws.OpText, len(text)), text...))
}

// Ping queues a ping, behind all that is queued.
func (c *Conn) Ping(payload []byte) { c.outbox.Answer(frame(ws.OpPing, payload)) }

// Pause stops reading, or undoes one such stop. A paused connection is not expected to
// answer pings, and its peer's close frame is not answered before it resumes.
func (c *Conn) Pause(paused bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if paused {
		c.pauses++
	} else {
		c.pauses--
	}
	c.advance()
}

// paused needs c.mu.
func (c *Conn) paused() bool { return c.pauses > 0 || c.postponed != nil }

// Close sends a close frame after what is queued, and ignores further messages.
func (c *Conn) Close(code wire.CloseCode, reason string) {
	c.deaf.Store(true)
	c.outbox.Seal(closeFrame(code, reason))
}

// Drop ends the connection at once, with no close frame.
func (c *Conn) Drop() { c.update(func() { c.dropped = true }) }

func (c *Conn) attach(t transport) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.transport = t
	c.startHeartbeat()
	t.start()
	c.advance()
	c.outbox.Start(t)
}

// advance brings the transport in line with the state. It needs c.mu.
func (c *Conn) advance() {
	answered := c.echo != nil && !c.paused()
	if answered {
		c.outbox.Seal(*c.echo)
	}
	switch {
	case c.transport == nil:
	case c.dropped:
		c.transport.close(true)
	case answered && c.finished && c.peerHasAllButTheEcho():
		c.transport.close(false)
	default:
		// Input to a closed socket resets the connection, and the peer would never get what
		// is still on its way. So the rest is read and thrown away.
		lingering := c.finished && (c.broken || answered)
		if lingering {
			c.transport.closeWrite()
		}
		c.clogged.Store(true) // set first, so that a write that drains the answers meanwhile calls advance again
		clogged := c.outbox.Clogged()
		if c.clogged.Store(clogged); !clogged {
			c.resumePostponed()
		}
		c.transport.setReading(!c.paused() && !clogged && (c.echo == nil || lingering))
	}
}

func (c *Conn) peerHasAllButTheEcho() bool {
	_, waiting := c.transport.sendQueue()
	return waiting <= int64(len(*c.echo))
}

func (c *Conn) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.advance()
}

// wrote follows each write of the transport.
func (c *Conn) wrote(state outbox.State) {
	if state == outbox.Finished {
		c.update(func() {
			c.finished = true
			c.hurryHeartbeat()
		})
	} else if c.clogged.Load() {
		c.update(func() {})
	}
}

// gone is the transport's last call.
func (c *Conn) gone() {
	c.mu.Lock()
	c.dropped = true
	c.stopHeartbeat()
	busy := c.postponed != nil && c.postponed.running
	if busy {
		c.postponed.gone = true
	}
	c.mu.Unlock()
	if c.outbox.Abandon(); !busy {
		c.handler.Closed()
	}
}
