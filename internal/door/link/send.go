package link

import (
	"slices"
	"unicode/utf8"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/access"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
	"github.com/hermod-broker/hermod/internal/wire/linkwire"
)

// send stores what an edge's clients sent, with the users, peers, keys and times that it gave them.
func (ch channel) send(f *linkwire.Send, store func([]backend.Message, backend.Done), answer func(linkwire.Frame)) error {
	s, h := ch.conn.session, ch.conn.server.broker.Hub
	if len(f.Messages) == 0 {
		return linkwire.ErrMalformed
	}
	if h.Closing() {
		return nil // the link is about to end, and the edge will repeat the frame
	}
	f.FillKeys()
	valid, bytes, fault := ch.check(f.Messages)
	done := func(accepted int, err error) {
		defer s.RemoveInFlight(bytes)
		h.CountReceived(f.Messages[:accepted])
		refusal := linkwire.RefusalOf(err)
		switch {
		case refusal.Code == wire.Unavailable && !wire.AsError(err).IsMoving():
			ch.Fail(err)
			return
		case err == nil:
			refusal = linkwire.RefusalOf(fault)
		}
		stored := &linkwire.Stored{Ref: f.Ref, Accepted: accepted, IDs: make([]backend.ID, len(f.Messages)), Refusal: refusal}
		for i := range stored.IDs {
			stored.IDs[i] = f.Messages[i].ID
		}
		answer(stored)
	}

	if s.AddInFlight(bytes); valid == 0 {
		done(0, nil)
	} else {
		store(slices.Clip(f.Messages[:valid]), done) // a back end may append to it
	}
	s.Throttle()
	return nil
}

// check counts and weighs the messages before the first that no client could have
// sent, and returns what is wrong with that one.
func (ch channel) check(messages []backend.Message) (valid int, bytes int64, fault error) {
	limit, areJobs := ch.conn.server.broker.Hub.MaxBody(), ch.number == linkwire.Jobs
	for i := range messages {
		m := &messages[i]
		switch badUser := access.CheckUser(m.From); {
		case len(m.Body) > limit:
			fault = wire.Errorf(wire.TooLarge, "a body is %d bytes long; the upstream's limit is %d", len(m.Body), limit)
		case !m.Binary && !utf8.Valid(m.Body):
			fault = wire.Errorf(wire.BadRequest, "a text body is not valid UTF-8")
		case badUser != nil:
			fault = badUser
		case !areJobs && m.HasTerms():
			fault = wire.Errorf(wire.BadRequest, "only a job can have terms")
		case areJobs && (m.Bus || m.Topic != messages[0].Topic):
			fault = wire.Errorf(wire.BadRequest, "the jobs of a batch must be for one queue")
		case i > 0 && m.Topic == messages[i-1].Topic:
		case areJobs:
			fault = wire.Pull.CheckTopic(m.Topic)
		case ch.conn.server.broker.Logs.Of(m.Topic) != ch.conn.log.log:
			fault = backend.ErrMoving
		case !wire.IsPartsTopic(m.Topic):
			fault = wire.Pub.CheckTopic(m.Topic)
		}
		if fault != nil {
			return i, bytes, fault
		}
		bytes += int64(hub.RequestOverhead + len(m.Body))
	}
	return len(messages), bytes, nil
}
