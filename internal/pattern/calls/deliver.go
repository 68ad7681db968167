package calls

import (
	"cmp"
	"math"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire"
)

// markOf is the Mark of the ids in a call's reply.
func markOf(job backend.ID) uint64 { return job.Mark + job.Seq }

// deliver sends what it can of the reply, and reports idle if it must then wait for news. It needs the session's lock.
func (r *reader) deliver(call *backend.Call) (idle, room bool) {
	r.mu.Lock()
	hasAll := call.End != 0 && call.Counted && (call.Parts == 0 || r.place >= wire.PlaceOf(call.Try, call.Parts))
	log := r.log
	r.mu.Unlock()
	if hasAll {
		return r.end(call, "")
	}

	if r.tail == nil {
		r.tail = r.calls.logs.Follow(wire.PartsTopic(r.endpoint.Topic, call.Job), r.takePart, func() { r.note(func() {}) })
	}
	switch live, room := r.tail.Read(); {
	case !live:
		return false, room
	case call.End == 0 || log == catchingUp:
		return true, true
	case log == unknown:
		r.catchUp()
		return true, true
	case call.Counted:
		return r.end(call, cmp.Or(r.tail.Doubt(call.Time), wire.Expired))
	}
	return r.end(call, r.tail.Doubt(call.Time))
}

// catchUp is for the parts that were stored before the end, and that this node has yet to read.
func (r *reader) catchUp() {
	r.mu.Lock()
	r.log = catchingUp
	r.mu.Unlock()
	r.calls.logs.Of(r.endpoint.Topic).CatchUp(func(err error) {
		if err == nil {
			r.note(func() { r.log = caughtUp })
		} else {
			time.AfterFunc(retryPause, func() { r.note(func() { r.log = unknown }) })
		}
	})
}

// takePart is the tail's. It drops a repeat, and a part of an earlier try.
func (r *reader) takePart(part *backend.Message) (room bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	place := wire.Place(part.Peer)
	if place <= r.place {
		return true
	}
	r.skipTo(place-1, wire.Expired)
	if room = r.offer(backend.Message{Time: part.Time, Body: part.Body, Binary: part.Binary}, place, wire.Attributes{Try: place.Try()}); !room {
		r.wake()
	}
	return room
}

// end sends the end. Unless doubt is empty, any parts that the client is not known to have are lost for that reason.
func (r *reader) end(call *backend.Call, doubt wire.LossReason) (idle, room bool) {
	r.mu.Lock()
	switch {
	case doubt == "":
	case call.Counted:
		r.skipTo(wire.PlaceOf(call.Try, call.Parts), doubt)
	default:
		r.skipTo(wire.PlaceOf(call.Try, math.MaxInt32), doubt)
	}
	last := backend.Message{Time: call.EndTime, Body: []byte(call.Body), Binary: call.Binary}
	room = r.offer(last, wire.EndPlace, wire.Attributes{Try: call.Try, End: wire.Ends[call.End]})
	if r.mu.Unlock(); room {
		r.session.Conclude(r, nil)
	}
	return room, room
}

// The rest needs r.mu.

// skipTo tells the client if it has not had all parts of a try up to a place.
func (r *reader) skipTo(place wire.Place, reason wire.LossReason) {
	if place > r.place && place.Parts() > 0 {
		r.place = place
		r.session.Door.Notify(wire.Notice{Kind: wire.Lost, Reply: wire.Reply{Path: r.path}, Reason: reason})
	}
}

func (r *reader) offer(m backend.Message, place wire.Place, a wire.Attributes) (room bool) {
	s, h := r.session, r.calls.hub
	m.ID, a.NewTry = backend.ID{Mark: markOf(r.call.Job), Seq: uint64(place)}, r.shown != 0 && a.Try > r.shown
	buffer := h.Outboxes().NewBuffer(s.Format.Size(r.path, &m))
	defer h.Outboxes().Recycle(buffer)
	buffer.Bytes = s.Format.Append(buffer.Bytes, r.path, &m, a)
	if room = s.Outbox.Offer(buffer); room {
		r.place, r.shown = place, a.Try
		h.CountDelivered(1, &m)
	}
	return room
}
