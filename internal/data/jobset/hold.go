package jobset

import (
	"container/heap"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/verdict"
	"github.com/hermod-broker/hermod/internal/util/shrinkmap"
)

// holds is the set's part as a [backend.Holder].
type holds struct {
	away     jobHeap // the jobs whose verdicts are put off
	byWorker shrinkmap.Map[uint64, map[*Job]struct{}]
	answers  answers
}

// Hold is what is known of a job's worker.
type Hold struct {
	backend.Hold
	// Claims counts the worker's own, so it is one less than the turn.
	Claims int
	// Returned is set once the worker has connected again, and until it claims the job.
	Returned bool
	// Verdict is the one that is put off, while the job is away.
	Verdict backend.Verdict
}

func (h *Hold) size() int64 {
	const overhead = 96
	if h == nil {
		return 0
	}
	return int64(overhead + len(h.Verdict.Queue) + len(h.Verdict.Reason))
}

// Away reports whether the job is kept for a worker, and no node has it.
func (j *Job) Away() bool { return j.Taken && j.Due != 0 }

func (s *Set) setHold(j *Job, h *Hold) {
	if j.Hold != nil {
		others := s.byWorker.Get(j.Hold.Worker)
		if delete(others, j); len(others) == 0 {
			s.byWorker.Delete(j.Hold.Worker)
		}
	}
	s.noteBytes += h.size() - j.Hold.size()
	if j.Hold = h; h == nil {
		return
	}
	if s.byWorker.Get(h.Worker) == nil {
		s.byWorker.Set(h.Worker, make(map[*Job]struct{}))
	}
	s.byWorker.Get(h.Worker)[j] = struct{}{}
}

// putOff reports whether the verdict is to wait for the job's worker.
func (s *Set) putOff(j *Job, v backend.Verdict, now time.Duration) bool {
	h := Hold{Hold: v.Hold, Verdict: v}
	if j.Hold != nil {
		h.Claims, h.Returned = j.Hold.Claims, j.Hold.Returned
	}
	switch {
	case v.Answered:
		s.answers.add(answerName(j.ID, j.Tries+1, v.Hold.Worker))
		return false
	case v.Outcome == backend.Finish, v.Hold.Worker == 0 && j.Hold == nil:
		return false
	case v.Hold.Worker == 0:
		h.Hold, h.Verdict = j.Hold.Hold, verdict.On(&j.Job, verdict.Interrupted)
	}
	if h.Linger <= 0 {
		return false
	}
	h.Verdict.Hold = backend.Hold{}
	s.setHold(j, new(h))
	j.Due = now + h.Linger
	heap.Push(&s.away, j)
	return true
}

// excuseIfUnclaimed returns v, unless the job's worker has connected again and not claimed it.
// The job then never reached that worker, so it has not failed.
func (j *Job) excuseIfUnclaimed(v backend.Verdict) backend.Verdict {
	if j.Hold != nil && j.Hold.Returned {
		return verdict.On(&j.Job, verdict.Interrupted)
	}
	return v
}

func (s *Set) endHolds(now time.Duration) {
	for s.away.until(now) <= 0 {
		j := heap.Pop(&s.away).(*Job)
		j.Due = 0
		v := j.excuseIfUnclaimed(j.Hold.Verdict)
		s.setHold(j, nil) // first, or Settle would put the verdict off again
		s.Settle(j, v, now)
		s.Request(j.Topic)
	}
}

// RenewHolds has every job that is away wait its whole time again.
func (s *Set) RenewHolds(now time.Duration) {
	for _, j := range s.away {
		j.Due = now + j.Hold.Linger
	}
	heap.Init(&s.away)
}

// running returns the job if it is taken on that try.
func (s *Set) running(c backend.Claim) *Job {
	if j := s.jobs.Get(c.ID); j != nil && j.Taken && j.Topic == c.Queue && j.Tries+1 == c.Try && !s.isOver(j) {
		return j
	}
	return nil
}

// Reserve is as in [backend.Holder].
func (s *Set) Reserve(c backend.Claim) {
	if j := s.running(c); j != nil && j.Hold == nil && c.Worker != 0 {
		s.setHold(j, &Hold{Hold: c.Hold})
	}
}

// Greet is as in [backend.Holder].
func (s *Set) Greet(worker uint64) {
	for j := range s.byWorker.Get(worker) {
		h := *j.Hold
		h.Returned = true
		j.Hold = &h
	}
}

// Claims is that of the job's hold, or zero if there is none.
func (s *Set) Claims(id backend.ID) int {
	if j := s.jobs.Get(id); j != nil && j.Hold != nil {
		return j.Hold.Claims
	}
	return 0
}

// Unreserved is [backend.Claimed.Unreserved].
func (s *Set) Unreserved(c backend.Claim) bool {
	j := s.running(c)
	return j != nil && j.Hold == nil
}

// Claim is as in [backend.Holder]. The job that it returns, if any, is a copy that has taken the place of the
// earlier one, by which a back end tells a verdict that comes too late.
func (s *Set) Claim(c backend.Claim) (*Job, backend.Claimed) {
	j := s.running(c)
	if j == nil || j.Hold == nil || j.Hold.Worker != c.Worker || c.Turn != 0 && c.Turn != j.Hold.Claims+1 {
		return nil, backend.Claimed{Answered: s.answers.has(answerName(c.ID, c.Try, c.Worker)), Unreserved: s.Unreserved(c)}
	}
	if j.Away() {
		heap.Remove(&s.away, int(j.index))
	}
	h, claimed := &Hold{Hold: j.Hold.Hold, Claims: j.Hold.Claims}, &Job{Job: j.Job, Arrival: j.Arrival, Taken: true}
	if c.Turn == 0 {
		h.Claims++
	} else {
		h.Returned = j.Hold.Returned
	}
	s.setHold(j, nil)
	s.setHold(claimed, h)
	s.jobs.Set(j.ID, claimed)
	return claimed, backend.Claimed{Job: &claimed.Job, Timeout: h.Timeout, Turn: h.Claims + 1}
}

// RestoreHold follows the Restore of its job, which was given as delayed if it is away. It reports whether the two fit together.
func (s *Set) RestoreHold(j *Job, h Hold) bool {
	if j.Hold != nil || h.Worker == 0 || !j.Taken && (j.Due == 0 || j.Scheduled || h.Linger <= 0) {
		return false
	}
	if !j.Taken {
		s.pullOut(j)
		j.Taken = true
		s.place(s.open(j.Topic), j)
		heap.Push(&s.away, j)
	}
	s.setHold(j, &h)
	return true
}
