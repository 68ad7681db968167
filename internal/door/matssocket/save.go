package matssocket

import (
	"maps"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire"
)

// refreshPeriod is how often a connected session is written although it has not changed, lest it expire.
const refreshPeriod = 20 * time.Minute

// saved is what a connection last wrote. Each write replaces exactly that version, so a
// connection whose session has ended or was taken over can write no more.
type saved struct {
	version backend.ID // zero if the session is not in the table
	user    string
	topics  map[string]string
	at      time.Time
}

func (s saved) exists() bool { return s.version != backend.ID{} }

// lock is for conn.saved, and is held while that is being written.
func (c *conn) lock() (unlock func()) {
	c.writing <- struct{}{}
	return func() { <-c.writing }
}

// saveLater keeps the stored positions within the window. It goes by whole seconds, so that
// many sessions share one sync of the disk.
func (c *conn) saveLater() {
	period := min(max(c.Logs.Default.Retain()/3, 10*time.Second), 5*time.Minute)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended.Load() {
		c.saving = time.AfterFunc(time.Until(time.Now().Add(period).Truncate(time.Second)), func() {
			c.savePositions()
			c.saveLater()
		})
	}
}

// savePositions can fail, which leaves older ones in the table and costs repeats or a SUB_LOST.
func (c *conn) savePositions() {
	defer c.lock()()
	c.advanceQuietTopics()
	_ = c.save()
}

// save writes the session if it is this connection's and has changed. It needs the lock.
func (c *conn) save() error {
	for c.holds {
		tried := c.saved.version
		err := c.writeRecord()
		if !hasCode(err, wire.Conflict) {
			return err
		}
		if c.reread(); c.holds && c.saved.version == tried {
			return err
		}
	}
	return nil
}

// writeRecord needs the lock. A session that needs room where there is none is not kept at all:
// its client is served for as long as it stays connected, and is then told.
func (c *conn) writeRecord() (err error) {
	c.mu.Lock()
	last, next := c.saved, saved{user: c.user, topics: c.positions(), at: time.Now()}
	c.mu.Unlock()
	grows, full := !last.exists() || next.user != last.user, c.store.isFull(next.user)
	for name := range next.topics {
		if position, had := last.topics[name]; !had {
			grows = true
		} else if full { // a later one may be longer
			next.topics[name] = position
		}
	}
	if !grows && maps.Equal(next.topics, last.topics) && next.at.Sub(last.at) < refreshPeriod {
		return nil
	}

	c.credit.charge(c.size, sessionRate)
	r := &record{Holder: c.id, Opened: c.opened.UnixMicro(), Paid: c.credit.Load(), Topics: next.topics, user: next.user, version: last.version}
	if next.version, err = c.store.put(c.key, r, grows); grows && hasCode(err, wire.StateFull) {
		if err = nil; last.exists() {
			err = c.store.remove(c.key, &last.version)
		}
	}
	if err == nil {
		c.saved = next
	}
	return err
}

// review follows each change of the session in the table.
func (c *conn) review() {
	defer c.lock()()
	var version backend.ID
	if e := c.store.peek(c.key); e != nil {
		version = e.ID
	}
	if c.holds && version != c.saved.version {
		if c.reread(); !c.saved.exists() {
			_ = c.save() // or else the next one tries again
		}
	}
}

// reread finds out what has become of the session. It needs the lock.
func (c *conn) reread() {
	switch r, err := c.store.get(c.key); {
	case err != nil: // the next write will find out
	case r == nil && !c.store.table.Has(c.saved.version): // the whole table was lost
		c.saved = saved{}
	case r == nil:
		c.holds = false
		c.close(closeSessionEnded, "the session was closed")
	case r.Holder != c.id:
		c.holds = false
		c.close(closeSuperseded, "a newer connection has taken over the session")
	default: // a write that seemed to fail was stored after all
		c.saved = saved{version: r.version, user: r.user, topics: r.Topics}
	}
}

// leave makes the last write of a connection that has closed.
func (c *conn) leave() {
	const goingAway wire.CloseCode = 1001
	// The client's close may be the echo of one that told it to come back.
	code := c.Conn.PeerCloseCode()
	ends := c.hungUp.Load() && (code == closeSessionEnded || code == goingAway)
	if !ends {
		c.savePositions()
	}
	defer c.lock()()
	if ends && c.holds && c.saved.exists() {
		_ = c.store.remove(c.key, &c.saved.version) // or else it expires
	}
	c.holds = false
	c.store.detach(c)
}
