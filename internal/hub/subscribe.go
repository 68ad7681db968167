package hub

import (
	"strings"

	"github.com/hermod-broker/hermod/internal/wire"
)

// Subscribe starts a subscription, or confirms one that is running. The answer is
// an OK, after any backlog.
func (s *Session) Subscribe(req *wire.Request) error {
	if err := s.check(req); err != nil {
		return err
	}
	pattern, err := s.hub.pattern(req.Route)
	if err != nil {
		return err
	}
	s.Commit()
	return s.SubscribeTo(pattern, req)
}

// SubscribeTo is Subscribe for a subscription that the client has not asked for in a request of
// its own. It needs the grant, but does not count against the rate limit.
func (s *Session) SubscribeTo(source Source, req *wire.Request) error {
	then, err := s.add(source, req)
	if then != nil {
		then()
	}
	return err
}

func (s *Session) add(source Source, req *wire.Request) (then func(), err error) {
	const mostRepeats = 1000
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.permitSubscription(req.Endpoint); err != nil {
		return nil, err
	}
	running, limit := s.subscriptions.Get(req.Endpoint), s.hub.limits.MaxSubscriptions
	switch outage, unfit := s.hub.Outage(), req.CheckBacklog(); {
	case s.left:
		return nil, wire.Errorf(wire.Unavailable, "the connection is closing")
	case outage != nil:
		return nil, outage
	case unfit != nil:
		return nil, unfit
	case running != nil && req.Backlog != 0:
		return nil, wire.Errorf(wire.Conflict, "already subscribed: stop the subscription before asking for a backlog")
	case running != nil && int(s.postponed) >= s.subscriptions.Len()+mostRepeats:
		return nil, wire.Errorf(wire.TooMany, "too many repeated subscriptions are waiting for a backlog")
	case running != nil:
		return nil, running.Repeat(req)
	case s.subscriptions.Len() >= limit && !s.relay:
		return nil, wire.Errorf(wire.TooMany, "a connection may have at most %d subscriptions", limit)
	}
	subscription, then, err := source.Subscribe(s, req)
	if err != nil {
		return nil, err
	}
	s.subscriptions.Add(subscription)
	s.hub.counters.subscriptions.Add(1)
	return then, nil
}

// Subscription returns nil if the session has none to the endpoint.
func (s *Session) Subscription(endpoint wire.Endpoint) Subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.subscriptions.Get(endpoint)
}

// Postpone returns a copy of reply for a subscription to keep, until it calls
// [Session.AnswerPostponed] or ends. Both need the session's lock.
func (s *Session) Postpone(reply wire.Reply) wire.Reply {
	s.postponed++
	reply.Path, reply.Ref.Text = strings.Clone(reply.Path), strings.Clone(reply.Ref.Text)
	return reply
}

// AnswerPostponed writes the answer to one request.
func (s *Session) AnswerPostponed(answer wire.Notice) {
	s.postponed--
	s.Door.Notify(answer)
}

// Stop ends a subscription at the client's request, if there is one.
func (s *Session) Stop(endpoint wire.Endpoint) error {
	if err := s.Pass.Count(); err != nil {
		return err
	}
	s.Commit()
	s.Unsubscribe(endpoint)
	return nil
}

// Unsubscribe is Stop without the rate limit.
func (s *Session) Unsubscribe(endpoint wire.Endpoint) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if subscription := s.subscriptions.Get(endpoint); subscription != nil {
		for _, reply := range s.remove(subscription) {
			if reply.Ref.Given {
				s.Door.Notify(wire.Failure(reply, wire.Errorf(wire.Conflict, "the subscription was stopped before its backlog was sent")))
			}
		}
	}
}

// Fail ends a subscription that could not be started, and refuses its postponed requests.
func (s *Session) Fail(subscription Subscription, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.subscriptions.Get(subscription.Endpoint()) == subscription {
		for _, reply := range s.remove(subscription) {
			s.Door.Notify(wire.Failure(reply, cause))
		}
	}
}

// Dismiss ends a running subscription, and tells the client why.
func (s *Session) Dismiss(subscription Subscription, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.subscriptions.Get(subscription.Endpoint()) == subscription {
		s.dismiss(subscription, cause)
	}
}

func (s *Session) dismiss(subscription Subscription, cause error) {
	replies := s.remove(subscription)
	if len(replies) == 0 {
		replies = []wire.Reply{{Path: subscription.Path()}}
	}
	for _, reply := range replies {
		notice := wire.Failure(reply, cause)
		notice.Ended = true
		s.Door.Notify(notice)
	}
}

// Conclude is for a [Refiller] to end its own subscription, as the last thing that it does. Without a cause, it has delivered all there is.
func (s *Session) Conclude(subscription Subscription, cause error) {
	switch replies := s.remove(subscription); {
	case cause == nil:
		s.Door.Notify(wire.Notice{Kind: wire.Over})
	case len(replies) == 0:
		s.Door.Notify(wire.Notice{Kind: wire.Failed, Reply: wire.Reply{Path: subscription.Path()}, Err: wire.AsError(cause), Ended: true})
	default:
		for _, reply := range replies {
			s.Door.Notify(wire.Failure(reply, cause))
		}
	}
}

// HasLeft tells [Subscription.End] whether the whole connection is ending. It needs the session's lock.
func (s *Session) HasLeft() bool { return s.left }

// remove ends a subscription and returns its postponed requests. It needs s.mu.
func (s *Session) remove(subscription Subscription) []wire.Reply {
	s.subscriptions.Delete(subscription)
	s.hub.counters.subscriptions.Add(-1)
	unanswered := subscription.End()
	s.postponed -= int32(len(unanswered))
	s.endIfCaughtUp()
	return unanswered
}
