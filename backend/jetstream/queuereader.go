package jetstream

import (
	"cmp"
	"slices"

	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
)

// queueReader is queues as their journal sees them.
type queueReader queues

func (qr *queueReader) Restart() {
	qr.restart()
	qr.mu.Lock()
	defer qr.mu.Unlock()
	qr.watchers.Fail(errNotLoaded)
}

func (qr *queueReader) Apply(e *journal.Entry) { qr.read(e, (*queues)(qr).apply) }

// apply needs q.mu, as does join.
func (q *queues) apply(e *journal.Entry) []outcome {
	r := q.replica
	if e.Own && r.self == 0 {
		q.join(e.Writer)
	}
	if !e.Sent.IsZero() {
		q.aliveAt = e.Sent
	}
	outcomes := q.applyToReplica(e)
	if q.census.note(e, r.writers); r.self == 0 {
		return outcomes
	}

	for _, h := range r.assigned {
		if r.leased(h.lease) != nil {
			q.hand(h)
		}
	}
	r.assigned = nil
	for queue := range r.touched {
		q.reconcile(queue)
	}
	clear(r.touched)
	q.setAlarm()
	q.callForCheckpoint()
	return outcomes
}

// join comes before this node's first entry after loading is applied.
func (q *queues) join(self uint64) {
	r := q.replica
	r.self, r.jobs.Ended = self, q.watchers.Ended
	// After a break it may hold jobs, and have demands, that it knows nothing of.
	m := cmp.Or(r.members[self], new(member))
	r.assigned = slices.SortedFunc(m.holding.Values(), func(a, b holding) int {
		return cmp.Compare(a.job.Arrival, b.job.Arrival)
	})
	for queue := range q.pulled.Keys() {
		r.touched[queue] = struct{}{}
	}
	for queue := range m.demands.Keys() {
		r.touched[queue] = struct{}{}
	}
	if q.endLoading(); q.alone {
		q.insist(opTakeOver.writer(), func(outcome) {})
	}
}
