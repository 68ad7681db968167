package topics

import (
	"iter"
	"sync/atomic"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/window"
	"github.com/hermod-broker/hermod/internal/util/shrinkmap"
	"github.com/hermod-broker/hermod/internal/wire"
)

// counts are those of all logs together.
type counts struct{ replays, expired, resets atomic.Int64 }

// Stats is the logs' gauges, and their counts since the node started.
type Stats struct {
	// Each has the default log first.
	Each []LogStats
	// Windows sums them up. Its Retain, and Lag, are the default log's.
	Windows window.Stats
	Lag     time.Duration
	// Replays counts the subscriptions that asked for a backlog.
	Replays int64
	Losses  map[wire.LossReason]int64
}

// LogStats describes one log. The broker's own messages count only as overhead.
type LogStats struct {
	Name string
	window.Stats
	// Reach is for how long back the window has every message, up to its Retain.
	Reach time.Duration
	// Lag is how far the node is behind the log.
	Lag time.Duration
}

// Stats never waits for the back end.
func (ls *Logs) Stats() Stats {
	c := &ls.counts
	stats := Stats{Replays: c.replays.Load(), Losses: map[wire.LossReason]int64{wire.Expired: c.expired.Load(), wire.Reset: c.resets.Load()}}
	for _, l := range ls.All() {
		stats.Each = append(stats.Each, l.stats())
	}
	stats.Windows, stats.Lag = stats.Each[0].Stats, stats.Each[0].Lag
	for _, l := range stats.Each[1:] {
		sum := &stats.Windows
		sum.Bytes, sum.Budget, sum.Messages, sum.Topics = sum.Bytes+l.Bytes, sum.Budget+l.Budget, sum.Messages+l.Messages, sum.Topics+l.Topics
		sum.OldestAge = max(sum.OldestAge, l.OldestAge)
	}
	return stats
}

func (l *Log) stats() LogStats {
	l.mu.Lock()
	defer l.mu.Unlock()
	stats := LogStats{Name: l.Name(), Stats: l.window.Stats(), Lag: l.lag.duration()}
	for _, topic := range []string{notesTopic, backend.MovedTopic} {
		if own, _ := l.window.Held(false, topic); own > 0 {
			stats.Messages -= own
			stats.Topics--
		}
	}
	if l.history > 0 && stats.Budget > 0 {
		whole := max(l.began.UnixMilli(), l.window.Departed(window.Selection{Topic: window.WholeLog}).Time)
		stats.Reach = min(max(time.Since(time.UnixMilli(whole)), 0), stats.Retain)
	}
	return stats
}

// EachEndpoint visits those that have subscribers or messages, in no order and some twice.
// It holds a lock, so visit must not call the log.
func (l *Log) EachEndpoint(visit func(wire.Endpoint)) {
	for _, route := range []*wire.Route{wire.Bus, wire.Sub} {
		bus := route == wire.Bus
		held := func() iter.Seq[string] { return l.window.Topics(bus) }
		for _, topics := range []func() iter.Seq[string]{l.feeds(bus).Keys, held} {
			for topic := range shrinkmap.Locked(&l.mu, topics) {
				if wire.Sub.CheckTopic(topic) == nil {
					visit(wire.Endpoint{Route: route, Topic: topic})
				}
			}
		}
	}
}

// Describe counts an endpoint's subscribers, and what the window holds of that very topic.
func (l *Log) Describe(endpoint wire.Endpoint) (subscribers, messages int, bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	bus := endpoint.Route == wire.Bus
	if f := l.feeds(bus).Get(endpoint.Topic); f != nil {
		subscribers = int(f.opened)
	}
	messages, bytes = l.window.Held(bus, endpoint.Topic)
	return subscribers, messages, bytes
}
