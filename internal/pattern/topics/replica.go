package topics

import (
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/window"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Replica is another broker that reads the whole log through a session's outbox. Its messages
// are encoded in its Format, and the other methods say what those of [backend.Follower] do.
// They are called with locks held, so they must neither block nor call the log.
type Replica interface {
	Format() BatchFormat
	Begin(origin backend.ID, began time.Time, nothingBefore bool)
	Miss(backend.Gap)
	Advance(head backend.ID)
	// CaughtUp is called once, when it has had all that was in the log as it started.
	CaughtUp()
	// Fail says that it cannot start.
	Fail(error)
}

// Replication is the reader of a [Replica].
type Replication struct {
	reader
	to      Replica
	route   wire.Route // in no table; its address tells this from a session's replications of other logs
	actions []action   // in the order of their positions; guarded by feed.mu
}

// action is something to do once the replica has had the log up to a position.
type action struct {
	position backend.ID
	do       func()
}

// Replicate sends the log from behind a position on. If it does not have that position, as
// with the zero one, it starts with a Begin. Config.Replicated must be set.
func (l *Log) Replicate(s *hub.Session, to Replica, after backend.ID) (*Replication, error) {
	r := &Replication{to: to}
	req := &wire.Request{Endpoint: r.Endpoint()}
	return r, s.SubscribeTo(hub.SourceFunc(func(*hub.Session, *wire.Request) (hub.Subscription, func(), error) {
		if outage := l.outage.Load(); outage != nil {
			return nil, nil, outage
		}
		r.reader = reader{owner: r, session: s, feed: l.openFeed(req.Endpoint), behind: new(behind)}
		l.mu.Lock()
		defer l.mu.Unlock()
		r.history = l.history
		return r, func() {
			l.CatchUp(func(err error) {
				if err != nil {
					to.Fail(err)
				} else {
					r.start(after, l.Locate(after))
				}
			}, after)
		}, nil
	}), req)
}

func (r *Replication) start(after backend.ID, standing backend.Standing) {
	l := r.feed.log
	r.seek(func(b *behind) {
		b.cursor = window.After(r.selection(), after.Seq)
		switch {
		case after == backend.ID{}, standing == backend.Foreign:
			b.reset = true
		case standing == backend.Forgotten:
			r.to.Miss(backend.Gap{Seq: max(after.Seq+1, l.origin.Seq), Time: l.began.UnixMilli() - 1})
		}
		r.actions = append(r.actions, action{l.head, r.to.CaughtUp})
	})
}

// AtHead calls do behind all that is in the log now, and ahead of all that is not, unless the
// replication ends first. The caller must bound how many wait. It is called as a Replica's methods are.
func (r *Replication) AtHead(do func()) {
	r.feed.lockAtHead()
	defer r.feed.unlockAtHead()
	if r.advance() {
		do()
	} else if r.behind != nil {
		r.actions = append(r.actions, action{r.feed.log.head, do})
	}
}

// TellPosition keeps the position of a replica of a quiet log from growing too old to be checked.
func (r *Replication) TellPosition() {
	r.feed.lockAtHead()
	defer r.feed.unlockAtHead()
	r.advance()
}

// advance tells a replica that has had the whole log where that ends, and reports whether it has.
func (r *Replication) advance() bool {
	if !r.atHead() {
		return false
	}
	r.to.Advance(r.feed.log.head)
	return true
}

// Endpoint implements [hub.Subscription].
func (r *Replication) Endpoint() wire.Endpoint {
	return wire.Endpoint{Route: &r.route, Topic: window.WholeLog}
}

// Path implements [hub.Subscription].
func (*Replication) Path() string { return "" }

// Repeat implements [hub.Subscription]. No request can name a replication.
func (*Replication) Repeat(*wire.Request) error { return nil }

// End implements [hub.Subscription].
func (r *Replication) End() []wire.Reply {
	r.end()
	return nil
}

func (r *Replication) encoding() encoding { return encoding{format: r.to.Format()} }

func (r *Replication) goal() (backend.ID, bool) {
	if len(r.actions) == 0 {
		return backend.ID{}, false
	}
	return r.actions[0].position, true
}

func (r *Replication) reachGoal() {
	r.to.Advance(r.actions[0].position)
	r.actions[0].do()
	r.actions[0] = action{}
	if r.actions = r.actions[1:]; len(r.actions) == 0 {
		r.actions = nil
	}
}

func (r *Replication) reportLoss() {
	l, b := r.feed.log, r.behind
	if b.reset || r.history != l.history {
		b.cursor, b.reset, r.history = window.After(r.selection(), l.origin.Seq), false, l.history
		for i := range r.actions {
			r.actions[i].position = l.head
		}
		r.to.Begin(l.origin, l.began, l.window.FromStart())
	}
	if l.window.Lost(&b.cursor) {
		r.to.Miss(l.window.Departed(r.selection()))
	}
}
