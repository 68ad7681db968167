package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
)

// sendAwayAfter outlasts the election of a new leader.
const sendAwayAfter = 15 * time.Second

func (s *store) Ready() error { return s.health().Err }

func (s *store) health() journal.Health { return s.named.withNamedLogs(s.streamsHealth()) }

func (s *store) streamsHealth() journal.Health {
	return s.withTable(worse(s.log.journal.Health(), s.queues.health()))
}

// withTable adds the table's health to that of the other streams. A node can do without
// its table for as long as they show that no binding write has been made.
func (s *store) withTable(others journal.Health) journal.Health {
	absence := s.absence()
	switch {
	case absence == nil:
		return worse(others, s.table.health())
	case s.isRaised():
		others.Err, others.Unreached = cmp.Or(others.Err, fmt.Errorf("%w: %w", errTableNeeded, absence)), math.MaxInt64
	case others.Err == nil && s.table != nil:
		s.table.doWithout(absence)
	}
	return others
}

var (
	errTableNeeded = errors.New("this node cannot read the revocations")
	errNotOpened   = errors.New("the back end is wrapped in one that does not implement backend.Table")
)

// absence is why this node has no table, if it has none.
func (s *store) absence() error {
	if s.table == nil {
		return errNotOpened
	}
	return s.table.journal.Refusal()
}

// checkSight notes whether the node may be missing revocations. If only its table is out of
// reach, it would otherwise go on storing what revoked tokens send.
func (s *store) checkSight() {
	var cause error
	if s.isRaised() {
		if cause = s.absence(); cause == nil {
			if health := s.table.health(); health.Fatal || health.Unreached >= sendAwayAfter {
				cause = health.Err
			}
		}
	}
	if cause == nil {
		s.blind.Store(nil)
	} else {
		s.blind.Store(new(fmt.Errorf("%w: %s", errTableNeeded, cause.Error()))) // not wrapped, so that clients try another node
	}
}

func (s *store) unlessBlind(store func([]backend.Message, backend.Done), messages []backend.Message, done backend.Done) {
	if cause := s.blind.Load(); cause != nil {
		done(0, *cause)
	} else {
		store(messages, done)
	}
}

func worse(a, b journal.Health) journal.Health {
	if b.Fatal {
		a.Err = b.Err
	}
	if a.Behind.IsZero() || !b.Behind.IsZero() && b.Behind.Before(a.Behind) {
		a.Behind = b.Behind
	}
	return journal.Health{
		Err: cmp.Or(a.Err, b.Err), Fatal: a.Fatal || b.Fatal,
		Unreached: max(a.Unreached, b.Unreached), Stalled: min(a.Stalled, b.Stalled), Behind: a.Behind,
	}
}

// reach is what a log's follower has been told.
type reach struct{ serving bool }

func (r *reach) tell(node backend.Node, health journal.Health) {
	node.Follower.Lag(health.Behind)
	switch {
	case health.Err == nil && !r.serving:
		r.serving = true
		node.Follower.Reach(nil)
	case r.serving && (health.Fatal || health.Unreached >= sendAwayAfter):
		r.serving = false
		node.Follower.Reach(health.Err)
		node.Logger.Warn("sending subscribers elsewhere", "cause", health.Err)
	}
}

const startPatience = 3 * time.Second

// watch tells the node and the operator whether the streams are within reach. It lets
// Start return once they are loaded, or once it is plain that they must be waited for.
func (s *store) watch(ctx context.Context, started chan<- error) {
	var reach reach
	warned, period := false, 2*time.Millisecond
	for {
		s.spreadFormat()
		s.checkSight()
		health := s.health()
		s.named.watch()
		reach.tell(s.node, health)

		if started != nil && health.Fatal {
			started <- health.Err
			return
		}
		if started != nil && (reach.serving || health.Stalled >= startPatience) {
			close(started)
			started, period = nil, 100*time.Millisecond
		}
		if failing := health.Err != nil; started == nil && failing != warned {
			if warned = failing; failing {
				s.node.Logger.Warn("not ready", "cause", health.Err)
			} else {
				s.node.Logger.Warn("ready: the log is within reach")
			}
		}
		if !pause(ctx, period) {
			return
		}
	}
}
