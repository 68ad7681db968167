package topics

import (
	"sync/atomic"
	"time"

	"github.com/hermod-broker/hermod/internal/wire"
)

// mostLag is how far a node may be behind its log and still be ready.
const mostLag = 5 * time.Second

// lag is what the back end has last said to [follower.Lag].
type lag struct {
	since  atomic.Pointer[time.Time]
	warned bool
}

func (l *lag) duration() time.Duration {
	if since := l.since.Load(); since != nil && !since.IsZero() {
		return time.Since(*since)
	}
	return 0
}

// CheckLag returns an error if the node is too far behind the log to be ready.
func (l *Log) CheckLag() error {
	if lag := l.lag.duration(); lag > mostLag {
		return wire.Errorf(wire.Unavailable, "this node is %v behind the log", lag.Round(100*time.Millisecond))
	}
	return nil
}

// Lag logs when the node falls too far behind, and when it is well back. If the log is out of
// reach altogether, the back end logs that, since it knows the cause.
func (l follower) Lag(since time.Time) {
	l.lag.since.Store(&since)
	switch lag := l.lag.duration(); {
	case !l.lag.warned && lag > mostLag && l.Name() != "":
		l.lag.warned = true
		l.config.Logger.Warn("this node is behind a named log, so its subscribers get messages late", "lag", lag.Round(time.Second))
	case !l.lag.warned && lag > mostLag && l.hub.Ready() == nil:
		l.lag.warned = true
		l.config.Logger.Warn("not ready: this node is behind the log, so its subscribers get messages late", "lag", lag.Round(time.Second))
	case l.lag.warned && lag < mostLag/2:
		l.lag.warned = false
		l.config.Logger.Warn("this node has caught up with the log")
	}
}
