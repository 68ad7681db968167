package jobs

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/verdict"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// reply is what a lease has if its job is a call. It is guarded by Queues.mu.
type reply struct {
	topic   string
	parts   int  // the highest number so far
	counted bool // that is of the whole try, and not only of this connection

	storing    int    // counts the parts that the log has not answered
	afterParts func() // stores the verdict

	watching  bool
	stopWatch func()
}

type partWriter struct {
	lease *lease
	done  func(error)
}

// addPart needs Queues.mu, as does resultOf.
func (l *lease) addPart(req *wire.Request, done func(error), pending *acts) {
	if l.topic == "" {
		l.topic = wire.PartsTopic(l.queue, l.id)
	}
	l.parts, l.storing = max(l.parts, req.N), l.storing+1
	part := backend.Message{Topic: l.topic, Body: req.Body, Binary: req.Binary, Time: time.Now().UnixMilli(), Peer: uint64(wire.PlaceOf(l.try, req.N))}
	pending.parts, pending.writers = append(pending.parts, part), append(pending.writers, partWriter{l, done})
}

func (l *lease) resultOf(answer *wire.Request) backend.Result {
	result := backend.Result{Parts: max(l.parts, answer.N), Counted: answer.HasN || l.counted}
	if answer.Verb == wire.Ack {
		result.Body, result.Binary = string(answer.Body), answer.Binary
	}
	return result
}

// storeParts makes one batch of the parts in a row that go to one log.
func (q *Queues) storeParts(parts []backend.Message, writers []partWriter) {
	logOf := func(i int) hub.Store { return q.logs.Destination(wire.Endpoint{Topic: parts[i].Topic}).Store }
	for len(parts) > 0 {
		log, n := logOf(0), 1
		for n < len(parts) && logOf(n) == log {
			n++
		}
		q.storePartsIn(log, parts[:n], writers[:n])
		parts, writers = parts[n:], writers[n:]
	}
}

func (q *Queues) storePartsIn(log hub.Store, parts []backend.Message, writers []partWriter) {
	done := func(accepted int, err error) {
		var verdicts []func()
		q.mu.Lock()
		for _, w := range writers {
			if w.lease.storing--; w.lease.storing == 0 && w.lease.afterParts != nil {
				verdicts = append(verdicts, w.lease.afterParts)
			}
		}
		q.mu.Unlock()
		q.hub.CountReceived(parts[:accepted])
		for i, w := range writers {
			if i < accepted {
				w.done(nil)
			} else {
				w.done(err)
			}
		}
		for _, store := range verdicts {
			go store() // the back end may hold its locks
		}
	}
	if q.closed.Load() {
		done(0, hub.ErrShuttingDown)
	} else {
		log.Store(slices.Clip(parts), done)
	}
}

// settle is for a lease that has ended. The verdict on a call waits for its parts, so that whoever learns of the end can read them.
func (l *lease) settle(v backend.Verdict, done func(error)) {
	q := l.puller.worker.queues
	if l.job.Call == nil {
		q.Settle(l.job, v, done)
		return
	}
	store := func() {
		q.Settle(l.job, v, func(err error) {
			if errors.Is(err, backend.ErrCancelled) {
				err = errNotHeld
			}
			done(err)
		})
	}
	q.mu.Lock()
	stop, waits := l.stopWatch, l.storing > 0
	if waits {
		l.afterParts = store
	}
	if q.mu.Unlock(); stop != nil {
		stop()
	}
	if !waits {
		store()
	}
}

// watchCall has the worker told if its call is cancelled. Like a reservation, it is spared for a short job.
func (l *lease) watchCall() {
	q := l.puller.worker.queues
	q.mu.Lock()
	needless := !l.isRunning() || l.job.Call == nil || l.watching || q.closed.Load()
	if needless {
		q.mu.Unlock()
		return
	}
	name := backend.CallName{Key: l.job.Key, Own: true, Job: l.id}
	l.watching = true
	q.mu.Unlock()

	stop := q.calls.WatchCall(name, l.hearOfCall)
	q.mu.Lock()
	running := l.isRunning()
	l.stopWatch = stop
	if q.mu.Unlock(); !running {
		stop()
	}
}

func (l *lease) hearOfCall(call backend.Call, err error) {
	const retryPause = 500 * time.Millisecond
	w := l.puller.worker
	w.queues.mu.Lock()
	defer w.queues.mu.Unlock()
	switch {
	case !l.isRunning():
	case err != nil:
		l.watching = false
		l.timer.Reset(min(retryPause, time.Until(l.deadline)))
	case call.End != 0 || call.Job != l.id:
		path := cmp.Or(l.puller.path, wire.Pull.Path(l.queue))
		w.session.Door.Notify(wire.Notice{Kind: wire.Cancelled, Reply: wire.Reply{Path: path}, ID: l.id.String(), Try: l.try})
		l.end()
		go func() { // the back end may hold its locks
			l.release(verdict.Interrupted, 0)
			w.queues.request(l.queue)
		}()
	}
}
