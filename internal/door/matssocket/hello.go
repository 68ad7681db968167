package matssocket

import (
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire"
)

var errSessionUnknown = wire.Errorf(wire.NotFound, "the session is no longer known, so messages may be missing: subscribe anew")

// largestHello has room for the longest token and for every topic of a full session, whose
// SUB with an smid takes more than its place in a record.
func (c *conn) largestHello() int { return 32<<10 + 2*c.roomForTopics() }

// bringsLateSUB reports whether a HELLO's frame adds a topic to its session. That one was
// subscribed to while the client was offline, and will not be asked for again.
func (c *conn) bringsLateSUB(frame []envelope) bool {
	known := c.sessions.peek(parseSID(frame[0].SID).key())
	return known != nil && slices.ContainsFunc(frame, func(e envelope) bool {
		if e.Type != "SUB" {
			return false
		}
		_, has := known.Topics[*e.Topic]
		return !has && wire.Sub.CheckTopic(*e.Topic) == nil
	})
}

// hello leaves the session to the end of the frame, so that its SUBs are stored along with it.
func (c *conn) hello(e envelope) {
	c.noteHolder()
	library, _, _ := strings.Cut(e.Library, ";")
	c.dart, c.batch.hello = strings.Contains(strings.ToLower(library), "dart"), &e
}

// claim makes the session that HELLO names this connection's, or a new one, and sends WELCOME. It
// returns the topics that have no past, or nil if it has refused the client.
func (c *conn) claim(subs []envelope) (fresh map[string]bool) {
	defer c.lock()()
	id := parseSID(c.batch.hello.SID)
	for {
		found, forgotten := c.resume(id)
		if forgotten && len(subs) == 0 { // it has no topic on which to be told
			c.refuse(closeSessionUnknown, errSessionUnknown)
		}
		positions := found.Topics
		if found.store != nil {
			positions = found.store.latestPositions(id.key(), found)
		}
		if c.refused = c.refused || !c.awaitCredit(); c.refused || !c.catchUp(subs, positions) {
			return nil
		}
		c.restore(positions)
		// A client with no session yet has been promised nothing, and repeats its SUBs.
		if fresh = c.addAll(subs, forgotten); len(fresh) > 0 && found.Topics != nil {
			c.atRisk.Store(true)
		}
		switch next, err := c.writeClaim(id, found); {
		case err == nil:
			c.welcome(next)
			return fresh
		case !hasCode(err, wire.Conflict): // which is as a rule from the last write of the connection before
			c.refuse(wire.CloseTryAgain, err)
			return nil
		}
	}
}

// resume returns an empty record if the client is to have a new session, or has been refused. A session
// is forgotten if both the log and the table have been lost since it began.
func (c *conn) resume(id sid) (found *record, forgotten bool) {
	if c.batch.hello.SID == "" || !c.awaitLog(c.Logs.Default, id.log) {
		return new(record), false
	}
	switch found, err := c.sessions.find(id.key()); {
	case err != nil:
		c.refuse(wire.CloseTryAgain, err)
	case found == nil && c.Logs.Default.Locate(id.log) == backend.Foreign && !c.sessions.hasTableOf(id):
		return new(record), true
	case found == nil:
		c.refuse(closeSessionUnknown, errSessionUnknown)
	case found.user != "" && found.user != c.user:
		c.refuse(closePolicy, wire.Errorf(wire.Forbidden, "the session is another user's"))
	case c.opened.UnixMicro() < found.Opened && found.Opened <= time.Now().UnixMicro(): // or else a clock is wrong
		// The client has most likely given this connection up, and must keep its newer one.
		c.refuse(closeReconnect, wire.Errorf(wire.Conflict, "a newer connection has the session"))
	default:
		c.credit.adopt(found.Paid)
		return found, false
	}
	return new(record), false
}

// writeClaim returns the sid. A session that comes from the notes, or cannot stay in its table, gets a
// new one. The copy that it leaves behind will lack later topics, and must not be resumed.
func (c *conn) writeClaim(id sid, found *record) (_ sid, err error) {
	c.sessions.creditOf(c.user).charge(c.size, userRate)
	if found.store != nil {
		c.store, c.key, c.saved = found.store, id.key(), saved{version: found.version, user: found.user, topics: found.Topics}
		if err = c.writeRecord(); !cannotStore(err) && !hasCode(err, wire.StateFull) {
			return id, err
		}
	}
	for _, c.store = range []*store{c.sessions.shared, c.sessions.local} {
		id = sid{log: c.Logs.Default.Head(), secret: rand.Text()}
		c.key, c.saved = id.key(), saved{}
		if err = c.writeRecord(); !cannotStore(err) {
			break
		}
	}
	id.table = c.store.table.Replica().Position()
	return id, err
}

// welcome needs the lock.
func (c *conn) welcome(id sid) {
	c.atRisk.Store(false)
	c.write(envelope{Type: "WELCOME", SID: id.String()})
	c.welcomed, c.holds = true, true
	c.store.attach(c)
	go c.review() // for a change since the claim
	c.saveLater()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flushes = c.dart
	c.scheduleReauth()
}
