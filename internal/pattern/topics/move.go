package topics

import (
	"cmp"
	"slices"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/window"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// A segment that changes logs takes no message along. Its readers start anew in the other log, and are told of a loss.

// Router returns the logs as their back end sees them.
func (ls *Logs) Router() backend.Router { return router{ls} }

type router struct{ *Logs }

var errRetired = wire.Errorf(wire.Unavailable, "the broker no longer has that log")

func (r router) Split(name string, log backend.Log) backend.Follower {
	config := r.Default.config
	if i := slices.IndexFunc(r.windows, func(w backend.Retention) bool { return w.Name == name }); i >= 0 {
		config.Retention = r.windows[i]
	}
	config.Name, config.Backend, config.Logger, config.Notes = name, log, config.Logger.With("log", name), nil
	l := newLog(r.Default.hub, config, &r.counts)
	r.move(name, l)
	return l.Follower()
}

func (r router) Merge(name string) { r.move(name, r.Default) }

func (r router) move(name string, to *Log) {
	from := r.Of(name)
	if from == to {
		return
	}
	before, now := r.routes.Load(), to.hub.Uptime()
	named := slices.DeleteFunc(slices.Clone(before.named), func(l *Log) bool { return l == from })
	if to != r.Default {
		named = append(named, to)
		slices.SortFunc(named, func(a, b *Log) int { return cmp.Compare(a.Name(), b.Name()) })
	}
	moved := map[string]time.Duration{name: now}
	for other, at := range before.moved {
		if other != name && now-at < time.Hour { // which no send is in flight for
			moved[other] = at
		}
	}
	r.routes.Store(&routes{named, moved})
	if from != r.Default {
		from.outage.Store(wire.AsError(errRetired))
		defer from.release()
	}

	from.wakeTails()
	to.hub.Revise(func(each hub.Subscription) (hub.Subscription, func()) {
		switch sub := each.(type) {
		case *subscription:
			if sub.feed.log == from && wire.Segment(sub.feed.topic) == name {
				return sub.moveTo(to)
			}
		case *Replication:
			if sub.feed.log == from && from != r.Default {
				sub.to.Fail(errRetired)
			}
		}
		return nil, nil
	})
}

// release lets go of the window of a log that has no readers left, whoever still points to it.
func (l *Log) release() {
	l.close()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.window = window.New(0, 0)
	l.history++
}

// moveTo needs the session's lock.
func (sub *subscription) moveTo(l *Log) (*subscription, func()) {
	sub.end()
	next := &subscription{path: sub.path, waiting: sub.waiting, answered: sub.answered, liveAfterLoss: sub.liveAfterLoss}
	next.reader = reader{owner: next, session: sub.session, feed: l.openFeed(sub.Endpoint()), without: sub.without, behind: new(behind)}
	if next.waiting != nil && next.waiting.resume != nil { // it has had nothing yet, and its position may be of this very log
		query := next.waiting.resume
		return next, func() { next.awaitBacklog(query) }
	}
	return next, func() {
		l.CatchUp(func(err error) {
			if err != nil {
				next.session.SendAway(func(each hub.Subscription) bool { return each == next })
			} else {
				next.seek(func(b *behind) { b.reset = true })
			}
		})
	}
}

// cut takes a message on [backend.MovedTopic], with all before it fanned out. It is kept for the edges.
func (l *Log) cut(mark []backend.Message, age time.Duration) {
	m := &mark[0]
	segment := string(m.Body)
	l.mu.Lock()
	head := l.head
	l.window.Cut(segment, backend.Gap{Seq: m.ID.Seq, Time: m.Time})
	deliver := l.record(mark, age)
	l.mu.Unlock()
	deliver()
	l.eachAtHead(func(r *reader) {
		if wire.Segment(r.feed.topic) == segment {
			r.fallBehind(head.Seq)
		}
	})
}
