package matssocket

import (
	"maps"
	"slices"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/pattern/topics"
	"github.com/hermod-broker/hermod/internal/wire"
)

// topic is one that the client wants. It stays in the session while the token does not
// cover it, to run once one does. It is guarded by conn.mu.
type topic struct {
	// position is how far the client is known to have come. The zero one is unknown.
	position backend.ID
	running  bool
	pinged   backend.ID // where the checkpoint would move it; zero if that does not cover it
}

// roomForTopics bounds a session, whose record must fit into one value of the table.
func (c *conn) roomForTopics() int {
	const least, most, restOfRecord = 4 << 10, 480 << 10, 256
	return min(max(c.Hub.MaxMessage(), least), most) - restOfRecord
}

// positions returns the topics as a record has them. It needs c.mu.
func (c *conn) positions() map[string]string {
	positions := make(map[string]string, len(c.topics))
	for name, t := range c.topics {
		positions[name] = formatPosition(t.position)
	}
	return positions
}

// restore is the inverse of positions.
func (c *conn) restore(positions map[string]string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.topics, c.size = make(map[string]*topic, len(positions)), 0
	for name, position := range positions {
		c.topics[name] = &topic{position: parsePosition(position)}
		c.size += sizeInRecord(name)
	}
}

// addAll returns the topics that are new to the session, and for each whether it has no past. If the
// client's earlier session is forgotten, they all may have one.
func (c *conn) addAll(subs []envelope, forgotten bool) (fresh map[string]bool) {
	fresh = make(map[string]bool)
	for _, e := range subs {
		name, isNew := *e.Topic, c.isNew(e)
		log := c.Logs.Of(name)
		head := log.Head()
		outlook, position := log.LookAhead(name, parsePosition(e.Position))
		c.mu.Lock()
		if isNew {
			if fresh[name] = e.Position == "" && !forgotten; fresh[name] {
				position = head
			}
			c.topics[name] = &topic{position: position}
			c.size += sizeInRecord(name)
		} else if t := c.topics[name]; t != nil && !t.running && outlook != topics.Gone {
			t.position = position // not if it is gone: a client repeats its smid even after SUB_LOST
		}
		c.mu.Unlock()
	}
	return fresh
}

// isNew reports whether a SUB would add a topic to the session.
func (c *conn) isNew(sub envelope) bool {
	c.mu.Lock()
	known := c.topics[*sub.Topic] != nil
	c.mu.Unlock()
	return !known && c.check(*sub.Topic) == nil
}

// check returns why the topic is not in the session and cannot be added, if so.
func (c *conn) check(name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.topics[name] != nil {
		return nil
	}
	if err := wire.Sub.CheckTopic(name); err != nil {
		return err
	}
	if len(c.topics) >= c.Hub.MaxSubscriptions() || c.size+sizeInRecord(name) > c.roomForTopics() {
		return wire.Errorf(wire.TooMany, "the session has no room for another topic")
	}
	return nil
}

func (c *conn) remove(name string) {
	c.mu.Lock()
	if c.topics[name] != nil {
		delete(c.topics, name)
		c.size -= sizeInRecord(name)
	}
	c.mu.Unlock()
	c.Session.Unsubscribe(wire.Endpoint{Route: wire.Sub, Topic: name})
}

func (c *conn) idleTopics() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.topics)), func(name string) bool { return c.topics[name].running })
}

// start has the hub run a topic, or say again that it does.
func (c *conn) start(name string, fresh, tellRefusal bool) {
	if c.ended.Load() {
		return
	}
	err := c.check(name)
	if err == nil {
		c.mu.Lock()
		t := *c.topics[name]
		c.mu.Unlock()
		switch {
		case t.running:
			c.write(envelope{Type: "SUB_OK", Topic: &name})
		case fresh:
			err = c.Logs.Resume(c.Session, name, nil)
		default:
			err = c.Logs.Resume(c.Session, name, &t.position)
		}
	}
	switch {
	case err == nil:
		c.setRunning(name, true)
		if c.Session.Subscription(wire.Endpoint{Route: wire.Sub, Topic: name}) == nil { // a revocation has ended it already
			c.setRunning(name, false)
		}
	case wire.AsError(err).Code == wire.Unavailable:
		c.refuse(wire.CloseTryAgain, err)
	case tellRefusal:
		c.Notify(wire.Failure(wire.Reply{Path: name}, err))
	}
}

func (c *conn) setRunning(name string, running bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t := c.topics[name]; t != nil {
		t.running = running
	}
}

// Notify implements [hub.Door]. A notice's path is the topic.
func (c *conn) Notify(n wire.Notice) {
	switch {
	case n.Kind == wire.OK && n.Ref.Given:
		c.write(envelope{Type: "SUB_OK", Topic: &n.Path})
	case n.Kind == wire.Lost:
		c.write(envelope{Type: "SUB_LOST", Topic: &n.Path})
	case n.Kind == wire.Failed:
		c.Hub.CountRefusal(n.Err.Code)
		c.setRunning(n.Path, false)
		c.write(envelope{Type: "SUB_NO_AUTH", Topic: &n.Path})
	case n.Kind == wire.At:
		c.cover(n.Path, parsePosition(n.ID))
	case n.Kind == wire.Tick:
		c.ping(parsePosition(n.ID), false)
	}
}
