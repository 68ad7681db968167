package topics

import (
	"cmp"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/window"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// pageBytes is how much is read from the window at a time. Appends wait for up to two pages.
const pageBytes = 64 << 10

// reader is a position in the log. Either it is at the head, as a member of an audience,
// or it is behind and has a cursor. With neither, it has ended.
type reader struct {
	owner   owner
	session *hub.Session
	feed    *feed
	without uint64 // the bus peer whose messages it does not want

	// Guarded by feed.mu.
	audience *audience
	index    int32  // among its members
	history  uint32 // the one that its position is in
	behind   *behind
}

// owner is whom a reader reads for: a client's subscription, or a replica of the whole log.
// Its methods run under feed.mu, and all but the first also under Log.mu.
type owner interface {
	encoding() encoding
	// reportLoss tells it if what lies ahead of the cursor is incomplete, and moves the cursor past that.
	reportLoss()
	// goal is the next position at which it is due an answer, if there is one.
	goal() (backend.ID, bool)
	// reachGoal follows the last message up to that position.
	reachGoal()
}

// behind is the state of a reader that is not at the head.
type behind struct {
	cursor window.Cursor
	reset  bool      // the owner is yet to be told that its position is unknown
	turn   *hub.Turn // nil until the cursor is set
}

// Endpoint implements [hub.Subscription].
func (r *reader) Endpoint() wire.Endpoint {
	if r.feed.bus {
		return wire.Endpoint{Route: wire.Bus, Topic: r.feed.topic}
	}
	return wire.Endpoint{Route: wire.Sub, Topic: r.feed.topic}
}

func (r *reader) log() *Log { return r.feed.log }

func (r *reader) selection() window.Selection {
	return window.Selection{Topic: r.feed.topic, Bus: r.feed.bus, Without: r.without}
}

// seek has place set the cursor of a new reader, and lets it start. It does nothing if the reader has ended.
func (r *reader) seek(place func(*behind)) {
	l := r.feed.log
	r.feed.mu.Lock()
	defer r.feed.mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.behind != nil {
		r.history = cmp.Or(r.history, l.history) // it may have come before the log began
		place(r.behind)
		r.behind.turn = r.session.AwaitRoom(r)
	}
}

func (r *reader) end() {
	r.feed.mu.Lock()
	r.feed.leave(r)
	r.leaveLine()
	r.feed.mu.Unlock()
	r.feed.close()
}

// Behind implements [hub.Lagger].
func (r *reader) Behind() time.Duration {
	r.feed.lockAtHead()
	defer r.feed.unlockAtHead()
	if r.behind == nil || r.behind.turn == nil {
		return 0
	}
	l, cursor := r.feed.log, r.behind.cursor
	if next := l.window.Peek(&cursor, l.head.Seq, 1); len(next) > 0 {
		return hub.Age(next[0].Time)
	}
	return hub.Age(time.Now().UnixMilli())
}

// Refill implements [hub.Refiller]. It moves the reader along the window, and into its
// audience if it reaches the head.
func (r *reader) Refill() (room bool) {
	r.feed.lockAtHead()
	defer r.feed.unlockAtHead()
	l, cursor := r.feed.log, &r.behind.cursor
	pageSize := min(pageBytes, l.hub.Outboxes().BurstSize())
	r.owner.reportLoss()
	for pages := 0; pages < 2; {
		end, hasGoal := r.owner.goal()
		if !hasGoal {
			end = l.head
		}
		switch messages := l.window.Peek(cursor, end.Seq, pageSize); {
		case len(messages) > 0:
			if !r.offerPage(messages, pageSize) {
				return pages > 0
			}
			pages++
		case !cursor.Reached(end.Seq):
			return true
		case hasGoal:
			r.owner.reachGoal()
		default:
			r.leaveLine()
			r.feed.join(r)
			return true
		}
	}
	return true
}

// Everything below needs feed.mu.

// fallBehind takes a reader out of its audience. It has had every message up
// to the Seq position, and will read the rest from the window.
func (r *reader) fallBehind(position uint64) {
	r.feed.leave(r)
	r.behind = &behind{cursor: window.After(r.selection(), position)}
	r.behind.turn = r.session.AwaitRoom(r)
}

func (r *reader) leaveLine() {
	if r.behind != nil && r.behind.turn != nil {
		r.session.LeaveLine(r.behind.turn)
	}
	r.behind = nil
}

// atHead reports whether the reader has had the whole log. One whose history has just been
// replaced, and that [follower.Begin] has yet to visit, falls behind now. It needs [feed.lockAtHead].
func (r *reader) atHead() bool {
	if r.audience != nil && r.history != r.feed.log.history {
		r.fallBehind(0)
	}
	return r.audience != nil
}

// offerPage moves the cursor over a page's worth of the messages, if they fit the outbox. It needs Log.mu too.
func (r *reader) offerPage(messages []*backend.Message, pageSize int) bool {
	l, e := r.feed.log, r.owner.encoding()
	n, size := e.measure(messages, pageSize)
	if !r.session.Outbox.Fits(size) {
		return false
	}
	buffer := l.hub.Outboxes().NewBuffer(size)
	defer l.hub.Outboxes().Recycle(buffer)
	buffer.Bytes = l.encodePage(buffer.Bytes, e, messages[:n])
	if !r.session.Outbox.Offer(buffer) {
		return false
	}
	l.hub.CountDelivered(1, messages[:n]...)
	r.behind.cursor.Pass(messages[n-1])
	return true
}
