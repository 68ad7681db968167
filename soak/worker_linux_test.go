package soak

import (
	"errors"
	"fmt"
	"time"
)

const (
	plainWorker = "pull by socket"
	ackedWorker = "pull with ack"

	jobsDone    = ": jobs done"
	jobsNacked  = ackedWorker + ": jobs given back"
	jobsIgnored = ackedWorker + ": jobs left to time out"
	jobsDropped = ackedWorker + ": jobs in hand at a reset"
	jobsRetried = ackedWorker + ": jobs that came again"
)

type worker struct {
	*client
	room *room
}

func (r *run) startWorkers(m *room, acked bool) {
	r.queues = append(r.queues, m)
	r.tally.expect(plainWorker+jobsDone, plainWorker+": left cleanly", ackedWorker+jobsDone, jobsNacked, jobsIgnored, jobsDropped, jobsRetried)
	for range receiversPerRoom {
		w := &worker{r.newClient("worker of " + m.receivePath), m}
		visit := w.plainly
		if acked {
			w.expectLeaving(ackedWorker)
			visit = w.withAcks
		}
		r.workers.Go(func() { w.comeAndGo(r.working, visit, w.briefly) })
	}
}

// plainly always leaves cleanly, since a job that was written to it counts as done.
func (w *worker) plainly(c *conn, until time.Time) error {
	if err := c.open(w.room.receivePath, upgrade); err != nil {
		return err
	}
	do := func(body string) {
		switch again := w.finish(plainWorker, body); {
		case again && w.edge.lastLogged(logLongAway).IsZero():
			w.fail("%s got the job %.40q, which was done before", w.name, body)
		case again: // the hub takes back the jobs of an edge that stays away
			w.tally.count(plainWorker + ": jobs done twice after a long outage of the link")
		}
	}
	err := errQuiet
	for errors.Is(err, errQuiet) && w.working.Err() == nil && time.Now().Before(until) {
		err = c.drain(w.soon(), do)
	}
	if errors.Is(err, errQuiet) {
		w.tally.count(plainWorker + ": left cleanly")
		err = c.part(do)
	}
	if err != nil {
		w.room.writeOffJobs()
	}
	return err
}

func (w *worker) withAcks(c *conn, until time.Time) error {
	options := fmt.Sprintf("?ack=1&prefetch=4&timeout=%d\r\n", (w.life / 10).Milliseconds())
	if err := c.open("/multi?meta=1", upgrade); err != nil {
		return err
	}
	if err := errors.Join(c.send(w.room.receivePath+options), c.send(w.room.receivePath+"/dead"+options)); err != nil {
		return err
	}
	for w.working.Err() == nil && time.Now().Before(until) {
		message, err := c.receive(w.soon())
		if errors.Is(err, errQuiet) {
			continue
		} else if err != nil {
			return err
		}
		switch job := parseEnvelope(message); {
		case job.isUnavailable():
			return errUnavailable
		case job.is("error") && job.Get("code") != "not_found": // which answers an ack that came too late
			w.fail("%s got %q", w.name, message)
		case job.is(""):
		case w.blunders(job):
			w.tally.count(jobsDropped)
			return nil
		default:
			w.answer(c, job)
		}
	}
	return w.leave(c, ackedWorker, w.oneIn(2))
}

// blunders spares retries, whose back-off would hold up the end of the run.
func (w *worker) blunders(job envelope) bool { return job.Get("try") == "1" && w.oneIn(20) }

// answer leaves a failure for the next read to find.
func (w *worker) answer(c *conn, job envelope) {
	say := func(verb string) {
		_ = c.send("/multi/" + verb + job.path + "?id=" + job.Get("id") + "&try=" + job.Get("try") + "\r\n")
	}
	switch blunder := w.blunders(job); {
	case blunder && w.oneIn(2):
		w.tally.count(jobsIgnored)
	case blunder:
		w.tally.count(jobsNacked)
		say("nack")
	default:
		if job.Get("try") != "1" {
			w.tally.count(jobsRetried)
			say("touch")
		}
		w.finish(ackedWorker, job.body)
		say("ack")
	}
}

func (w *worker) finish(kind, body string) (again bool) {
	sender, n, ok := w.room.identify(body)
	if !ok {
		w.fail("%s got %.200q, which nobody sent there", w.name, body)
		return false
	}
	w.tally.count(kind + jobsDone)
	s := &w.room.sources[sender]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done == nil {
		s.done = map[int]bool{}
	}
	again, s.done[n] = s.done[n], true
	return again
}

// writeOffJobs is for a plain worker that was cut off, and may have taken any job with it.
func (m *room) writeOffJobs() {
	for i := range m.sources {
		s := &m.sources[i]
		s.mu.Lock()
		s.settled = s.begun
		s.mu.Unlock()
	}
}

// firstUndone returns 0 if all accepted jobs are done.
func (s *source) firstUndone() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; s.settled < s.accepted; s.settled++ {
		if !s.done[s.settled+1] {
			return s.settled + 1
		}
	}
	return 0
}

func (r *run) awaitJobs() {
	for _, m := range r.queues {
		for i := range m.sources {
			s := &m.sources[i]
			if !r.eventually(func() bool { return s.firstUndone() == 0 }) && r.sound.Err() == nil {
				r.fail("lost job: number %d from the %s to %s was accepted, and never done", s.firstUndone(), sendingDoors[i], m.sendPath)
			}
		}
	}
}
