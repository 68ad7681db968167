package hub

import (
	"slices"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire"
)

// batch is consecutive sends of one session, for the log or for one queue.
type batch struct {
	hub      *Hub
	session  *Session
	number   uint64 // among the session's
	bytes    int64
	jobs     bool
	messages []backend.Message
	replies  []wire.Reply
	done     backend.Done // answer, bound once so that Commit allocates nothing
}

func newBatch(h *Hub) *batch {
	b := &batch{hub: h}
	b.done = b.answer
	return b
}

func (b *batch) takes(req *wire.Request) bool {
	const mostMessages = 2048 // bounds how long one append holds the log
	if len(b.messages) == mostMessages || b.jobs != (req.Route == wire.Push) {
		return false
	}
	return !b.jobs || b.messages[0].Topic == req.Topic
}

// add returns a zero message to fill in. Appending one would take longer, as what lies
// beyond the slices' ends is zero already.
func (b *batch) add(req *wire.Request, size int) *backend.Message {
	n := len(b.messages)
	b.messages, b.replies = slices.Grow(b.messages, 1)[:n+1], slices.Grow(b.replies, 1)[:n+1]
	b.replies[n] = req.Reply
	b.bytes += int64(messageOverhead + len(req.Path) + size)
	return &b.messages[n]
}

func (b *batch) answer(accepted int, err error) {
	b.hub.counters.in.addAll(b.messages[:accepted])
	for i := range b.replies {
		if reply := &b.replies[i]; i >= accepted && b.messages[i].ID == (backend.ID{}) {
			b.raiseFence(i, err)
			b.session.door.Notify(wire.Failure(*reply, refusal(err)))
		} else if reply.Ref.Given {
			b.session.door.Notify(wire.Notice{Kind: wire.Sent, Reply: *reply, ID: b.messages[i].ID.String()})
		}
	}
	b.session.land(b.bytes)
	b.recycle()
}

func (b *batch) recycle() {
	clear(b.messages)
	clear(b.replies)
	b.session, b.bytes, b.messages, b.replies = nil, 0, b.messages[:0], b.replies[:0]
	b.hub.batches.Put(b)
}
