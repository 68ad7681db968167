package hub

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hermod-broker/hermod/internal/util/shrinkmap"
	"github.com/hermod-broker/hermod/internal/wire"
)

// sessions is all that a hub has admitted.
type sessions struct {
	start    time.Time
	closing  atomic.Bool   // changes under mu
	gone     chan struct{} // closed when the hub is closing and the last one has gone
	shedding atomic.Bool

	mu     sync.Mutex
	set    shrinkmap.Map[*Session, *Session]
	newest time.Duration // of their since
}

// Uptime is the clock by which sessions and destinations are compared.
func (h *Hub) Uptime() time.Duration { return time.Since(h.sessions.start) }

func (h *Hub) addSession(s *Session) error {
	const spareForRelays = 32
	all := &h.sessions
	all.mu.Lock()
	defer all.mu.Unlock()
	switch excess := all.set.Len() - h.limits.MaxClients; {
	case all.closing.Load():
		return ErrShuttingDown
	case excess >= 0 && !s.relay, excess >= spareForRelays:
		return wire.Errorf(wire.Unavailable, "the broker has reached its limit of %d connections", h.limits.MaxClients)
	}
	all.newest = max(h.Uptime(), all.newest+1)
	s.since, s.drained = all.newest, all.newest
	all.set.Set(s, s)
	h.counters.connections.add(s.kind, 1)
	h.counters.admitted.add(s.kind, 1)
	return nil
}

func (h *Hub) release(s *Session) {
	all := &h.sessions
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.set.Get(s) == nil {
		return
	}
	h.counters.connections.add(s.kind, -1)
	if all.set.Delete(s); all.closing.Load() && all.set.Len() == 0 {
		close(all.gone)
	}
}

func (all *sessions) list() []*Session {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Collect(all.set.Values())
}
