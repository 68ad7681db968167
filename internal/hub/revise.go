package hub

import (
	"slices"

	"github.com/hermod-broker/hermod/internal/wire"
)

// SendAway closes the connections that have a subscription which cannot be served. unserved runs under the session's lock.
func (h *Hub) SendAway(unserved func(Subscription) bool) {
	for _, s := range h.sessions.list() {
		s.SendAway(unserved)
	}
}

// SendAway is [Hub.SendAway] for one session.
func (s *Session) SendAway(unserved func(Subscription) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for subscription := range s.subscriptions.All() {
		if unserved(subscription) {
			s.sentAway = true
			s.Door.End(wire.CloseTryAgain, "this node cannot reach the log: try again, or another node")
			return
		}
	}
}

// Revise shows every subscription to revise, under its session's lock. That may end it and return a successor,
// which takes over its postponed requests. then is as in [Source], and is called only for a successor.
func (h *Hub) Revise(revise func(Subscription) (successor Subscription, then func())) {
	for _, s := range h.sessions.list() {
		var later []func()
		s.mu.Lock()
		for _, subscription := range slices.Collect(s.subscriptions.All()) {
			if successor, then := revise(subscription); successor != nil {
				s.subscriptions.Delete(subscription)
				s.subscriptions.Add(successor)
				later = append(later, then)
			}
		}
		s.mu.Unlock()
		for _, then := range later {
			then()
		}
	}
}
