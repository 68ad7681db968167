package jetstream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
	"github.com/hermod-broker/hermod/internal/wire"
)

// A node without a table would admit tokens that have been revoked, and one of the first release cannot
// delay, cancel or requeue a job. So before the first write of those kinds, the log and the jobs are raised
// to a format at which such nodes stop. That is put off while one may still have clients, so that a
// rolling upgrade takes none of them by surprise.

// goneAfter is for how long a node must have been silent. One that is cut off has sent its
// subscribers away by then, and one that is frozen reads nothing beyond the raise when it wakes.
const goneAfter = sendAwayAfter + 5*time.Second

// stamp tells the other nodes, in each entry of the jobs, whether this one has a table.
func (s *store) stamp() int64 {
	if s.absence() != nil {
		return 0
	}
	return journal.TableFormat
}

// census is what the entries of the jobs tell of their writers. One that is known only from a
// snapshot counts as having no table.
type census map[uint64]standing

type standing struct{ hasTable, left bool }

func (c *census) note(e *journal.Entry, current writers) {
	known, found := (*c)[e.Writer]
	if !found {
		if *c == nil {
			*c = make(census)
		}
		maps.DeleteFunc(*c, func(node uint64, _ standing) bool { return current[node] == nil })
	}
	leaves := slices.ContainsFunc(e.Items, func(item journal.Item) bool { return operationOf(item) == opLeave })
	(*c)[e.Writer] = standing{e.Stamp >= journal.TableFormat, known.left || leaves}
}

var errMixed = errors.New("a node of an earlier release, or one that NATS refuses the table, would not obey this")

// check fails if a node without a table may be serving clients.
func (c *census) check(r *replica) error {
	for node, w := range r.writers {
		known, silence := (*c)[node], r.clock.Now-w.seen
		if node != 0 && node != r.self && !known.hasTable && !known.left && silence < goneAfter {
			return fmt.Errorf("%w: upgrade every node first. One was heard from %v ago, and counts as gone once it has shut down or been silent for %v",
				errMixed, silence.Round(time.Second), goneAfter)
		}
	}
	return nil
}

func (q *queues) checkCensus(ctx context.Context) error {
	if _, err := q.await(ctx, nil); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.replica == nil {
		return errNotLoaded
	}
	return q.census.check(q.replica)
}

func (s *store) isRaised() bool { return slices.ContainsFunc(s.journals, (*journal.Journal).Raised) }

// spreadFormat finishes a raise that was cut short, and raises a stream that was made anew.
func (s *store) spreadFormat() {
	if s.isRaised() {
		for _, j := range s.journals {
			j.Raise()
		}
	}
}

// raise returns once no node without a table can start or read on. Each step may be repeated.
func (s *store) raise(ctx context.Context) error {
	if err := s.mayRaise(ctx); err != nil {
		return err
	}
	if s.options.Raising != nil {
		if err := s.options.Raising(journal.TableFormat); err != nil {
			return err
		}
	}
	return s.raiseStreams(ctx)
}

// raiseForJobs refuses for good, since a client that repeated its push until an upgrade is over could send nothing else.
func (s *store) raiseForJobs(ctx context.Context) error {
	if absence := s.absence(); absence != nil { // this node would stop itself
		return wire.Errorf(wire.NotFound, "a node that has no table serves no calls, and no terms, cancels or requeues of jobs: %v", absence)
	}
	switch err := s.mayRaise(ctx); {
	case errors.Is(err, errMixed):
		return wire.Errorf(wire.NotFound, "%v", err)
	case err != nil:
		return err
	}
	return s.raiseStreams(ctx)
}

func (s *store) mayRaise(ctx context.Context) error {
	if s.options.Alone || s.isRaised() {
		return nil
	}
	return s.checkCensus(ctx)
}

func (s *store) raiseStreams(ctx context.Context) error {
	// The jobs come first, since their entries never expire.
	for _, j := range slices.Backward(s.journals) {
		j.Raise()
		if _, err := await(ctx, j, nil); err != nil {
			return err
		}
	}
	for _, j := range s.journals {
		if err := j.Label(ctx); err != nil {
			s.node.Logger.Warn("a stream's metadata keeps its earlier format, so an earlier release is stopped only by its entries", "cause", err)
		}
	}
	return nil
}

// afterRaise raises the format in the background, and then calls done with no lock held. It needs q.mu.
func (q *queues) afterRaise(done func(error)) {
	if q.closed {
		go done(wire.ErrShutdown)
		return
	}
	q.raising = append(q.raising, done)
	if len(q.raising) > 1 {
		return
	}
	raised := make(chan struct{})
	q.raised = raised
	q.snapshots.Go(func() {
		defer close(raised)
		err := q.raise(context.Background()) // which ends when the journals are closed
		q.mu.Lock()
		waiting := q.raising
		q.raising = nil
		q.mu.Unlock()
		for _, done := range waiting {
			done(err)
		}
	})
}

// awaitRaise gives a raise that is under way a moment before the journals close. The first holds wait behind it.
func (q *queues) awaitRaise() {
	q.mu.Lock()
	raised := q.raised
	q.mu.Unlock()
	if raised != nil {
		select {
		case <-raised:
		case <-time.After(startPatience):
		}
	}
}

// writeRaised is for an operation that the first release does not know.
func (q *queues) writeRaised(op []byte, done func(outcome, error)) {
	write := func(err error) {
		if err != nil {
			done(outcome{}, err)
		} else {
			q.journal.Write(op, &waiter{done: done})
		}
	}
	if q.journal.Raised() {
		write(nil)
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.afterRaise(write)
}
