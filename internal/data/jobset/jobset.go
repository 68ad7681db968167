// Package jobset is the rules of job queues: order, limits, delays, retries and burial.
//
// It reads no clock and starts no goroutine, so sets that get the same calls agree.
// That lets one back end keep a set in memory, and another keep one on every node.
package jobset

import (
	"container/heap"
	"iter"
	"strings"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/util/shrinkmap"
)

// Set is all the queues. It is not safe for concurrent use.
type Set struct {
	// Offer reports whether a puller takes the job. It must not call the set.
	Offer func(*Job) bool
	Keys  Keys
	// Ended, which may be nil, is told of the end of each call. It must not call the set.
	Ended func(name backend.Key, call backend.Call)
	// At is the present, as far as calls need it. Wake sets it too.
	At Clocks

	jobs              shrinkmap.Map[backend.ID, *Job]
	queues            shrinkmap.Map[string, *queue]
	paused, scheduled jobHeap // those whose Due is by the set's clock, and by the wall clock
	arrivals          uint64
	bytes             int64 // of all jobs
	noteBytes         int64 // of their reasons and holds
	holds
	calls calls
}

// Keys is where a set remembers idempotency keys. Both methods get zero keys too.
type Keys interface {
	Lookup(backend.Key) (backend.ID, bool)
	Remember(backend.Key, backend.ID)
}

// Limits bound the jobs that are held, in bytes with overhead counted.
type Limits struct {
	// QueueBytes caps the jobs that wait in one queue.
	QueueBytes int64
	// QueueTotal caps the unfinished jobs of all queues.
	QueueTotal int64
}

// Job is an unfinished job.
type Job struct {
	backend.Job
	// Arrival orders the jobs of a queue.
	Arrival uint64
	// Due, unless zero, is when the job's delay ends. If Scheduled is set, that is the delay with
	// which it was pushed, and Due counts from the Unix epoch.
	Due       time.Duration
	Scheduled bool
	// Taken is set while a puller has the job, or it is kept for one that is away. Due then says until when.
	Taken bool
	// Hold is nil unless the job is taken, and its worker is known. It is replaced and never changed.
	Hold *Hold

	index int32 // in its heap
}

// jobOverhead covers a job's bookkeeping, and its queue's if it is alone there.
const jobOverhead = 256

func (j *Job) cost() int64 { return cost(&j.Message) }

func cost(m *backend.Message) int64 {
	return int64(jobOverhead + len(m.Topic) + len(m.From) + len(m.Body))
}

// Cost is what the jobs would count for.
func Cost(jobs []backend.Message) (bytes int64) {
	for i := range jobs {
		bytes += cost(&jobs[i])
	}
	return bytes
}

// queue exists while it has unfinished jobs.
type queue struct {
	name           string
	waiting        jobHeap
	delayed, taken int
	bytes          int64 // of the waiting and the delayed
}

func (s *Set) add(j *Job) {
	s.jobs.Set(j.ID, j)
	s.arrivals = max(s.arrivals, j.Arrival)
	s.bytes += j.cost()
	s.noteBytes += j.noteSize()
}

func (s *Set) offer(q *queue, j *Job) bool {
	if j.Taken = s.Offer(j); j.Taken {
		q.taken++
	}
	return j.Taken
}

func (s *Set) hold(q *queue, j *Job) {
	j.Waited = true
	s.awaitWorker(j)
	heap.Push(&q.waiting, j)
	q.bytes += j.cost()
}

// Request offers the jobs that wait in a queue, oldest first, until one is declined.
func (s *Set) Request(name string) {
	for q := s.queues.Get(name); q != nil && len(q.waiting) > 0 && s.offer(q, q.waiting[0]); {
		q.bytes -= q.waiting[0].cost()
		heap.Pop(&q.waiting)
	}
}

// Get returns the job with that ID, or nil.
func (s *Set) Get(id backend.ID) *Job { return s.jobs.Get(id) }

