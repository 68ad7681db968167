package hub

import (
	"errors"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Pattern is a way of messaging. The hub has checked the grant and the limits of a request
// before a pattern sees it. It is a [Sink] too if one of its routes sends, a [Canceller] if one has the
// verb cancel, and an [Actor] if one has any other but stop.
type Pattern interface{ Source }

// Sink takes the sends of a pattern.
type Sink interface {
	// Destination says where the sends on an endpoint go.
	Destination(wire.Endpoint) Destination
	// Compose adds to m what is particular to the pattern. The body is valid only until the
	// batch has been passed to its store, so a pattern that keeps it must copy it here.
	Compose(m *backend.Message, req *wire.Request, from *Sender)
}

// Destination is comparable. Sends in a row that have the same one form a batch.
type Destination struct {
	// Store keeps a session's sends in their order, also when one fails and is repeated.
	Store Store
	// Part tells apart sends that the store cannot take in one batch.
	Part string
	// Moved, unless zero, is the [Hub.Uptime] at which the endpoint last had another store.
	Moved time.Duration
}

// Store gives messages their ids, under the rules of [backend.Log.Append].
type Store interface {
	Store(messages []backend.Message, done backend.Done)
}

// BatchError is the error of a store that judges each message by itself. It has an error for
// each message of the batch that was refused, and nil for the others.
type BatchError []error

func (r BatchError) Error() string { return errors.Join(r...).Error() }

// refusalOf returns why one message of a batch was refused.
func refusalOf(i int, err error) *wire.Error {
	if each, ok := errors.AsType[BatchError](err); ok {
		err = each[i]
	}
	return wire.AsError(err)
}

// Source serves the subscriptions of a pattern.
type Source interface {
	// Subscribe starts a subscription, and sees to it that req is answered with an OK. It runs
	// under the session's lock, so what must call the back end goes into then, which may be nil.
	// It must copy any text of req that it keeps.
	Subscribe(s *Session, req *wire.Request) (_ Subscription, then func(), _ error)
}

// SourceFunc makes a function a [Source].
type SourceFunc func(*Session, *wire.Request) (Subscription, func(), error)

// Subscribe calls f.
func (f SourceFunc) Subscribe(s *Session, req *wire.Request) (Subscription, func(), error) {
	return f(s, req)
}

// Subscription is one session's subscription to one endpoint. Its methods run under the
// session's lock.
type Subscription interface {
	Endpoint() wire.Endpoint
	// Path is the endpoint as the client spelled it.
	Path() string
	// Repeat answers a further request for the subscription, or returns why not.
	Repeat(*wire.Request) error
	// End returns the requests that it has postponed and not answered. Nothing of the
	// subscription may enter the outbox afterwards.
	End() (unanswered []wire.Reply)
}

// Actor is a pattern whose routes have verbs other than stop and cancel.
type Actor interface {
	// Act either returns an error, or calls done once, on any goroutine.
	Act(s *Session, req *wire.Request, done func(error)) error
}

// Requester is who makes a request, with a session or without.
type Requester struct {
	User string
	// Grants reports whether the token has the grant of that very endpoint.
	Grants func(wire.Endpoint) bool
}

// Asker is a [Sink] one of whose routes asks.
type Asker interface {
	// Ask returns what is to be called with the id of a session's send, once that has been answered with it.
	Ask(s *Session, req *wire.Request) func(backend.ID)
}

// Canceller is a pattern whose sends can be taken back, also without a session.
type Canceller interface {
	// Cancel calls done once, on any goroutine.
	Cancel(by Requester, req *wire.Request, done func(error))
}

// Ticker is the pattern whose positions the heartbeat carries. A hub has one.
type Ticker interface {
	// Tick writes a tick. It runs under the session's lock, and is shown the subscriptions of all patterns.
	Tick(s *Session, subscriptions []Subscription)
}

type mount struct {
	route   *wire.Route
	pattern Pattern
}

// Mount has a pattern serve the routes. It must precede the first client.
func (h *Hub) Mount(p Pattern, routes ...*wire.Route) {
	for _, route := range routes {
		h.mounts = append(h.mounts, mount{route, p})
	}
	if ticker, ok := p.(Ticker); ok {
		h.ticker = ticker
	}
}

func (h *Hub) pattern(route *wire.Route) (Pattern, error) {
	for _, m := range h.mounts {
		if m.route == route {
			return m.pattern, nil
		}
	}
	return nil, wire.Errorf(wire.NotFound, "this broker does not serve %s, since its back end lacks what that needs", route.Prefix+route.Noun)
}
