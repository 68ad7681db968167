package topics

import (
	"cmp"
	"strings"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/window"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// subscription is a client's reader of one /sub or /bus path.
type subscription struct {
	reader
	path string // as first spelled

	// Guarded by feed.mu.
	waiting  *waiting // nil if no request waits for its OK
	answered bool     // the first request, which alone can ask for a backlog, has had its OK

	liveAfterLoss bool // a loss is followed by live messages, and not by what the window still holds
}

// waiting is requests whose OK is due when the reader has had the log up to a position.
type waiting struct {
	replies []wire.Reply
	until   backend.ID
	resume  *wire.Query // one whose position has yet to be looked up
}

// start is [hub.Source.Subscribe].
func (l *Log) start(s *hub.Session, req *wire.Request) (_ *subscription, then func()) {
	if req.Backlog == 0 && l.loading.Load() { // it must wait for the log's head
		req = new(*req)
		req.Backlog = wire.Last
	}
	sub := l.subscribe(s, req)
	if req.Backlog == 0 {
		return sub, nil
	}
	query := new(req.Query)
	if query.Backlog == wire.After {
		sub.waiting.resume = query
	}
	return sub, func() { sub.awaitBacklog(query) }
}

func (sub *subscription) awaitBacklog(query *wire.Query) {
	sub.feed.log.CatchUp(func(err error) {
		if err != nil {
			sub.session.Fail(sub, err)
		} else {
			sub.findBacklog(query)
		}
	}, idsIn(query)...)
}

// idsIn is for CatchUp. The client may know of messages that this node has not read yet, as when it comes from another node.
func idsIn(query *wire.Query) []backend.ID {
	if id, ours := backend.ParseID(cmp.Or(query.After, query.Before)); ours {
		return []backend.ID{id}
	}
	return nil
}

// subscribe returns a subscription that is live, or one that needs findBacklog if req asks for a backlog.
func (l *Log) subscribe(s *hub.Session, req *wire.Request) *subscription {
	sub := &subscription{path: strings.Clone(req.Path)}
	sub.reader = reader{owner: sub, session: s, feed: l.openFeed(req.Endpoint)}
	if req.Route == wire.Bus && !req.Echo {
		sub.without = s.Peer()
	}
	sub.feed.lockAtHead()
	defer sub.feed.unlockAtHead()
	if sub.history = l.history; req.Backlog != 0 {
		l.counts.replays.Add(1)
		sub.behind = new(behind)
		sub.postpone(req.Reply)
		return sub
	}
	sub.feed.join(&sub.reader)
	s.Door.Notify(wire.Notice{Kind: wire.OK, Reply: req.Reply, ID: l.head.String()})
	if l.window.Missing(l.head.Seq) {
		sub.fallBehind(l.head.Seq)
	}
	return sub
}

func (sub *subscription) findBacklog(query *wire.Query) {
	l := sub.feed.log
	after, standing := l.locateText(query.After)
	sub.seek(func(b *behind) {
		b.cursor, b.reset = l.backlog(sub.selection(), query, after, standing)
		sub.waiting.until, sub.waiting.resume = l.head, nil
	})
}

func (l *Log) locateText(text string) (backend.ID, backend.Standing) {
	if id, ours := backend.ParseID(text); ours {
		return id, l.Locate(id)
	}
	return backend.ID{}, backend.Foreign
}

// backlog returns where it starts, or reset if that is in another history. It needs Log.mu.
func (l *Log) backlog(s window.Selection, query *wire.Query, after backend.ID, standing backend.Standing) (_ window.Cursor, reset bool) {
	switch {
	case query.Backlog == wire.Last:
		return l.window.Last(s, query.Last, l.head.Seq), false
	case query.Backlog == wire.Latest:
		return l.window.Latest(s, l.head.Seq), false
	case query.Backlog == wire.Since:
		return l.window.Since(s, query.Since, l.head.Seq), query.Since < l.began.UnixMilli()
	case standing == backend.Known:
		return window.After(s, after.Seq), false
	case standing == backend.Forgotten:
		cursor := l.window.Oldest(s)
		cursor.Missed()
		return cursor, false
	}
	return window.Cursor{}, true
}

func (sub *subscription) Path() string { return sub.path }

// Repeat waits until the client has been sent all that is in the log now.
func (sub *subscription) Repeat(req *wire.Request) error {
	sub.feed.lockAtHead()
	defer sub.feed.unlockAtHead()
	if sub.atHead() {
		sub.session.Door.Notify(wire.Notice{Kind: wire.OK, Reply: req.Reply, ID: sub.feed.log.head.String()})
	} else {
		sub.postpone(req.Reply)
	}
	return nil
}

func (sub *subscription) End() []wire.Reply {
	if sub.end(); sub.waiting == nil {
		return nil
	}
	return sub.waiting.replies
}

// Partial says what the OK of a backlog that is still being sent would say now.
func Partial(s *hub.Session, endpoint wire.Endpoint) bool {
	sub, ok := s.Subscription(endpoint).(*subscription)
	if !ok {
		return false
	}
	sub.feed.mu.Lock()
	defer sub.feed.mu.Unlock()
	return sub.partial()
}

// Everything below needs feed.mu.

func (sub *subscription) partial() bool {
	return sub.behind != nil && !sub.answered && sub.behind.cursor.Partial()
}

func (sub *subscription) postpone(reply wire.Reply) {
	if sub.waiting == nil {
		sub.waiting = &waiting{until: sub.feed.log.head}
	}
	sub.waiting.replies = append(sub.waiting.replies, sub.session.Postpone(reply))
}

func (sub *subscription) encoding() encoding { return encoding{sub.session.Format, sub.path} }

func (sub *subscription) goal() (backend.ID, bool) {
	if sub.waiting == nil {
		return backend.ID{}, false
	}
	return sub.waiting.until, true
}

func (sub *subscription) reachGoal() {
	for _, reply := range sub.waiting.replies {
		sub.session.AnswerPostponed(wire.Notice{Kind: wire.OK, Reply: reply, ID: sub.waiting.until.String(), Partial: sub.partial()})
		sub.answered = true
	}
	sub.waiting = nil
}

func (sub *subscription) reportLoss() {
	l, b, reason := sub.feed.log, sub.behind, wire.Expired
	switch {
	case b.reset || sub.history != l.history:
		reason = wire.Reset
		l.counts.resets.Add(1)
		b.cursor, b.reset, sub.history = l.window.Restart(sub.selection(), &b.cursor), false, l.history
	case l.window.Lost(&b.cursor):
		l.counts.expired.Add(1)
	default:
		return
	}
	if sub.liveAfterLoss {
		b.cursor = l.window.Resume(sub.selection(), l.head.Seq)
	}
	if sub.waiting != nil && (reason == wire.Reset || sub.liveAfterLoss) { // its position is void, or has been passed
		sub.waiting.until = l.head
	}
	sub.session.Door.Notify(wire.Notice{Kind: wire.Lost, Reply: wire.Reply{Path: sub.path}, Reason: reason})
}
