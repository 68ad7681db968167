package link

import (
	"sync/atomic"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/pattern/topics"
	"github.com/hermod-broker/hermod/internal/wire/linkwire"
)

// logChannel sends an edge one whole log, and appends what the edge's clients send to it.
// It is a [topics.Replica].
type logChannel struct {
	channel
	log          *topics.Log
	replication  *topics.Replication // nil before Follow
	waitingBytes atomic.Int64        // of the answers that wait for the log before them
}

func (ch *logChannel) handle(frame linkwire.Frame) (err error) {
	if follow, ok := frame.(*linkwire.Follow); ok && ch.replication == nil {
		ch.replication, err = ch.log.Replicate(ch.conn.session, ch, follow.After)
		return err
	}
	if ch.replication != nil {
		switch f := frame.(type) {
		case *linkwire.Send:
			return ch.send(f, ch.log.Store, ch.answer)
		case *linkwire.Locate:
			ch.locate(f)
			return nil
		}
	}
	return linkwire.Unexpected(frame)
}

func (ch *logChannel) tellPosition() {
	if ch.replication != nil {
		ch.replication.TellPosition()
	}
}

func (ch *logChannel) locate(f *linkwire.Locate) {
	s, bytes := ch.conn.session, int64(hub.RequestOverhead+16*len(f.IDs))
	s.AddInFlight(bytes)
	ch.log.CatchUp(func(err error) {
		defer s.RemoveInFlight(bytes)
		if err != nil {
			ch.Fail(err)
			return
		}
		located := &linkwire.Located{Ref: f.Ref, Standings: make([]backend.Standing, len(f.IDs))}
		for i, id := range f.IDs {
			located.Standings[i] = ch.log.Locate(id)
		}
		if len(f.IDs) > 0 { // one may be of a named log that the edge has yet to hear of
			ch.conn.writeStatus()
		}
		ch.answer(located)
	}, f.IDs...)
	s.Throttle()
}

// answer writes f behind all that is in the log now. If it came sooner, the edge would confirm
// a send or a subscription before its own subscribers had the messages up to it.
func (ch *logChannel) answer(f linkwire.Frame) {
	const mostBytes = 256 << 20 // more than an edge leaves unanswered
	frame := ch.encode(make([]byte, 0, 64), f)
	cost := int64(64 + cap(frame))
	if ch.waitingBytes.Add(cost) > mostBytes {
		ch.conn.Drop()
	}
	ch.replication.AtHead(func() {
		ch.waitingBytes.Add(-cost)
		ch.conn.Outbox().Answer(frame)
	})
}

func (ch *logChannel) Format() topics.BatchFormat { return format{ch.number} }

func (ch *logChannel) Begin(origin backend.ID, began time.Time, nothingBefore bool) {
	ch.write(&linkwire.Begin{Origin: origin, Began: began.UnixMilli(), NothingBefore: nothingBefore})
}

func (ch *logChannel) Miss(gap backend.Gap) { ch.write(&linkwire.Miss{Gap: gap}) }

func (ch *logChannel) Advance(head backend.ID) { ch.write(&linkwire.Advance{Head: head}) }

func (ch *logChannel) CaughtUp() { ch.write(new(linkwire.CaughtUp)) }
