package load

import (
	"errors"
	"fmt"
	"io"

	"github.com/gobwas/ws"
)

// Conn is a publisher or a subscriber, as a [Protocol] sees it.
type Conn struct {
	generator *generator
	topic     *topic
	next      []uint64 // the number that each subscription is due; nil for a publisher

	link     link // nil while disconnected
	out      backlog
	upgraded bool
	opcode   ws.OpCode    // of the message being received
	deflated bool         // that message is compressed
	partial  []byte       // the start of a frame, or of the answer to the handshake
	message  []byte       // the fragments so far
	events   *eventStream // nil on a WebSocket

	// Position is where the subscription stands, in the protocol's own form. It outlasts
	// a disconnect, and Greet resumes from it.
	Position string
	// Unparsed is for a protocol whose units may span messages.
	Unparsed []byte
}

// Subscriptions returns the topics that c subscribes to: none if it publishes.
func (c *Conn) Subscriptions() []string { return c.topic.subscriptions[:len(c.next)] }

// Topic is the parent of the keys that c sets or watches, or the queue of its jobs.
func (c *Conn) Topic() string { return c.topic.name }

// Send queues a message, which is written once the protocol's method returns.
func (c *Conn) Send(message []byte) {
	c.out.bytes = appendFrame(c.out.bytes, c.generator.opcode, message)
}

// Ask sends a request that the run waits for, until [Conn.Answered] is called.
func (c *Conn) Ask(request []byte) {
	c.generator.unanswered++
	c.Send(request)
}

// Answered notes the answer to one request.
func (c *Conn) Answered() {
	c.generator.unanswered--
	c.generator.answers++
}

func (c *Conn) connect() {
	g := c.generator
	var err error
	if g.tls == nil {
		c.link, err = g.network.dial(g.address, c)
	} else {
		c.link, err = dialTunnel(g, c)
	}
	if err != nil {
		c.broken(err)
		return
	}
	g.handshakes++
	c.out.bytes = c.appendHandshake(c.out.bytes)
	c.flush()
}

func (c *Conn) disconnect() {
	if c.link != nil {
		c.link.close()
	}
	*c = Conn{generator: c.generator, topic: c.topic, next: c.next, Position: c.Position}
}

func (c *Conn) flush() { c.out.writeTo(c.link) }

func (c *Conn) received(p []byte) {
	g := c.generator
	g.readAt = now()
	if c.next != nil {
		g.reads++
	}
	if !c.upgraded {
		p = c.readHandshake(p)
	}
	if c.events == nil {
		c.readFrames(p)
	} else if err := c.readEvents(p); err != nil {
		c.broken(err)
	}
	if len(c.out.bytes) > 0 && !c.out.blocked {
		c.flush()
	}
}

func (c *Conn) broken(err error) {
	g := c.generator
	if errors.Is(err, io.EOF) {
		err = errors.New("the server closed it")
	}
	if c.upgraded {
		g.fail(fmt.Errorf("lost a connection: %w", err))
	} else {
		g.fail(g.cannotConnect(err))
	}
}
