package jobs

import (
	"slices"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/verdict"
)

const (
	// reviewPeriod is how often parked suspects are let go, for the workers of other nodes to have their chance.
	reviewPeriod = 250 * time.Millisecond
	// Fetched jobs go back once none has moved for fetchedPatience. They get no review before
	// then, since for a worker of many queues the reviews would cost more than the work.
	fetchedPatience = 5 * time.Second
	// With fewSuspects or fewer, their order does little to spread the failures. They then go back to
	// the queue as its last puller leaves, and are not kept for its return.
	fewSuspects = 16
)

// parking holds jobs of a queue that this node has taken and cannot place yet.
type parking struct {
	// suspects wait here while each ready worker has one already. In the queue they would hold up
	// the jobs behind them. One that comes again goes to the back, or a worker that keeps
	// dropping would give the same job all the failures.
	suspects []*backend.Job
	// fetched is jobs that came from afar to find the outboxes full. To send them back and
	// fetch them again would cost a write each time, or a crossing of the link.
	fetched []*backend.Job

	timer    *time.Timer
	periodic bool      // suspects have been here
	moved    time.Time // when a fetched job last did
	// Since the last review: how many suspects it let go, and how many have been parked.
	letGo, came int
}

// review lets some suspects go. If they come straight back no other node wants them, and the
// next try is with one; otherwise it is with several times as many as were taken.
func (q *Queues) review(queue string, parked *parking) {
	var back []*backend.Job
	q.mu.Lock()
	switch left := fetchedPatience - time.Since(parked.moved); {
	case q.parked.Get(queue) != parked:
	case q.closed.Load() || q.pullers.Get(queue)+q.blocked.Get(queue) == 0 || len(parked.fetched) > 0 && left <= 0:
		back = q.closeParking(queue)
	case !parked.periodic:
		parked.timer.Reset(left)
	default:
		n := min(max(4*(parked.letGo-parked.came), 1), len(parked.suspects))
		kept := len(parked.suspects) - n
		back, parked.suspects = slices.Clone(parked.suspects[kept:]), slices.Delete(parked.suspects, kept, kept+n)
		if parked.letGo, parked.came = n, 0; n+len(parked.fetched) == 0 {
			q.closeParking(queue)
		} else {
			parked.timer.Reset(reviewPeriod)
		}
	}
	q.mu.Unlock()
	if q.Release(verdict.Unsent, back...); len(back) > 0 {
		q.request(queue)
	}
}

// Everything below needs q.mu.

// bars reports whether the job must wait for the puller's worker to be rid of its suspect.
func (p *puller) bars(job *backend.Job) bool {
	w := p.worker
	if !job.Suspect || p.kind != ackPuller || !w.hasSuspect {
		return false
	}
	if w.barred == nil {
		w.barred = make(map[*puller]struct{})
	}
	w.barred[p] = struct{}{}
	return true
}

// admitSuspect follows the end of a worker's suspect.
func (w *Worker) admitSuspect() {
	for p := range w.barred {
		if w.hasSuspect {
			return
		}
		delete(w.barred, p)
		w.queues.offerParked(p.queue)
	}
}

func (q *Queues) park(job *backend.Job) {
	queue := job.Topic
	parked := q.parked.Get(queue)
	if parked == nil {
		parked = new(parking)
		parked.timer = time.AfterFunc(fetchedPatience, func() { q.review(queue, parked) })
		q.parked.Set(queue, parked)
	}
	if job.Suspect {
		if !parked.periodic {
			parked.periodic = true
			parked.timer.Reset(reviewPeriod)
		}
		parked.suspects, parked.came = append(parked.suspects, job), parked.came+1
	} else {
		if len(parked.fetched) == 0 {
			parked.moved = time.Now()
		}
		parked.fetched = append(parked.fetched, job)
	}
}

func (q *Queues) offerParked(queue string) {
	parked := q.parked.Get(queue)
	if parked == nil {
		return
	}
	fetched := len(parked.fetched)
	parked.suspects = q.offerInTurn(parked.suspects)
	if parked.fetched = q.offerInTurn(parked.fetched); len(parked.fetched) < fetched {
		parked.moved = time.Now()
	}
	if len(parked.suspects)+len(parked.fetched) == 0 {
		q.closeParking(queue)
	}
}

// offerInTurn returns the jobs from the first that is declined.
func (q *Queues) offerInTurn(jobs []*backend.Job) []*backend.Job {
	for len(jobs) > 0 && q.offer(jobs[0]) {
		jobs[0], jobs = nil, jobs[1:]
	}
	return jobs
}

// unpark returns nil unless such a job is parked.
func (q *Queues) unpark(queue string, wanted func(*backend.Job) bool) *backend.Job {
	parked := q.parked.Get(queue)
	if parked == nil {
		return nil
	}
	for _, jobs := range []*[]*backend.Job{&parked.suspects, &parked.fetched} {
		if i := slices.IndexFunc(*jobs, wanted); i >= 0 {
			job := (*jobs)[i]
			if *jobs = slices.Delete(*jobs, i, i+1); len(parked.suspects)+len(parked.fetched) == 0 {
				q.closeParking(queue)
			}
			return job
		}
	}
	return nil
}

// abandonParking follows the leaving of a queue's last puller.
func (q *Queues) abandonParking(queue string) []*backend.Job {
	if parked := q.parked.Get(queue); parked != nil && len(parked.suspects) > fewSuspects {
		return nil // until the next review
	}
	return q.closeParking(queue)
}

func (q *Queues) closeParking(queue string) []*backend.Job {
	parked := q.parked.Get(queue)
	if parked == nil {
		return nil
	}
	parked.timer.Stop()
	q.parked.Delete(queue)
	return append(parked.suspects, parked.fetched...)
}
