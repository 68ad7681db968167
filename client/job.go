package client

import (
	"cmp"
	"context"
	"net/url"
	"strconv"
	"time"
)

const (
	ackPath   = "/multi/ack"
	nackPath  = "/multi/nack"
	touchPath = "/multi/touch"

	defaultJobTimeout = 30 * time.Second
	touchesPerTimeout = 3
)

// job is one try of a job, which only the link that it came on can answer.
type job struct {
	link  *link
	sub   *Subscription
	name  jobName
	query url.Values // names the try

	// Guarded by client.mu.
	waiting bool // in the inbox
	toucher *time.Timer
}

// jobName is the same for every try of a job.
type jobName struct{ path, id string }

// Ack tells the broker that the job is done. [ErrNotFound] says that the client no
// longer held it, as after a reconnect, so the job may run again. Ack does nothing for
// a message of a subscription without [SubscribeOptions.Ack].
func (m Message) Ack(ctx context.Context) error { return m.answer(ctx, ackPath) }

// Nack gives the job back, to be offered again after a pause. It is otherwise like
// [Message.Ack].
func (m Message) Nack(ctx context.Context) error { return m.answer(ctx, nackPath) }

// answer is sent even if ctx has ended, or the job would be kept alive for good.
func (m Message) answer(ctx context.Context, verb string) error {
	j := m.job
	if j == nil {
		return nil
	}
	c, result := j.link.client, make(chan error, 1)
	c.mu.Lock()
	if c.err != nil {
		result <- c.err
	} else if !j.answer(verb, func(f frame) { result <- f.err() }) {
		result <- refusal(ErrNotFound, "the job was answered already, or has gone back to its queue")
	}
	c.mu.Unlock()
	return j.link.wait(ctx, result, refusal(ErrNotFound, "the connection ended before the answer was confirmed, so the job may run again"))
}

func (s *Subscription) jobTimeout() time.Duration {
	return cmp.Or(s.request.Timeout, defaultJobTimeout)
}

// takeJob needs client.mu.
func (st *stream) takeJob(m Message) {
	s := st.sub
	j := &job{link: st.link, sub: s, name: jobName{s.request.Path, m.ID}, query: url.Values{"id": {m.ID}, "try": {strconv.Itoa(m.Try)}}}
	if timedOut := j.link.jobs[j.name]; timedOut != nil {
		timedOut.release()
	}
	j.link.jobs[j.name] = j
	j.toucher = time.AfterFunc(s.jobTimeout()/touchesPerTimeout, j.touch)
	switch {
	case s.client.err != nil: // it goes back as the link closes
	case s.seen.has(m.ID): // Next has returned it, but the ack was lost
		j.answer(ackPath, nil)
	case s.err != nil:
		j.answer(nackPath, nil)
	default:
		j.waiting, m.job = true, j
		st.advance("")
		s.push(entry{Message: m})
	}
}

// touch has one request out at a time, so none pile up on a slow link.
func (j *job) touch() {
	c := j.link.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if !j.held() {
		return
	}
	j.link.request(touchPath+j.sub.request.Path, j.query, nil, func(f frame) {
		switch {
		case !j.held():
		case f.err() != nil: // it has timed out, or a new token does not cover it
			j.release()
		default:
			j.toucher.Reset(j.sub.jobTimeout() / touchesPerTimeout)
		}
	})
}

// The methods below need client.mu.

func (j *job) held() bool { return j.link.jobs[j.name] == j }

// answer reports false if the job is no longer the client's to answer.
func (j *job) answer(verb string, answered func(frame)) bool {
	if !j.held() {
		return false
	}
	j.release()
	j.link.request(verb+j.sub.request.Path, j.query, nil, answered)
	return true
}

// release is only for a job that is held.
func (j *job) release() {
	delete(j.link.jobs, j.name)
	j.toucher.Stop()
	if j.waiting {
		j.waiting = false
		j.sub.withdraw(j)
	}
}
