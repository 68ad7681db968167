package jobset

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/hermod-broker/hermod/backend"
)

// Push takes jobs of one queue, each with its ID set, and returns how many it accepts.
// It changes the IDs to those that [backend.Done] promises.
func (s *Set) Push(jobs []backend.Message, limits Limits) (accepted int) {
	q := s.open(jobs[0].Topic)
	defer s.closeIfEmpty(q)
	for accepted < len(jobs) && s.admit(q, &jobs[accepted], limits) {
		accepted++
	}
	s.Refuse(jobs[accepted:])
	return accepted
}

// Refuse takes away the jobs' IDs, but gives a repeat that of the first.
func (s *Set) Refuse(jobs []backend.Message) {
	for i := range jobs {
		jobs[i].ID, _ = s.firstOf(&jobs[i])
	}
}

// firstOf returns the ID of the job that m repeats, if any.
func (s *Set) firstOf(m *backend.Message) (backend.ID, bool) {
	if m.Call == nil {
		return s.Keys.Lookup(m.Key)
	}
	if c := s.current(m.Key); c != nil && !c.overtakes() {
		return c.Job, true
	}
	return backend.ID{}, false
}

func (s *Set) admit(q *queue, m *backend.Message, limits Limits) bool {
	if first, seen := s.firstOf(m); seen {
		m.ID = first
		return true
	}
	switch {
	case m.Call == nil:
	case s.current(m.Key) != nil: // its cancel has come first
		s.endCall(s.beginCall(m, limits), backend.Cancelled, 1, backend.Result{Counted: true})
		return true
	case !s.hasRoomForEnds(limits):
		return false
	}
	j := &Job{Job: backend.Job{Message: *m}, Arrival: s.arrivals + 1}
	if j.Topic = q.name; m.DelayMillis > 0 { // and one more, since its Time was rounded down
		j.Scheduled, j.Due = true, time.Duration(m.Time+int64(m.DelayMillis)+1)*time.Millisecond
	}

	// A job that a puller is ready for may overdraw the total, so that queues which
	// nobody reads do not stop the others.
	overdraft := s.bytes - limits.QueueTotal
	switch {
	case !j.Scheduled && len(q.waiting) == 0 && overdraft < limits.QueueTotal && s.offer(q, j):
	case limits.admit(m, q.bytes, s.bytes):
		s.place(q, j)
	default:
		return false
	}
	if s.add(j); m.Call == nil {
		s.Keys.Remember(m.Key, m.ID)
	} else {
		s.beginCall(m, limits)
		s.awaitWorker(j)
	}
	return true
}

// admit forgives a lone job its overhead, so that a limit of N admits a body of N.
func (l Limits) admit(m *backend.Message, inQueue, inAll int64) bool {
	within := func(used, limit int64) bool {
		return used+cost(m) <= limit || used == 0 && int64(len(m.Body)) <= limit
	}
	return within(inQueue, l.QueueBytes) && within(inAll, l.QueueTotal)
}

// Full is the error for a job that does not fit. It names the limit.
func (s *Set) Full(m *backend.Message, limits Limits) error {
	if m.Call != nil && s.calls.endedBytes >= limits.forEnds() {
		return fmt.Errorf("%w: the ends of the last two minutes' calls may take %s (half of --queue-total)", backend.ErrQueueFull, humanize.IBytes(uint64(limits.forEnds())))
	}
	if q := s.queues.Get(m.Topic); limits.admit(m, 0, 0) && (q == nil || limits.admit(m, q.bytes, 0)) || limits.QueueTotal < limits.QueueBytes {
		return fmt.Errorf("%w: all queues together may hold %s (--queue-total)", backend.ErrQueueFull, humanize.IBytes(uint64(limits.QueueTotal)))
	}
	return fmt.Errorf("%w: one queue may hold %s (--queue-bytes)", backend.ErrQueueFull, humanize.IBytes(uint64(limits.QueueBytes)))
}

// Fitting is how many of the jobs Push would accept, if pullers were ready for so many and
// their queue held that many bytes more. A key that comes twice among them is counted twice.
func (s *Set) Fitting(jobs []backend.Message, takers int, more int64, limits Limits) int {
	inQueue, inAll := more, s.bytes+more
	if q := s.queues.Get(jobs[0].Topic); q != nil {
		if inQueue += q.bytes; len(q.waiting) > 0 {
			takers = 0
		}
	}
	for i := range jobs {
		m := &jobs[i]
		switch _, repeat := s.firstOf(m); {
		case repeat:
			continue
		case m.DelayMillis > 0 && limits.admit(m, inQueue, inAll):
			inQueue += cost(m)
		case m.DelayMillis == 0 && takers > 0 && inAll-limits.QueueTotal < limits.QueueTotal:
			takers--
		case limits.admit(m, inQueue, inAll):
			takers, inQueue = 0, inQueue+cost(m)
		default:
			return i
		}
		inAll += cost(m)
	}
	return len(jobs)
}
