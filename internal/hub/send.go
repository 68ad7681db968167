package hub

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/access"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Send adds a message to the session's batch; body must stay valid until Commit.
// On a route that also receives, it subscribes first, unless the request says not to.
func (s *Session) Send(req *wire.Request, body []byte, isBinary bool) error {
	if err := s.check(req); err != nil {
		return err
	}
	if err := s.hub.checkSend(len(body), s.hub.MaxMessage()); err != nil {
		if errors.Is(err, ErrShuttingDown) {
			s.Commit()
			s.shutDown()
		}
		return err
	}
	if req.Route.Receives && !req.NoJoin {
		if err := s.join(req); err != nil {
			return err
		}
	}
	if b := s.batch; b == nil || b.endpoint != req.Endpoint || len(b.messages) == mostInBatch {
		if err := s.chooseBatch(req.Endpoint); err != nil {
			return err
		}
	}
	s.sender.compose(s.batch.sink, s.batch.add(req, len(body)), req, body, isBinary)
	if b := s.batch; req.Route.Asks {
		b.asked = append(b.asked, b.sink.(Asker).Ask(s, req))
	}
	return nil
}

// join subscribes a sender. A client that has left is not subscribed, but its last sends are still made.
func (s *Session) join(send *wire.Request) error {
	s.mu.Lock()
	needless := s.left || s.subscriptions.Get(send.Endpoint) != nil
	s.mu.Unlock()
	if needless && send.Backlog == 0 {
		return nil
	}
	pattern, err := s.hub.pattern(send.Route)
	if err != nil {
		return err
	}
	s.Commit()
	req := *send
	req.Ref = wire.Ref{} // which is for the answer to the send
	return s.SubscribeTo(pattern, &req)
}

// Commit stores the sends so far as one batch. Each is answered with a Failed, or
// with a Sent if it has a ref.
func (s *Session) Commit() {
	for _, a := range s.attachments() {
		a.Commit()
	}
	b := s.batch
	if b == nil {
		return
	}
	switch s.batch = nil; {
	case s.patient != nil:
		s.patient.add(b.to.Store, b.messages)
		b.recycle()
	case b.to.Moved > s.drained && !s.drain(): // before the fence, which the last answer may raise
		s.AddInFlight(b.bytes)
		b.done(0, backend.ErrMoving)
	case !b.passFence():
		b.recycle()
	default:
		s.AddInFlight(b.bytes)
		stampAndStore(b.to.Store, b.messages, b.done)
		s.Throttle()
	}
}

// Caller is a client that makes a request without a session.
type Caller struct {
	Who access.Identity
	// Connection is as in [access.Guard.Count].
	Connection string
}

// Admit counts a caller's request, and returns nil if it may use its endpoint.
func (h *Hub) Admit(from Caller, req *wire.Request) error {
	if err := h.guard.Count(from.Who, from.Connection); err != nil {
		return err
	}
	return h.guard.Permit(from.Who, req.Endpoint, req.Tree)
}

// Send takes one message and waits for its id. It calls read for the body only if the
// caller may send.
func (h *Hub) Send(ctx context.Context, from Caller, req *wire.Request, read func() (body []byte, isBinary bool, err error)) (string, error) {
	if err := h.Admit(from, req); err != nil {
		return "", err
	}
	body, isBinary, err := read()
	if err == nil && h.guard.NeedsGrants() { // the token may have been revoked while the body came
		err = h.guard.Permit(from.Who, req.Endpoint, req.Tree)
	}
	if err != nil {
		return "", err
	}
	messages := make([]backend.Message, 1)
	to, err := h.Compose(&messages[0], from, req, body, isBinary)
	if err != nil {
		return "", err
	}
	refused := make(chan *wire.Error, 1) // and no plain error, or a time-out in the back end could be taken for the caller's own

	h.outboxes.Cork()
	h.Store(to, messages, func(refusal func(int) *wire.Error) { refused <- refusal(0) })
	h.outboxes.Uncork()
	select {
	case err := <-refused:
		if err != nil {
			return "", err
		}
		return messages[0].ID.String(), nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// Compose is the first half of a send by a caller that [Hub.Admit] has let in. It fills in the zero m.
func (h *Hub) Compose(m *backend.Message, from Caller, req *wire.Request, body []byte, isBinary bool) (Destination, error) {
	pattern, err := h.pattern(req.Route)
	if err := cmp.Or(err, h.checkSend(len(body), h.MaxPost())); err != nil {
		return Destination{}, err
	}
	sink, sender := pattern.(Sink), Sender{user: from.Who.User(), name: req.Client}
	sender.compose(sink, m, req, body, isBinary)
	return sink.Destination(req.Endpoint), nil
}

// Store is the second half. It calls done once, on any goroutine and perhaps with locks held.
// refusal is nil for a message that was accepted.
func (h *Hub) Store(to Destination, messages []backend.Message, done func(refusal func(i int) *wire.Error)) {
	stampAndStore(to.Store, messages, func(accepted int, err error) {
		h.countAccepted(messages, accepted)
		done(func(i int) *wire.Error {
			if isAccepted(messages, accepted, i) {
				return nil
			}
			return refusalOf(i, err)
		})
	})
}

// isAccepted also holds for a message that has an id though one before it was refused, as a store may judge each by itself.
func isAccepted(messages []backend.Message, accepted, i int) bool {
	return i < accepted || messages[i].ID != backend.ID{}
}

func (h *Hub) countAccepted(messages []backend.Message, accepted int) {
	h.CountReceived(messages[:accepted])
	for i := accepted; i < len(messages); i++ {
		if isAccepted(messages, accepted, i) {
			h.CountReceived(messages[i : i+1])
		}
	}
}

func (h *Hub) checkSend(size, limit int) error {
	if size > limit {
		return wire.Errorf(wire.TooLarge, "the body is %d bytes long; the limit is %d", size, limit)
	}
	if h.Closing() {
		return ErrShuttingDown
	}
	return nil
}

func stampAndStore(to Store, messages []backend.Message, done backend.Done) {
	now := time.Now().UnixMilli()
	for i := range messages {
		messages[i].Time = now
	}
	// A back end may append to the slice, and would then overwrite what lies beyond its end.
	to.Store(slices.Clip(messages), done)
}
