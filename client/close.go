package client

import (
	"context"
	"maps"
	"net/url"
	"time"

	"github.com/hermod-broker/hermod/internal/util/stack"
)

// closeTimeout is how long a Close waits for the broker to take its last frames.
const closeTimeout = 2 * time.Second

// Close ends the client and its subscriptions, within two seconds. Sends that are
// unanswered fail with [ErrClosed]. Jobs are dealt with as by [Subscription.Close], and
// those that are then still unanswered go back to their queues, as do those of workers. The
// error is always nil.
func (c *Client) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, c.cancel)()
	verb := closingAnswer()

	c.mu.Lock()
	subscriptions := maps.Clone(c.subscriptions)
	c.end(ErrClosed)
	for _, s := range subscriptions {
		s.inbox, s.size = nil, 0
	}
	for _, j := range c.jobs { // also those of subscriptions that the broker has ended
		j.sub.answerRunning(verb)
	}
	go c.closeSpare(c.err) // so that the two waits overlap; run waits for it
	c.awaitAnswers(ctx)
	if c.conn != nil {
		c.conn.enqueue(outgoing{goodbye: true})
	} else {
		c.cancel()
	}
	c.mu.Unlock()
	<-c.done
	return nil
}

// Close ends the subscription and drops the messages that Next has not returned. Jobs
// among them go back to the front of their queue, and have not failed.
//
// With [SubscribeOptions.Ack], the jobs that Next has returned can still be answered.
// Without it, Close acknowledges the last one, and waits up to two seconds for the broker
// to confirm that. A deferred Close that runs because of a panic nacks it instead.
// The error is always nil.
func (s *Subscription) Close() error {
	c, verb := s.client, closingAnswer()
	c.mu.Lock()
	defer c.mu.Unlock()
	s.end(ErrClosed)
	s.inbox, s.size = nil, 0
	if s.answerRunning(verb) {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		c.awaitAnswers(ctx)
	}
	return nil
}

func closingAnswer() string {
	if stack.Panicking() {
		return nackPath
	}
	return ackPath
}

// The methods below need client.mu.

// requestBeforeClose is [connection.request] for what decides the fate of jobs. A Close waits
// for its answer, since the broker may refuse it for the rate or have sent a job meanwhile.
func (conn *connection) requestBeforeClose(path string, query url.Values, body []byte, answer func(frame)) (ref uint64) {
	conn.due++
	return conn.request(path, query, body, func(f frame) {
		if answer != nil {
			answer(f)
		}
		if conn.due--; conn.due == 0 {
			conn.client.answered.broadcast()
		}
	})
}

func (c *Client) awaitAnswers(ctx context.Context) {
	_ = c.await(ctx, &c.answered, func() bool { return c.conn == nil || c.conn.due == 0 }) // unconfirmed jobs come again
}
