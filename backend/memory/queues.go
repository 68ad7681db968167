package memory

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/jobset"
	"github.com/hermod-broker/hermod/internal/data/verdict"
)

type queues struct {
	verdict.Shorthand
	limits jobset.Limits
	began  time.Time // delays are measured from here

	mu       sync.Mutex
	jobs     jobset.Set
	last     backend.ID // of the newest job
	watchers jobset.Watchers
	alarmAt  time.Duration
	alarm    *time.Timer // for the end of the next delay
}

func (s *queues) Push(jobs []backend.Message, done backend.Done) {
	timed := slices.ContainsFunc(jobs, func(m backend.Message) bool { return m.HasTerms() })
	if s.mu.Lock(); timed {
		s.jobs.At = s.clocks()
	}
	for i := range jobs {
		s.last.Seq++
		jobs[i].ID = s.last
	}
	var err error
	accepted := s.jobs.Push(jobs, s.limits)
	if accepted < len(jobs) {
		err = s.jobs.Full(&jobs[accepted], s.limits)
	}
	if timed {
		s.setAlarm()
	}
	s.mu.Unlock()
	done(accepted, err)
}

func (s *queues) Request(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs.Request(name)
}

var errClaimed = errors.New("the worker has taken the job to another connection")

func (s *queues) Settle(taken *backend.Job, v backend.Verdict, stored func(error)) {
	s.mu.Lock()
	j := s.jobs.Get(taken.ID)
	if j == nil || &j.Job != taken {
		s.mu.Unlock()
		stored(errClaimed)
		return
	}
	var err error
	if s.jobs.At = s.clocks(); s.jobs.Settle(j, v, s.jobs.At.Now) {
		err = backend.ErrCancelled
	}
	if j.Due != 0 || j.Call != nil {
		s.setAlarm()
	}
	if v.Outcome != backend.Finish {
		s.jobs.Request(j.Topic)
	}
	s.mu.Unlock()
	stored(err)
}

func (s *queues) clocks() jobset.Clocks {
	now := time.Now()
	return jobset.Clocks{Now: now.Sub(s.began), Wall: time.Duration(now.UnixNano())}
}

// setAlarm needs s.mu.
func (s *queues) setAlarm() {
	at := s.clocks()
	wait, ok := s.jobs.UntilWake(at)
	if !ok || s.alarm != nil && s.alarmAt <= at.Now+wait {
		return
	}
	s.stopAlarm()
	s.alarmAt, s.alarm = at.Now+wait, time.AfterFunc(wait, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stopAlarm()
		s.jobs.Wake(s.clocks())
		s.setAlarm()
	})
}

func (s *queues) stopAlarm() {
	if s.alarm != nil {
		s.alarm.Stop()
		s.alarm = nil
	}
}

func (s *queues) Purge(_ context.Context, name string) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs.At = s.clocks()
	defer s.setAlarm()
	return s.jobs.Purge(name), nil
}

func (s *queues) List(context.Context) ([]backend.QueueInfo, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.jobs.List(), nil
}

func (s *queues) Cancel(queue string, id backend.ID, user string, done func(bool, error)) {
	s.mu.Lock()
	s.jobs.At = s.clocks()
	found := s.jobs.Cancel(queue, id, user)
	s.setAlarm()
	s.mu.Unlock()
	done(found, nil)
}

func (s *queues) Requeue(_ context.Context, from, to string, only backend.ID) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs.At = s.clocks()
	defer s.setAlarm()
	return s.jobs.Requeue(from, to, only), nil
}

func (s *queues) Jobs(_ context.Context, queue string, after uint64, limit, bytes int) (jobs []backend.JobInfo, more bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	jobs, more = s.jobs.Page(queue, after, limit, bytes)
	return jobs, more, nil
}

func (s *queues) Reserve(c backend.Claim) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs.Reserve(c)
}

func (s *queues) Greet(worker uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs.Greet(worker)
}

func (s *queues) Claim(c backend.Claim, done func(backend.Claimed, error)) {
	s.mu.Lock()
	_, claimed := s.jobs.Claim(c)
	s.mu.Unlock()
	done(claimed, nil)
}
