package link

import (
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/socket"
	"github.com/hermod-broker/hermod/internal/wire"
	"github.com/hermod-broker/hermod/internal/wire/linkwire"
)

// conn is one link. It is a [hub.Door] and a [socket.Handler], and passes each frame to its channel.
type conn struct {
	*socket.Conn
	server        *Server
	name, address string
	session       *hub.Session
	log           logChannel
	jobs          jobsChannel
	table         tableChannel
	signals       signalsChannel
	partial       []byte // the start of a frame

	ended  atomic.Bool
	pauses atomic.Int32
	silent atomic.Int32 // beats since the last message

	statusMu sync.Mutex // keeps an older status from being written after a newer

	mu    sync.Mutex
	timer *time.Timer // nil once it is closed
}

func (c *conn) open(w http.ResponseWriter, r *http.Request) (err error) {
	b := c.server.broker
	name, _ := url.QueryUnescape(r.Header.Get(linkwire.LogHeader)) // no edge sends a bad escape
	if c.log.log = b.Logs.Of(name); c.log.log.Name() != name {
		return wire.Errorf(wire.NotFound, "the upstream has no log named %.40q", name)
	}
	if c.Conn, err = b.Sockets.Prepare(w, r, linkwire.MaxFrame); err != nil {
		return err
	}
	if c.session, err = b.Hub.Connect(hub.Client{Kind: Kind, Address: c.address, Door: c, Outbox: c.Outbox(), Format: format{}, Relay: true}); err != nil {
		return err
	}
	c.log.channel = channel{c, linkwire.Log}
	c.table.channel, c.table.state = channel{c, linkwire.Table}, b.State
	c.jobs.channel, c.jobs.remote = channel{c, linkwire.Jobs}, b.Queues.NewRemote(c.session, c.jobs.deliver)
	c.signals.channel, c.signals.relay = channel{c, linkwire.Signals}, b.Signals
	c.writeStatus()
	c.server.logger.Info("accepted a link", "edge", c.name, "from", c.address)
	c.mu.Lock()
	c.timer = time.AfterFunc(linkwire.BeatPeriod, c.beat)
	c.mu.Unlock()
	c.Accept(w, r, c)
	return nil
}

// beat notices a dead link long before the socket's own heartbeat would.
func (c *conn) beat() {
	if c.pauses.Load() > 0 || c.Outbox().Clogged() { // it is not being read, so its silence means nothing
		c.silent.Store(0)
	}
	if c.silent.Add(1) > linkwire.SilentBeats {
		c.server.logger.Warn("dropped a link that fell silent", "edge", c.name, "from", c.address)
		c.Drop()
		return
	}
	c.writeStatus()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timer != nil {
		c.timer.Reset(linkwire.BeatPeriod)
	}
}

func (c *conn) writeStatus() {
	c.statusMu.Lock()
	defer c.statusMu.Unlock()
	b := c.server.broker
	status, ready := &linkwire.Status{MaxMessage: b.Hub.MaxBody()}, b.Ready
	if uplink := b.Uplink(); uplink != nil {
		// An edge leaves a node that lags for another node. When this broker is an edge too, there is no other.
		status.Chain, ready = uplink.Chain, b.Hub.Ready
	}
	for _, l := range b.Logs.All()[1:] {
		status.Logs = append(status.Logs, l.Name())
	}
	if err := ready(); err != nil {
		status.Trouble = wire.AsError(err).Cause
	}
	channel{c, linkwire.Control}.write(status)
}

func (c *conn) Message(data []byte, _ bool) {
	c.silent.Store(0)
	continued := len(c.partial) > 0
	if continued {
		data = append(c.partial, data...)
	}
	rest, err := c.handleAll(data)
	switch {
	case err != nil:
		c.server.complain("ended a link", c.address, err)
		c.End(wire.CloseBadFrame, wire.AsError(err).Cause)
	case continued && len(rest) == len(data):
		c.partial = data
	default:
		c.partial = slices.Clone(rest)
	}
}

// handleAll passes on the whole frames in data. It passes on none once the link has been
// ended, since the cause may be a failed send that they must not overtake.
func (c *conn) handleAll(data []byte) (rest []byte, err error) {
	for !c.ended.Load() {
		var (
			on    linkwire.Channel
			frame linkwire.Frame
		)
		if on, frame, data, err = linkwire.Parse(data, nil); frame == nil {
			return data, err
		}
		if err := c.handle(on, frame); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// handle acts on a frame, whose bodies do not outlast the call. An error ends the link.
func (c *conn) handle(on linkwire.Channel, frame linkwire.Frame) error {
	switch on {
	case linkwire.Log:
		return c.log.handle(frame)
	case linkwire.Jobs:
		return c.jobs.handle(frame)
	case linkwire.Table:
		return c.table.handle(frame)
	case linkwire.Signals:
		return c.signals.handle(frame)
	case linkwire.Control:
		switch frame.(type) {
		case *linkwire.Beat:
			c.log.tellPosition()
			return nil
		case *linkwire.Leave:
			c.jobs.leave()
			c.End(wire.CloseShutdown, "the edge has left")
			return nil
		}
	}
	return linkwire.Unexpected(frame)
}

func (*conn) EndBatch() {}

func (*conn) Tick() {}

func (*conn) Closing(wire.CloseCode) {}

func (c *conn) Closed() {
	c.mu.Lock()
	c.timer.Stop()
	c.timer = nil
	c.mu.Unlock()
	c.server.logger.Info("a link has ended", "edge", c.name, "from", c.address)
	c.signals.close()
	c.jobs.close()
	c.session.Close()
}

// Notify has nothing to do, as a link has frames of its own for all that it is told.
func (*conn) Notify(wire.Notice) {}

func (c *conn) Pause(paused bool) {
	if paused {
		c.pauses.Add(1)
	} else {
		c.pauses.Add(-1)
	}
	c.Conn.Pause(paused)
}

func (c *conn) End(code wire.CloseCode, reason string) {
	c.ended.Store(true)
	c.Close(code, reason)
}