// Settle carries out the verdict on a job that is taken. A job with a delay stays aside until
// [Set.Wake] is called with a time that much later than now. It offers nothing: see Request.
// It reports whether the job's call had ended already, and the job is only forgotten.
func (s *Set) Settle(j *Job, v backend.Verdict, now time.Duration) (overruled bool) {
	if overruled = s.isOver(j); overruled {
		v = backend.Verdict{Outcome: backend.Finish}
	}
	if s.putOff(j, v, now) {
		return false
	}
	if !v.Answered && v.Outcome != backend.Finish {
		v = j.excuseIfUnclaimed(v)
	}
	if s.setHold(j, nil); j.Call != nil && !overruled {
		v.Outcome = s.settleCall(j, v)
	}
	q := s.takeBack(j)
	switch v.Outcome {
	case backend.Finish:
		s.forget(j)
	case backend.Return:
		s.hold(q, j)
	case backend.Retry:
		j.Tries, j.Suspect = j.Tries+1, v.Suspect
		if v.Excused {
			j.Excused++
		}
		if v.Reason != "" || !v.Excused && !j.Buried {
			s.SetReason(j, v.Reason)
		}
		if v.Delay > 0 {
			j.Due = now + v.Delay
		}
		s.place(q, j)
	case backend.Bury:
		s.move(j, v.Queue, backend.Job{Buried: true, Reason: v.Reason})
	}
	s.closeIfEmpty(q)
	return overruled
}

// move puts a job that is in no heap at the back of another queue, with that record.
func (s *Set) move(j *Job, to string, record backend.Job) {
	s.forget(j)
	q := s.open(to)
	record.Message = j.Message
	*j = Job{Job: record, Arrival: s.arrivals + 1}
	j.Topic = q.name
	s.add(j)
	s.hold(q, j)
}

// SetReason is for a job of the set. A reason counts for no limit, since the first release keeps none and must agree on what fits.
func (s *Set) SetReason(j *Job, reason string) {
	s.noteBytes -= j.noteSize()
	j.Reason = reason
	s.noteBytes += j.noteSize()
}

func (j *Job) noteSize() int64 { return int64(len(j.Reason)) + j.Hold.size() }

func (s *Set) takeBack(j *Job) *queue {
	q := s.queues.Get(j.Topic)
	j.Taken = false
	q.taken--
	return q
}

func (s *Set) place(q *queue, j *Job) {
	switch {
	case j.Taken:
		q.taken++
	case j.Due != 0:
		heap.Push(s.heapOf(q, j), j)
		q.delayed++
		q.bytes += j.cost()
	default:
		s.hold(q, j)
	}
}

func (s *Set) forget(j *Job) {
	s.jobs.Delete(j.ID)
	s.bytes -= j.cost()
	s.noteBytes -= j.noteSize()
}

// List describes every queue, in no order.
func (s *Set) List() []backend.QueueInfo {
	list := make([]backend.QueueInfo, 0, s.queues.Len())
	for q := range s.queues.Values() {
		info := backend.QueueInfo{Name: q.name, Waiting: len(q.waiting) + q.delayed, Bytes: q.bytes, Taken: q.taken, Delayed: q.delayed}
		if len(q.waiting) > 0 {
			info.Oldest = q.waiting[0].Time + int64(q.waiting[0].DelayMillis)
		}
		list = append(list, info)
	}
	return list
}

// Bytes is what all the jobs count for, and what is noted about them.
func (s *Set) Bytes() int64 { return s.bytes + s.noteBytes + s.answers.size() + s.calls.size() }

// All yields every job, in no order.
func (s *Set) All() iter.Seq[*Job] { return s.jobs.Values() }

// Restore adds a job as All gave it.
func (s *Set) Restore(j *Job) {
	q := s.open(j.Topic)
	j.Topic = q.name
	s.add(j)
	s.place(q, j)
}

func (s *Set) open(name string) *queue {
	q := s.queues.Get(name)
	if q == nil {
		q = &queue{name: strings.Clone(name)}
		s.queues.Set(q.name, q)
	}
	return q
}

func (s *Set) closeIfEmpty(q *queue) {
	if len(q.waiting)+q.delayed+q.taken == 0 {
		s.queues.Delete(q.name)
	}
}
