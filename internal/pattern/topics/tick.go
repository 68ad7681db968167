package topics

import (
	"cmp"
	"slices"

	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Tick implements [hub.Ticker]. The tick has a log's head as its id only if that is a position of every
// subscription: not if one is behind, or they read several logs. In that case each is told its own.
func (ls *Logs) Tick(s *hub.Session, subscriptions []hub.Subscription) {
	byLog := make(map[*Log][]*subscription)
	for _, each := range subscriptions {
		if sub, ok := each.(*subscription); ok {
			byLog[sub.feed.log] = append(byLog[sub.feed.log], sub)
		}
	}
	if len(byLog) == 0 {
		byLog[ls.Default] = nil
	}
	for l, subs := range byLog {
		l.holdStill(subs, func(head string, current []*subscription) {
			switch {
			case len(byLog) > 1:
				tellPositions(s, current, head)
			case len(current) == len(subs):
				s.Door.Notify(wire.Notice{Kind: wire.Tick, ID: head})
			default:
				s.Door.Notify(wire.Notice{Kind: wire.Tick})
			}
		})
	}
	if len(byLog) > 1 {
		s.Door.Notify(wire.Notice{Kind: wire.Tick})
	}
}

// tellPositions leaves a reader alone that has not taken what it was sent before.
func tellPositions(s *hub.Session, subs []*subscription, head string) {
	if s.Outbox.Clogged() {
		return
	}
	for _, sub := range subs {
		s.Door.Notify(wire.Notice{Kind: wire.At, Reply: wire.Reply{Path: sub.path}, ID: head})
	}
}

// holdStill calls tell with the subscriptions that have had the whole log. All their feeds are locked
// meanwhile, so no delivery can get ahead of a notice or fall behind it.
func (l *Log) holdStill(subs []*subscription, tell func(head string, current []*subscription)) {
	feeds := make([]*feed, len(subs))
	for i, sub := range subs {
		feeds[i] = sub.feed
	}
	slices.SortFunc(feeds, lockOrder)
	for _, f := range feeds {
		f.mu.Lock()
		defer f.mu.Unlock()
	}
	l.lockDrained(feeds...)
	head, history := l.head, l.history
	l.mu.Unlock()
	tell(head.String(), slices.DeleteFunc(slices.Clone(subs), func(sub *subscription) bool { return sub.behind != nil || sub.history != history }))
}

func lockOrder(a, b *feed) int {
	switch {
	case a.bus == b.bus:
		return cmp.Compare(a.topic, b.topic)
	case a.bus:
		return 1
	}
	return -1
}
