package socket

import (
	"github.com/gobwas/ws"

	"github.com/hermod-broker/hermod/internal/wire"
)

// read takes input from the transport, one call at a time, and overwrites it. It returns how many bytes it inflated.
func (c *Conn) read(data []byte) (inflated int) {
	if c.broken || c.echo != nil { // only the reader writes these
		return 0
	}
	inflated, unread := c.parse(data)
	if len(unread) > 0 {
		c.postpone(unread)
	}
	return inflated
}

func (c *Conn) parse(data []byte) (inflated int, unread []byte) {
	if !c.heard.Load() {
		c.heard.Store(true)
	}
	if bad := c.parser.feed(data, (*frameReceiver)(c), &c.server.pool); bad != nil {
		c.fail(bad)
	}
	if c.outbox.Clogged() {
		c.update(func() {})
	}
	if c.parser.inflater == nil {
		return 0, nil
	}
	return c.parser.endInflating()
}

func (c *Conn) fail(bad *violation) {
	c.leave(bad.code)
	c.Close(bad.code, bad.reason)
	c.update(func() { c.broken = true })
}

// leave tells the handler that the peer will take nothing more, and recalls the
// jobs that it has not been sent.
func (c *Conn) leave(fault wire.CloseCode) {
	c.handler.EndBatch()
	c.handler.Closing(fault)
	c.outbox.Recall()
}

// frameReceiver is a Conn as its parser sees it.
type frameReceiver Conn

func (r *frameReceiver) message(payload []byte, isBinary bool) {
	if !r.active.Load() {
		r.active.Store(true)
	}
	if !r.deaf.Load() {
		r.handler.Message(payload, isBinary)
	}
}

func (r *frameReceiver) ignoresMessages() bool { return r.deaf.Load() }

func (r *frameReceiver) endBatch() { r.handler.EndBatch() }

func (r *frameReceiver) control(op ws.OpCode, payload []byte) bool {
	c := (*Conn)(r)
	if op == ws.OpPing {
		c.active.Store(true)
		c.outbox.Answer(frame(ws.OpPong, payload))
	}
	witness, _ := c.handler.(Witness)
	if op == ws.OpPong && witness != nil {
		witness.Pong(payload)
	}
	if op != ws.OpClose {
		return true
	}
	if bad := checkClose(payload); bad != nil {
		c.fail(bad)
		return false
	}
	if c.leave(0); witness != nil {
		code, _ := ws.ParseCloseFrameData(payload)
		witness.Goodbye(wire.CloseCode(code))
	}
	echo := frame(ws.OpClose, payload)
	c.update(func() { c.echo = &echo })
	return false
}
