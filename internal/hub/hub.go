// Package hub keeps a broker's sessions, gathers their sends into batches, and holds them to
// their grants and limits. Every door hands it the same few requests, and it passes each on to
// the [Pattern] that is mounted on the request's route. It knows no pattern and no door by name.
//
// Locks are taken in this order, and none is held during a write to the network:
//
//	Session.mu or Hub.adopting → the back end's → a pattern's → any other of the hub's → the door's
package hub

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hermod-broker/hermod/internal/access"
	"github.com/hermod-broker/hermod/internal/data/outbox"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Limits have no defaults, and the meanings that they have in hermod.Options.
type Limits struct {
	MaxMessage       int
	MaxPost          int
	MaxSubscriptions int
	MaxPending       int
	MaxPendingTotal  int64
	MaxClients       int
}

// Backend is all that the hub itself asks of a back end.
type Backend interface {
	Ready() error
	MaxMessage() int
}

// Hub is safe for concurrent use.
type Hub struct {
	limits   Limits
	guard    *access.Guard
	backend  Backend
	logger   *slog.Logger
	mounts   []mount
	ticker   Ticker
	outboxes *outbox.Group
	storable atomic.Int64          // the largest body that the back end takes
	adopting sync.Mutex            // held to change that
	outage   atomic.Pointer[error] // why subscribers cannot be served, if so
	inFlight atomic.Int64          // the sum of all sessions'
	sessions sessions
	counters counters
	batches  sync.Pool
}

// New returns a hub that refuses subscribers until [Hub.EndOutage] is called.
func New(limits Limits, guard *access.Guard, backend Backend, logger *slog.Logger) *Hub {
	h := &Hub{limits: limits, guard: guard, backend: backend, logger: logger}
	h.outboxes = outbox.NewGroup(limits.MaxPending, limits.MaxPendingTotal, h.outboxesOverflow)
	h.sessions.start, h.sessions.gone = time.Now(), make(chan struct{})
	h.batches.New = func() any { return newBatch() }
	h.outage.Store(new(wire.Errorf(wire.Unavailable, "the broker has not reached its log yet")))
	h.storable.Store(int64(h.largestWanted()))
	return h
}

// Outboxes is the group to which every session's outbox must belong.
func (h *Hub) Outboxes() *outbox.Group { return h.outboxes }

// MaxMessage is the largest body that a session may send.
func (h *Hub) MaxMessage() int { return min(h.limits.MaxMessage, int(h.storable.Load())) }

// MaxPost is the largest body that [Hub.Send] takes.
func (h *Hub) MaxPost() int { return min(h.limits.MaxPost, int(h.storable.Load())) }

// MaxBody is the largest body that can come in either way.
func (h *Hub) MaxBody() int { return max(h.MaxMessage(), h.MaxPost()) }

// MaxSubscriptions is how many subscriptions a session may have.
func (h *Hub) MaxSubscriptions() int { return h.limits.MaxSubscriptions }

func (h *Hub) largestWanted() int { return max(h.limits.MaxMessage, h.limits.MaxPost) }

// AdoptLimit caps the limits on bodies at what the back end can store now.
func (h *Hub) AdoptLimit() {
	h.adopting.Lock()
	defer h.adopting.Unlock()
	wanted, limit := h.largestWanted(), h.backend.MaxMessage()
	if h.storable.Swap(int64(limit)) != int64(limit) && limit < wanted {
		h.logger.Warn("the back end cannot store messages as large as was asked for", "asked", wanted, "limit", limit)
	}
}

// Ready returns nil if the hub can serve clients, or else the cause.
func (h *Hub) Ready() error {
	if h.Closing() {
		return ErrShuttingDown
	}
	if err := h.backend.Ready(); err != nil {
		return err
	}
	return h.Outage()
}

// Outage is why subscribers cannot be served, if so.
func (h *Hub) Outage() error {
	if cause := h.outage.Load(); cause != nil {
		return *cause
	}
	return nil
}

// BeginOutage refuses new subscriptions, and closes the connections that have any. If those
// stayed, their clients could not tell an outage from a time without messages.
func (h *Hub) BeginOutage(cause error) {
	h.outage.Store(new(error(wire.AsError(cause))))
	h.SendAway(func(Subscription) bool { return true })
}

// EndOutage lets clients subscribe.
func (h *Hub) EndOutage() {
	h.AdoptLimit()
	h.outage.Store(nil)
}
