package socket

import "bytes"

// postponed is the rest of a read that has inflated to a burst already. One read can inflate a
// thousandfold, which would hold up the loop, overrun the outboxes and ignore a pause. So reading
// stops, and a goroutine goes on with one burst at a time. It is guarded by Conn.mu.
type postponed struct {
	input   []byte
	running bool
	gone    bool // the transport ended meanwhile, and the goroutine is to tell the handler
}

func (c *Conn) postpone(input []byte) {
	p := &postponed{input: bytes.Clone(input)}
	c.update(func() { c.postponed = p })
}

// resumePostponed needs c.mu.
func (c *Conn) resumePostponed() {
	if p := c.postponed; p != nil && !p.running && c.pauses == 0 {
		p.running = true
		c.server.readers.Go(func() { c.readPostponed(p) })
	}
}

func (c *Conn) readPostponed(p *postponed) {
	outboxes := c.server.config.Outboxes
	outboxes.Cork()
	_, unread := c.parse(p.input)
	outboxes.Uncork()

	var gone bool
	c.update(func() {
		if p.input, p.running, gone = unread, false, p.gone; len(unread) == 0 {
			c.postponed = nil
		}
	})
	if gone {
		c.outbox.Abandon() // which comes first, and Conn.gone may not have come to yet
		c.handler.Closed()
	}
}
