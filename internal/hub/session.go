package hub

import (
	"container/list"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hermod-broker/hermod/internal/access"
	"github.com/hermod-broker/hermod/internal/data/outbox"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Session is one connection in the hub.
//
// Its requests (Subscribe, Stop, Send, Commit, Act and Renew) must not overlap. They
// return an error that is known at once; all else is told through [Door.Notify].
type Session struct {
	// These never change.
	Door   Door
	Outbox *outbox.Outbox
	Format Format
	Pass   *access.Pass

	hub           *Hub
	kind, address string
	since         time.Duration // after the hub's start; no other session has the same
	attached      atomic.Pointer[[]Attachment]

	sender   Sender
	batch    *batch        // the sends since the last Commit
	batches  uint64        // counts them
	drained  time.Duration // an uptime at which it had nothing in flight
	fences   atomic.Pointer[fences]
	inFlight inFlight
	patient  *patientSends // nil unless the client is patient

	mu              sync.Mutex
	subscriptions   subscriptionSet
	postponed       int32 // requests for subscriptions that have not been answered
	left            bool
	leaving         bool // to be shut down once it has caught up
	sentAway        bool // the broker has ended the connection, for a cause of its own
	resident, relay bool // these never change

	refillersMu sync.Mutex
	refillers   list.List // those that wait for room in the outbox, in turn
}

// Connect admits a client. The door must call [Session.Close] when it is gone.
func (h *Hub) Connect(c Client) (*Session, error) {
	s := &Session{
		Door: c.Door, Outbox: c.Outbox, Format: c.Format,
		hub: h, kind: c.Kind, address: c.Address,
		sender: connectionSender(c.Who.User(), c.Name), resident: c.Resident, relay: c.Relay,
	}
	if !c.Resident && !c.Relay {
		s.Pass = h.guard.NewPass()
	}
	if c.Patient {
		s.patient = &patientSends{hub: h, door: c.Door}
	}
	c.Outbox.SetSource((*outboxSource)(s))
	if err := s.Pass.Open(c.Who, (*bearer)(s)); err != nil {
		return nil, err
	}
	if err := h.addSession(s); err != nil {
		s.Pass.Close()
		return nil, err
	}
	return s, nil
}

// Resident is as in [Client].
func (s *Session) Resident() bool { return s.resident }

// Peer is the [Sender.Peer] of the session's sends. Only requests may call it.
func (s *Session) Peer() uint64 { return s.sender.Peer() }

// Sender returns the user, and the client's name for itself. Either may be empty. Only requests may call it.
func (s *Session) Sender() (user, name string) { return s.sender.user, s.sender.name }

// Since is when the client connected.
func (s *Session) Since() time.Time { return s.hub.sessions.start.Add(s.since) }

// Act passes a request that has a verb to its pattern.
func (s *Session) Act(req *wire.Request, done func(error)) error {
	if err := s.check(req.ForGrant()); err != nil {
		return err
	}
	pattern, err := s.hub.pattern(req.Route)
	if err != nil {
		return err
	}
	if s.batch != nil {
		s.Commit() // or the act would overtake the sends before it
	}
	if req.Verb == wire.Cancel {
		s.cancel(pattern.(Canceller), req, done)
		return nil
	}
	return pattern.(Actor).Act(s, req, done)
}

// Tick writes the heartbeat.
func (s *Session) Tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hub.ticker.Tick(s, slices.Collect(s.subscriptions.All()))
}

// Withdraw ends all subscriptions, and refuses new ones. It is for a client that has left
// while a renewal holds up its last requests, which are still to be made.
func (s *Session) Withdraw() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.left = true
	for subscription := range s.subscriptions.All() {
		s.remove(subscription)
	}
}

// Leave follows the client's last request.
func (s *Session) Leave() {
	s.Pass.Close()
	s.Withdraw()
	s.mu.Lock()
	blameless := s.sentAway || s.hub.Closing()
	s.mu.Unlock()
	for _, a := range s.attachments() {
		a.Leave(blameless)
	}
}

// Close leaves, gives up the sends that still wait for room, and frees the client's place.
func (s *Session) Close() {
	s.Leave()
	for _, a := range s.attachments() {
		a.Close()
	}
	if s.patient != nil {
		s.patient.abandon()
	}
	s.hub.release(s)
}
