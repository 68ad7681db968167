package jetstream

import (
	"context"

	"github.com/hermod-broker/hermod/backend"
)

func (q *queues) Cancel(queue string, id backend.ID, user string, done func(found bool, err error)) {
	q.writeRaised(encodeCancel(queue, id, user), func(o outcome, err error) { done(err == nil && !o.void, err) })
}

func (q *queues) Requeue(ctx context.Context, from, to string, only backend.ID) (int, error) {
	result, err := awaitOutcome(ctx, func(done func(outcome, error)) { q.writeRaised(encodeRequeue(from, to, only), done) })
	return result.count, err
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
