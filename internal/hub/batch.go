package hub

import (
	"slices"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire"
)

// mostInBatch bounds how long one session can hold a store's lock.
const mostInBatch = 2048

// batch is sends of one session that follow each other and have one destination.
type batch struct {
	session  *Session
	number   uint64 // among the session's
	to       Destination
	endpoint wire.Endpoint // of the last send, so that the next one need not look up its sink
	sink     Sink
	bytes    int64
	messages []backend.Message
	replies  []wire.Reply
	asked    []func(backend.ID) // one for each message, if their route asks
	done     backend.Done       // answer, bound once so that Commit allocates nothing
}

func newBatch() *batch {
	b := new(batch)
	b.done = b.answer
	return b
}

// chooseBatch makes s.batch one that can take a send on the endpoint.
func (s *Session) chooseBatch(endpoint wire.Endpoint) error {
	pattern, err := s.hub.pattern(endpoint.Route)
	if err != nil {
		return err
	}
	sink := pattern.(Sink)
	to := sink.Destination(endpoint)
	if b := s.batch; b != nil && (b.to != to || len(b.messages) == mostInBatch) {
		s.Commit()
	}
	if s.batch == nil {
		s.batch = s.hub.batches.Get().(*batch)
		s.batches++
		s.batch.session, s.batch.number, s.batch.to = s, s.batches, to
	}
	s.batch.endpoint, s.batch.sink = endpoint, sink
	return nil
}

// add returns a zero message to fill in. What lies beyond the slices' ends is zero already,
// so extending them is quicker than appending.
func (b *batch) add(req *wire.Request, size int) *backend.Message {
	n := len(b.messages)
	b.messages, b.replies = slices.Grow(b.messages, 1)[:n+1], slices.Grow(b.replies, 1)[:n+1]
	b.replies[n] = req.Reply
	b.bytes += int64(RequestOverhead + len(req.Path) + size)
	return &b.messages[n]
}

func (b *batch) answer(accepted int, err error) {
	s := b.session
	s.hub.countAccepted(b.messages, accepted)
	for i := range b.replies {
		reply := &b.replies[i]
		if !isAccepted(b.messages, accepted, i) {
			refusal := refusalOf(i, err)
			b.raiseFence(i, refusal)
			s.Door.Notify(wire.Failure(*reply, refusal))
			continue
		}
		if reply.Ref.Given {
			s.Door.Notify(wire.Notice{Kind: wire.Sent, Reply: *reply, ID: b.messages[i].ID.String()})
		}
		if len(b.asked) > 0 {
			b.asked[i](b.messages[i].ID)
		}
	}
	s.RemoveInFlight(b.bytes)
	b.recycle()
}

func (b *batch) recycle() {
	pool := &b.session.hub.batches
	clear(b.messages)
	clear(b.replies)
	b.asked = nil
	b.session, b.bytes, b.messages, b.replies = nil, 0, b.messages[:0], b.replies[:0]
	pool.Put(b)
}
