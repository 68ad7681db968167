package socket

import (
	"time"

	"github.com/gobwas/ws"
)

const (
	// silentPeriods is after how many periods without a sign of life a peer is dropped.
	silentPeriods = 2
	// closeTimeout is how long a peer that has the close frame may take to answer it.
	closeTimeout = 2 * time.Second
)

var pingFrame = frame(ws.OpPing, []byte("Still alive!"))

// heartbeat is a connection's one timer, and what it saw when it last fired.
type heartbeat struct {
	timer      *time.Timer   // nil once stopped
	nextPing   time.Duration // by Server.now
	lastActive time.Duration
	received   int64 // bytes that the peer had at the last ping
	backlog    bool  // more were waiting for it then
	silent     uint8 // periods in a row
	closeSeen  bool  // the peer had all the output at the last check
}

// These three need c.mu.

func (c *Conn) startHeartbeat() {
	c.heard.Store(true) // the handshake; so the first ping has as long for its answer as any other
	now := c.server.now()
	c.heartbeat = heartbeat{nextPing: now + c.server.config.Ping, lastActive: now}
	c.heartbeat.timer = time.AfterFunc(c.untilNextBeat(now), c.beat)
}

func (c *Conn) hurryHeartbeat() {
	if c.heartbeat.timer != nil {
		c.heartbeat.timer.Reset(0)
	}
}

func (c *Conn) stopHeartbeat() {
	if c.heartbeat.timer != nil {
		c.heartbeat.timer.Stop()
		c.heartbeat.timer = nil
	}
}

func (c *Conn) untilNextBeat(now time.Duration) time.Duration {
	wait := c.heartbeat.nextPing - now
	if idle := c.server.config.IdleTimeout; idle > 0 {
		wait = min(wait, idle/4)
	}
	if c.finished && !c.paused() {
		wait = min(wait, closeTimeout)
	}
	return wait
}

func (c *Conn) beat() {
	if c.checkLife() {
		if !c.stream {
			c.outbox.Answer(pingFrame)
		}
		c.handler.Tick()
	}
}

// checkLife drops the connection if its time is up, and reports whether to ping.
func (c *Conn) checkLife() (ping bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h, now := &c.heartbeat, c.server.now()
	if h.timer == nil {
		return false
	}
	written, waiting := c.transport.sendQueue()
	if ping = now >= h.nextPing; ping {
		h.nextPing = now + c.server.config.Ping
		c.countSilence(written-waiting, waiting > 0)
	}
	if used, active := c.outbox.WasUsed(), c.active.Swap(false); used || active || c.paused() || c.stream {
		h.lastActive = now
	}

	idle := c.server.config.IdleTimeout
	switch {
	case h.silent >= silentPeriods:
		c.transport.close(true)
	case h.closeSeen && !c.paused(), idle > 0 && now-h.lastActive >= idle:
		c.transport.close(false)
	default:
		h.closeSeen = c.finished && !c.paused() && waiting == 0
		h.timer.Reset(c.untilNextBeat(now))
		return ping
	}
	return false
}

// countSilence ends a period. A reader whose pings are stuck behind a backlog shows
// life by taking some of it; without a backlog that would only be its kernel's doing.
func (c *Conn) countSilence(received int64, waitingInKernel bool) {
	h := &c.heartbeat
	queued, _ := c.outbox.Backlog()
	backlog := waitingInKernel || queued > 0
	answered := (c.heard.Swap(false) || c.isReadLate()) && !c.deaf.Load()
	if c.stream {
		answered = !backlog
	}
	if answered || c.paused() || (h.backlog || backlog) && received > h.received {
		h.silent = 0
	} else {
		h.silent++
	}
	h.received, h.backlog = received, backlog
}

// isReadLate reports whether input waits only because the broker has not come to it.
func (c *Conn) isReadLate() bool {
	return c.echo == nil && !c.clogged.Load() && c.transport.hasUnread()
}
