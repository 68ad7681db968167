package hub

import (
	"slices"
	"unicode/utf8"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire"
	"github.com/hermod-broker/hermod/internal/wire/linkwire"
)

// send stores what an edge's clients sent, with the users, peers, keys and times that it gave them.
func (l *Link) send(f *linkwire.Send) error {
	s, h := l.session, l.session.hub
	if len(f.Messages) == 0 {
		return linkwire.ErrMalformed
	}
	if h.clients.closing.Load() {
		return nil // the link is about to end, and the edge will repeat it
	}
	f.FillKeys()
	valid, bytes, fault := h.checkRelayed(f)
	done := func(accepted int, err error) {
		defer s.land(bytes)
		h.counters.in.addAll(f.Messages[:accepted])
		refusal := linkwire.RefusalOf(err)
		switch {
		case refusal.Code == wire.Unavailable:
			l.giveUp(err)
			return
		case err == nil:
			refusal = linkwire.RefusalOf(fault)
		}
		stored := &linkwire.Stored{Ref: f.Ref, Accepted: accepted, IDs: make([]backend.ID, len(f.Messages)), Refusal: refusal}
		for i := range stored.IDs {
			stored.IDs[i] = f.Messages[i].ID
		}
		if f.Jobs {
			l.write(stored)
		} else {
			l.answer(stored)
		}
	}

	if f.Jobs {
		for i := range valid {
			f.Messages[i].Body = slices.Clone(f.Messages[i].Body) // the queue keeps it
		}
	}
	s.takeOff(bytes)
	if valid == 0 {
		done(0, nil)
	} else {
		h.relay(f.Messages[:valid], f.Jobs, done)
	}
	if s.overloaded() {
		s.throttle()
	}
	return nil
}

// checkRelayed counts and weighs the messages before the first that no client could have
// sent, and returns what is wrong with that one.
func (h *Hub) checkRelayed(f *linkwire.Send) (valid int, bytes int64, fault error) {
	limit := h.largestBody()
	for i := range f.Messages {
		m := &f.Messages[i]
		switch {
		case len(m.Body) > limit && (m.Topic != notesTopic || len(m.Body) > smallNote):
			fault = wire.Errorf(wire.TooLarge, "a body is %d bytes long; the upstream's limit is %d", len(m.Body), limit)
		case !m.Binary && !utf8.Valid(m.Body):
			fault = wire.Errorf(wire.BadRequest, "a text body is not valid UTF-8")
		case len(m.From) > maxUser:
			fault = wire.Errorf(wire.BadRequest, "the user's name is longer than %d bytes", maxUser)
		case f.Jobs && (m.Bus || m.Topic != f.Messages[0].Topic):
			fault = wire.Errorf(wire.BadRequest, "the jobs of a batch must be for one queue")
		case i > 0 && m.Topic == f.Messages[i-1].Topic:
		case f.Jobs:
			fault = checkQueue(m.Topic)
		case m.Topic != notesTopic:
			_, fault = wire.ParseEndpoint(wire.Pub.Prefix() + m.Topic)
		}
		if fault != nil {
			return i, bytes, fault
		}
		bytes += int64(messageOverhead + len(m.Body))
	}
	return len(f.Messages), bytes, nil
}

func checkQueue(name string) error {
	_, err := wire.ParseEndpoint(wire.Pull.Prefix() + name)
	return err
}
