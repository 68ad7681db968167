package topics

import (
	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/window"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// This file is for a door that keeps its clients' positions for them. A position is judged by
// what this node has read, so the door calls [Log.CatchUp] before it uses one from another node.

// Outlook is what lies ahead of a position on one /sub path.
type Outlook uint8

const (
	// Gone means that messages are missing, or may be.
	Gone Outlook = iota
	// Held means that there are messages, and all can be replayed.
	Held
	// Quiet means that there have been none.
	Quiet
)

// Head is the position behind all that this node has read.
func (l *Log) Head() backend.ID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.head
}

// LookAhead also returns the latest position that is as good as the given one. The zero
// position is unknown.
func (l *Log) LookAhead(topic string, position backend.ID) (Outlook, backend.ID) {
	l.mu.Lock()
	history := l.history
	l.mu.Unlock()
	if position == (backend.ID{}) || l.Locate(position) != backend.Known {
		return Gone, position
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	cursor := window.After(window.Selection{Topic: topic}, position.Seq)
	switch {
	case history != l.history || l.window.Lost(&cursor):
		return Gone, position
	case position.Seq >= l.head.Seq:
		return Quiet, position
	case len(l.window.Peek(&cursor, l.head.Seq, 1)) > 0 || !cursor.Reached(l.head.Seq):
		return Held, position
	}
	return Quiet, l.head
}

// Resume subscribes to /sub/topic under the topic's bare name: after the position, or
// from now on if that is nil. It is answered before any message, with a Lost or else with
// an OK that has a Ref. After a loss it goes on with live messages.
func (ls *Logs) Resume(s *hub.Session, topic string, after *backend.ID) error {
	answer := wire.Reply{Path: topic, Ref: wire.Ref{Given: true}}
	req := &wire.Request{Endpoint: wire.Endpoint{Route: wire.Sub, Topic: topic}, Reply: answer}
	if after != nil {
		req.Backlog, req.After, req.Ref = wire.After, after.String(), wire.Ref{}
	}
	return s.SubscribeTo(hub.SourceFunc(func(*hub.Session, *wire.Request) (hub.Subscription, func(), error) {
		l := ls.Of(topic)
		if outage := l.outage.Load(); outage != nil {
			return nil, nil, outage
		}
		sub := l.subscribe(s, req)
		if sub.liveAfterLoss = true; after == nil {
			return sub, nil, nil
		}
		return sub, func() {
			if outlook, _ := l.LookAhead(topic, *after); outlook != Gone {
				s.Door.Notify(wire.Notice{Kind: wire.OK, Reply: answer})
			}
			sub.findBacklog(&req.Query)
		}, nil
	}), req)
}
