package jetstream

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/hermod-broker/hermod/backend"
)

// Storage is the jobs and the table of a back end that keeps its log elsewhere.
type Storage interface {
	backend.Queues
	backend.Settler
	backend.Scheduler
	backend.Holder
	backend.Calls
	// These are as in [backend.Table].
	WriteTable(writes []backend.TableWrite, done func())
	CatchUpTable(done func(error))
	// Close is as in [backend.Backend].
	Close() error
}

// OpenStorage returns the back end of [New] without its log, once the queues and the replica are loaded. It
// gives up when ctx ends, with the cause. Of the node's follower it calls only Pace.
func OpenStorage(ctx context.Context, conn *nats.Conn, options Options, node backend.Node, replica backend.Replica) (Storage, error) {
	s, err := newStore(conn, options)
	if err != nil {
		return nil, err
	}
	if s.node, s.maxMessage = node, node.MaxMessage; replica != nil {
		s.OpenTable(replica)
	}
	for s.startJournals(); ; {
		switch health := s.withTable(s.queues.health()); {
		case health.Err == nil:
			return withoutLog{s}, nil
		case health.Fatal:
			s.closeLedgers()
			return nil, health.Err
		}
		if !pause(ctx, time.Millisecond) {
			s.closeLedgers()
			return nil, context.Cause(ctx)
		}
	}
}

type withoutLog struct{ *store }

func (s withoutLog) Close() error {
	s.awaitRaise()
	s.closeLedgers()
	return nil
}
