package topics

import (
	"slices"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/window"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Follower returns the log as its back end sees it.
func (l *Log) Follower() backend.Follower { return follower{l} }

type follower struct{ *Log }

// Begin empties the window, and sends every reader back to it, where it learns of the reset.
func (l follower) Begin(origin backend.ID, began time.Time) {
	l.showGap()
	l.mu.Lock()
	l.window = l.newWindow()
	l.origin, l.head, l.began = origin, origin, began
	l.history++
	history := l.history
	l.mu.Unlock()
	l.eachAtHead(func(r *reader) {
		if r.history != history {
			r.fallBehind(0)
		}
	})
}

// NothingBefore is true only of a node's first history. A later one has replaced messages.
func (l follower) NothingBefore() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.history == 1 {
		l.window.NothingBefore()
	}
}

// Miss sends every reader to the window, where it learns of the loss.
func (l follower) Miss(gap backend.Gap) {
	l.mu.Lock()
	head := l.head
	news := l.window.Miss(gap) && gap.Seq > head.Seq
	// While an edge loads its upstream's window, that window may drop messages. Those are nearly
	// always older than all that has come of their topic, so they leave no hole in it. Marking the
	// gap then would only keep last=N from returning the history of quiet topics.
	if news && !l.loading.Load() {
		l.window.MarkGap(head.Seq)
	}
	l.mu.Unlock()
	if news {
		l.showGap()
		l.eachAtHead(func(r *reader) { r.fallBehind(head.Seq) })
	}
}

// eachAtHead visits the readers that are in audiences, with their feed.mu held.
func (l *Log) eachAtHead(visit func(*reader)) {
	l.mu.Lock()
	feeds := slices.AppendSeq(slices.Collect(l.subs.Values()), l.buses.Values())
	l.mu.Unlock()
	for _, f := range feeds {
		f.mu.Lock()
		f.drain()
		for _, r := range f.readers() {
			visit(r)
		}
		f.mu.Unlock()
	}
}

// Record stores the messages and queues them on their feeds, both in log order.
func (l follower) Record(messages []backend.Message, age time.Duration) (deliver func()) {
	for i := range messages {
		switch m := &messages[i]; {
		case m.Topic == backend.MovedTopic:
			l.mu.Lock()
			deliver = l.record(messages[:i], age)
			l.mu.Unlock()
			deliver()
			l.cut(messages[i:i+1], age)
			return l.Record(messages[i+1:], age)
		case m.Topic == notesTopic && l.config.Notes != nil:
			l.config.Notes.Note(m, age)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.record(messages, age)
}

// record needs Log.mu.
func (l *Log) record(messages []backend.Message, age time.Duration) (deliver func()) {
	d := l.deliveries.Get().(*delivery)
	if len(messages) == 0 {
		return d.deliver
	}
	l.window.Append(messages, age)
	l.head = messages[len(messages)-1].ID
	l.records++
	l.expireLater(age)

	if l.config.Replicated {
		if f := l.subs.Get(window.WholeLog); f != nil {
			d.queue(f, messages)
		}
	}
	for len(messages) > 0 {
		first, n := &messages[0], window.SameTopic(messages)
		if l.tails.Len() > 0 {
			l.showTails(messages[:n])
		}
		for topic, more := first.Topic, true; more; topic, more = wire.Parent(topic) {
			if f := l.feeds(first.Bus).Get(topic); f != nil {
				d.queue(f, messages[:n])
			}
			if first.Bus {
				break
			}
		}
		messages = messages[n:]
	}
	return d.deliver
}

func (l follower) Advance(head backend.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.head = head
}

func (l follower) Pace(work func()) {
	l.hub.Outboxes().Cork()
	defer l.hub.Outboxes().Uncork()
	work()
}

func (l follower) Reach(err error) {
	switch l.loading.Store(false); {
	case l.Name() == "" && err == nil:
		l.hub.EndOutage()
	case l.Name() == "":
		l.hub.BeginOutage(err)
	case err == nil:
		l.outage.Store(nil)
	default:
		l.outage.Store(wire.AsError(err))
		l.hub.SendAway(func(each hub.Subscription) bool {
			r, ok := each.(interface{ log() *Log })
			return ok && r.log() == l.Log
		})
	}
}

// delivery is the feeds on which one call of Record queued messages.
type delivery struct {
	log     *Log
	feeds   []*feed
	deliver func() // run, bound once so that Record allocates nothing
}

func newDelivery(l *Log) *delivery {
	d := &delivery{log: l}
	d.deliver = d.run
	return d
}

// queue needs Log.mu.
func (d *delivery) queue(f *feed, messages []backend.Message) {
	if f.lastRecord != d.log.records {
		f.lastRecord = d.log.records
		d.feeds = append(d.feeds, f)
	}
	if f.pending == nil {
		f.pending = d.log.lists.Get().(*messageList)
	}
	for i := range messages {
		*f.pending = append(*f.pending, &messages[i])
	}
}

// run returns when the messages are in the outboxes, whoever put them there.
func (d *delivery) run() {
	for _, f := range d.feeds {
		f.mu.Lock()
		f.drain()
		f.mu.Unlock()
	}
	clear(d.feeds)
	d.feeds = d.feeds[:0]
	d.log.deliveries.Put(d)
}
