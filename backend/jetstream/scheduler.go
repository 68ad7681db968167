package jetstream

import (
	"context"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire"
)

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

func (q *queues) Cancel(queue string, id backend.ID, user string, done func(found bool, err error)) {
	q.writeRaised(encodeCancel(queue, id, user), func(o outcome, err error) { done(err == nil && !o.void, err) })
}

func (q *queues) Requeue(ctx context.Context, from, to string, only backend.ID) (int, error) {
	results := make(chan outcome, 1)
	q.writeRaised(encodeRequeue(from, to, only), func(o outcome, err error) { results <- outcome{count: o.count, err: err} })
	select {
	case o := <-results:
		return o.count, o.err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func (q *queues) Jobs(ctx context.Context, queue string, after uint64, limit, bytes int) (jobs []backend.JobInfo, more bool, err error) {
	if _, err := q.await(ctx, nil); err != nil {
		return nil, false, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.replica == nil {
		return nil, false, errNotLoaded
	}
	jobs, more = q.replica.jobs.Page(queue, after, limit, bytes)
	return jobs, more, nil
}
