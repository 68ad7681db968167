package soak

import (
	"errors"
	"fmt"
	"net/http"
	"time"
)

var sendingDoors = [...]string{"socket", "/multi", "POST"}

const repeatedWithKey = "sends repeated with their key after a reset"

type sender struct {
	*client
	*source
	room     *room
	index    int
	door     string
	interval time.Duration
}

func (r *run) startSenders(m *room, interval time.Duration) {
	for i, name := range sendingDoors {
		door := "send to " + route(m.sendPath) + " by " + name
		s := &sender{r.newClient(door), &m.sources[i], m, i, door, interval}
		r.tally.expect(door+": messages", repeatedWithKey)
		visit := [...]visit{s.bySocket, s.byMulti, s.byPost}[i]
		r.clients.Go(func() { s.comeAndGo(r.busy, visit, func() time.Duration { return s.upTo(interval) }) })
	}
}

// next returns the first message that is not known to be accepted.
func (s *sender) next() (n int, key, body string) {
	_, accepted := s.progress()
	n = accepted + 1
	s.begin(n)
	s.tally.count(s.door + ": messages")
	return n, fmt.Sprint("key", n), s.room.body(s.index, n)
}

// rest reads until the next message is due.
func (s *sender) rest(c *conn) error {
	if err := c.drain(time.Now().Add(s.about(s.interval)), ignore); !errors.Is(err, errQuiet) {
		return err
	}
	return nil
}

// bySocket gets no answers and has no keys, so it leaves only when a receiver has its last message.
func (s *sender) bySocket(c *conn, until time.Time) error {
	if begun, accepted := s.progress(); begun > accepted {
		return nil // it was cut off, and cannot tell which number comes next
	}
	if err := c.open(s.room.sendPath, upgrade); err != nil {
		return err
	}
	for s.busy.Err() == nil {
		begun, accepted := s.progress()
		if begun == accepted && time.Now().After(until) {
			break
		}
		s.begin(begun + 1)
		s.tally.count(s.door + ": messages")
		if err := errors.Join(c.send(s.room.body(s.index, begun+1)), s.rest(c)); err != nil {
			return err
		}
	}
	return s.leave(c, s.door, s.oneIn(2))
}

func (s *sender) byMulti(c *conn, until time.Time) error {
	if err := c.open("/multi", upgrade); err != nil {
		return err
	}
	for s.busy.Err() == nil {
		n, key, body := s.next()
		if err := c.send(s.room.sendPath + "?join=0&ref=1&key=" + key + "\r\n" + body); err != nil {
			return err
		}
		if time.Now().After(until) && s.oneIn(2) {
			return s.repeatElsewhere(key, body)
		}
		switch e, err := c.answer(); {
		case err != nil:
			return err
		case e.is("sent"):
			s.accept(n)
		case e.Get("code") != "queue_full":
			s.fail("%s was answered %v", s.name, e)
		}
		if time.Now().After(until) {
			break
		}
		if err := s.rest(c); err != nil {
			return err
		}
	}
	return s.leave(c, s.door, true)
}

// repeatElsewhere races the send that has had no answer yet, and whose connection is then reset.
func (s *sender) repeatElsewhere(key, body string) error {
	c, err := dial(s.pickBroker(), s.token)
	if err != nil {
		return err
	}
	defer c.reset()
	s.tally.count(repeatedWithKey)
	return c.endedBy(c.post(s.room.sendPath, key, body))
}

func (s *sender) byPost(c *conn, until time.Time) error {
	for {
		n, key, body := s.next()
		if err := c.post(s.room.sendPath, key, body); err == nil {
			s.accept(n)
		} else if !hasStatus(err, http.StatusTooManyRequests) {
			return err
		}
		if !pause(s.busy, min(s.about(s.interval), keepAlive-time.Second)) || time.Now().After(until) {
			return nil
		}
	}
}
