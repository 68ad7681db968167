package matssocket

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/pattern/topics"
)

// checkpoint is a PING that stands behind every message up to a position. The client
// answers once it has handled them, and only that moves a topic past a message: what has
// merely been written may be lost in flight.
type checkpoint struct {
	x      json.RawMessage // nil while no PING waits for its PONG
	covers bool            // some topics have a position for the next PING
	count  int
}

// Tick implements [socket.Handler]. It asks for no PONG that it can do without, since a
// client whose token has run out cannot send one without troubling its application. A Dart
// client is always asked, because its answer brings along the SUBs that it has held back.
func (c *conn) Tick() {
	if c.advanceQuietTopics() {
		c.Session.Tick()
	}
	c.mu.Lock()
	flush := c.flushes
	c.mu.Unlock()
	if flush {
		c.ping(backend.ID{}, true)
	}
}

// advanceQuietTopics moves on the topics that have had no message, lest their positions grow
// too old to be checked. It reports whether there are others, and a PING could confirm them.
func (c *conn) advanceQuietTopics() (worthPinging bool) {
	c.mu.Lock()
	wanted := maps.Clone(c.topics)
	c.mu.Unlock()
	for name, t := range wanted {
		c.mu.Lock()
		before := *t
		c.mu.Unlock()
		outlook, position := c.Logs.Of(name).LookAhead(name, before.position)

		c.mu.Lock()
		if outlook == topics.Quiet && t.position == before.position {
			t.position = position
		}
		worthPinging = worthPinging || outlook != topics.Quiet && t.running && c.mayPing()
		c.mu.Unlock()
	}
	return worthPinging
}

// mayPing needs c.mu.
func (c *conn) mayPing() bool { return c.checkpoint.x == nil && !c.reauthSent }

// cover gives one topic its position for the next PING, where the topics are in several logs.
func (c *conn) cover(name string, position backend.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.topics[name]; t != nil && t.running && c.mayPing() {
		t.pinged, c.checkpoint.covers = position, true
	}
}

// ping is called while the hub holds the connection's subscriptions still at position, unless
// that is zero. It sends no PING whose answer would confirm nothing, unless it is told to anyway.
func (c *conn) ping(position backend.ID, anyway bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.mayPing() || position == (backend.ID{}) && !c.checkpoint.covers && !anyway {
		return
	}
	for _, t := range c.topics {
		if t.running && position != (backend.ID{}) {
			t.pinged = position
		}
	}
	// The id is for a PONG that the client held back and sends on its next connection.
	c.checkpoint.count++
	c.checkpoint.x, c.checkpoint.covers = fmt.Appendf(nil, `"%016x-%d"`, c.id, c.checkpoint.count), false
	c.write(envelope{Type: "PING", Ping: c.checkpoint.x})
}

// checkpointX matches the x that ping makes, on this connection or an earlier one.
var checkpointX = regexp.MustCompile(`^"[0-9a-f]{10,}-\d+"$`)

// pinged handles a PING, which from Dart may be the answer to one of the broker's.
func (c *conn) pinged(x json.RawMessage) {
	if c.dart && checkpointX.Match(x) {
		c.confirm(x)
		return
	}
	c.batch.answers, c.batch.prompted = append(c.batch.answers, envelope{Type: "PONG", Ping: x}), true
}

func (c *conn) confirm(x json.RawMessage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !bytes.Equal(x, c.checkpoint.x) {
		return
	}
	c.checkpoint.x = nil
	for _, t := range c.topics {
		if t.pinged != (backend.ID{}) {
			t.position, t.pinged = t.pinged, backend.ID{}
		}
	}
}
