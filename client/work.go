package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	"github.com/hermod-broker/hermod/internal/wire"
)

// WorkOptions configures a [Worker]. The zero value runs one job at a time.
type WorkOptions struct {
	// Concurrency is how many calls of the function may be running, including those
	// whose context has ended.
	Concurrency int
	// Timeout is as [SubscribeOptions.Timeout].
	Timeout time.Duration
}

// Job is a job that a [Worker] runs.
type Job struct {
	// ID is the same on every try.
	ID string
	// Time is when the broker took the job in.
	Time time.Time
	// From is the subject of its sender's token, if any.
	From string
	// Body belongs to the function.
	Body []byte
	// Try counts the deliveries of the job, from 1.
	Try int
	// Call says that a caller can read what is written to the job, and its result.
	Call bool

	held *heldJob
}

// Write sends p to the caller as one part, which is text if it is valid UTF-8. It waits only
// while 1 MiB of the job's parts are unconfirmed, and drops p if the job is no call. It fails
// for a part over [Client.MaxBody], and once the job's context has ended.
func (j *Job) Write(p []byte) (int, error) {
	if j.held != nil {
		if err := j.held.write(p); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// Worker runs the jobs of one queue. It is safe for concurrent use.
type Worker struct {
	pull *Subscription
	base context.Context // has the values for each job's context
	do   func(context.Context, *Job) ([]byte, error)

	// Guarded by client.mu. A change is told to pull.changed.
	holding int             // how many of the client's held jobs are this worker's
	waiting []*heldJob      // not started yet; the broker sends no more than the concurrency
	running map[string]bool // by id, until do returns
	closed  error           // why its jobs were given back
}

// Work calls do for each job of a plain queue, on a goroutine of its own. It returns once the
// broker has the worker; ctx bounds only that wait. A client has one worker or subscription
// for a queue at a time, and another is [ErrConflict].
//
// If do returns no error, the job is done, and the bytes are the result of a call. Otherwise it
// has failed, with the error's text as the reason. A [Failure] can say more. A panic fails the job
// too, and is logged with its stack to [slog.Default].
//
// The worker keeps its jobs, their parts and their answers through a reconnect. The context of do
// ends when the job is no longer the worker's, and what do returns is then dropped. Its cause
// is [ErrCancelled] if the caller has cancelled.
func (c *Client) Work(ctx context.Context, queue string, do func(ctx context.Context, job *Job) ([]byte, error), options WorkOptions) (*Worker, error) {
	req, err := parseEndpoint(wire.SubscribeOptions{Prefetch: options.Concurrency, Timeout: options.Timeout}.AddTo(wire.Pull.Path(queue)))
	if err != nil {
		return nil, err
	}
	w := &Worker{base: context.WithoutCancel(ctx), do: do, running: make(map[string]bool)}
	w.pull = &Subscription{client: c, request: req, worker: w}
	if err := w.pull.open(ctx); err != nil {
		return nil, err
	}
	return w, nil
}

// Drain takes no more jobs, and returns once those that are running have returned and the
// broker has their answers. If ctx ends first, they go on.
func (w *Worker) Drain(ctx context.Context) error {
	c := w.pull.client
	c.mu.Lock()
	defer c.mu.Unlock()
	w.pull.end(ErrClosed)
	err := c.await(ctx, &w.pull.changed, func() bool { return w.holding+len(w.running) == 0 || w.closed != nil })
	return cmp.Or(err, w.closed)
}

// Close takes no more jobs, ends the contexts of those that are running, and gives them back to
// their queue, with no failure. It waits up to two seconds for the broker to confirm that, and
// does not wait for the functions. [Client.Close] closes every worker. The error is always nil.
func (w *Worker) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	c := w.pull.client
	c.mu.Lock()
	defer c.mu.Unlock()
	w.pull.end(ErrClosed)
	for _, h := range c.held {
		if h.worker == w {
			h.abandon(ErrClosed)
		}
	}
	_ = c.await(ctx, &w.pull.changed, func() bool { return w.holding == 0 || c.conn == nil }) // the next connection tells the broker
	return nil
}

// Wait returns why the worker takes no more jobs, such as [ErrForbidden], or [ErrClosed] after
// Drain or Close. If ctx ends first, it returns that error.
func (w *Worker) Wait(ctx context.Context) error {
	c := w.pull.client
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.await(ctx, &w.pull.changed, func() bool { return w.pull.err != nil })
	return cmp.Or(w.pull.err, err)
}

// run recovers from a panic, which would take the worker's other jobs down with this one.
func (w *Worker) run(h *heldJob, job *Job) {
	answer := answerFor(nil, errors.New("the worker's goroutine exited")) // stands only after runtime.Goexit
	defer func() {
		if value := recover(); value != nil {
			slog.ErrorContext(h.ctx, "a job made its worker panic",
				"queue", w.pull.request.Topic, "id", job.ID, "panic", value, "stack", string(debug.Stack()))
			answer = answerFor(nil, fmt.Errorf("panic: %v", value))
		}
		w.finish(h, answer)
	}()
	answer = answerFor(w.do(h.ctx, job))
}

func (w *Worker) finish(h *heldJob, answer *answer) {
	c := w.pull.client
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(w.running, h.name.id)
	h.finish(answer, ErrClosed)
	w.startWaiting()
	w.pull.changed.broadcast()
}

// The methods below need client.mu.

func (w *Worker) take(conn *connection, f frame) {
	c, m := w.pull.client, f.message()
	name := jobName{w.pull.request.Path, m.ID}
	if earlier := c.held[name]; earlier != nil {
		if earlier.servesNextTry() {
			earlier.try = m.Try
			earlier.holdOn(conn)
			return
		}
		earlier.drop(refusal(ErrNotFound, "the job was offered again"))
	}
	h := &heldJob{worker: w, name: name, try: m.Try, isCall: f.query.Get("call") == "1"}
	h.job = &Job{ID: m.ID, Time: m.Time, From: m.From, Body: m.Body, Try: m.Try, Call: h.isCall, held: h}
	h.ctx, h.cancel = context.WithCancelCause(w.base)
	c.held[name] = h
	w.holding++
	h.holdOn(conn)
	if w.pull.err != nil {
		h.finish(&answer{verb: returnPath}, ErrClosed)
		return
	}
	w.waiting = append(w.waiting, h)
	w.startWaiting()
}

// startWaiting passes over a job whose earlier try has yet to return.
func (w *Worker) startWaiting() {
	w.waiting = slices.DeleteFunc(w.waiting, func(h *heldJob) bool {
		if len(w.running) >= w.pull.prefetch() || w.running[h.name.id] {
			return false
		}
		w.running[h.name.id] = true
		go w.run(h, h.job)
		return true
	})
}

func (w *Worker) returnWaiting() {
	waiting := w.waiting
	w.waiting = nil
	for _, h := range slices.Backward(waiting) { // each goes to the front
		h.finish(&answer{verb: returnPath}, ErrClosed)
	}
}
