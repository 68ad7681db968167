package soak

import (
	"errors"
	"fmt"
	"time"
)

const (
	membersChanged = "members: changes that came back"
	membersLeft    = "members: leaves seen"
	memberDoor     = "join and watch"

	membersPerRoom = receiversPerRoom + 2
)

// member checks that each change of its own comes back to it, and that the room has no more members than clients.
type member struct {
	*client
	topic   string
	changes int
	present map[string]string // bodies, by member
}

func (r *run) startMembers(topic string) {
	r.tally.expect(membersChanged, membersLeft)
	for range membersPerRoom {
		m := &member{client: r.newClient("member of " + topic), topic: topic}
		m.expectLeaving(memberDoor)
		r.clients.Go(func() { m.comeAndGo(r.busy, m.visit, m.briefly) })
	}
}

func (m *member) visit(c *conn, until time.Time) error {
	m.present = map[string]string{}
	err := c.open("/multi?meta=1&client=soak", upgrade)
	if err == nil {
		err = c.send("/who/" + m.topic + "\r\n")
	}
	for err == nil && m.busy.Err() == nil && time.Now().Before(until) {
		m.changes++
		body := fmt.Sprint(m.name, " ", m.changes)
		err = errors.Join(c.send("/join/"+m.topic+"\r\n"+body), m.follow(c, "its own change", func(e envelope) bool {
			m.handle(e)
			return e.body == body
		}))
		if err == nil {
			m.tally.count(membersChanged)
			err = m.idle(c, m.life/4, m.handle)
		}
	}
	if err != nil {
		return err
	}
	return m.leave(c, memberDoor, m.oneIn(2))
}

func (m *member) handle(e envelope) {
	switch {
	case e.is("lost"):
		clear(m.present)
	case e.is(""):
	case e.Has("gone"):
		m.tally.count(membersLeft)
		delete(m.present, e.Get("member"))
	default:
		m.tally.count(delivered)
		if m.present[e.Get("member")] = e.body; len(m.present) > membersPerRoom {
			m.fail("%s sees more members than there are clients: %q", m.name, m.present)
		}
	}
}
