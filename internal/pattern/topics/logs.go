package topics

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Logs is the default log and the named ones. It is a [hub.Pattern], and safe for concurrent use.
type Logs struct {
	Default *Log
	windows []backend.Retention
	routes  atomic.Pointer[routes]
	counts  counts
}

// routes is never changed in place.
type routes struct {
	named []*Log // by name
	moved map[string]time.Duration
}

func (r *routes) find(segment string, otherwise *Log) *Log {
	for _, l := range r.named {
		if l.config.Name == segment {
			return l
		}
	}
	return otherwise
}

// New returns an empty default log, whose back end is then to be started with [Log.Follower]. A
// named log that is not among windows gets a window like that of the default one.
func New(h *hub.Hub, config Config, windows []backend.Retention) *Logs {
	ls := &Logs{windows: windows}
	ls.Default = newLog(h, config, &ls.counts)
	ls.routes.Store(new(routes))
	return ls
}

// Of returns the log that a topic is in now.
func (ls *Logs) Of(topic string) *Log { return ls.routes.Load().find(wire.Segment(topic), ls.Default) }

// All returns the default log, and then the others by name.
func (ls *Logs) All() []*Log { return slices.Concat([]*Log{ls.Default}, ls.routes.Load().named) }

// Destination implements [hub.Sink].
func (ls *Logs) Destination(endpoint wire.Endpoint) hub.Destination {
	r := ls.routes.Load()
	if r.moved == nil {
		return hub.Destination{Store: ls.Default}
	}
	segment := wire.Segment(endpoint.Topic)
	return hub.Destination{Store: r.find(segment, ls.Default), Moved: r.moved[segment]}
}

// Compose implements [hub.Sink].
func (*Logs) Compose(m *backend.Message, req *wire.Request, from *hub.Sender) {
	if req.Route == wire.Bus {
		m.Bus, m.Peer = true, from.Peer()
	}
}

// Subscribe implements [hub.Source].
func (ls *Logs) Subscribe(s *hub.Session, req *wire.Request) (hub.Subscription, func(), error) {
	l := ls.Of(req.Topic)
	if outage := l.outage.Load(); outage != nil {
		return nil, nil, outage
	}
	sub, then := l.start(s, req)
	return sub, then, nil
}

// Close stops the timers of the windows, which can still be read.
func (ls *Logs) Close() {
	for _, l := range ls.All() {
		l.close()
	}
}
