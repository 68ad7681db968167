package jetstream

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
	"github.com/hermod-broker/hermod/internal/wire/codec"
)

// ledger is a node's part in a stream whose entries build a state, such as the jobs or the table.
// It loads the state, and keeps the stream short by snapshots.
type ledger[R state] struct {
	journal *journal.Journal
	node    backend.Node
	alone   bool
	holds   string // names the state in the log
	fresh   func() R
	joined  atomic.Bool // the replica has all that was in the stream when this node began to read

	mu        sync.Mutex
	replica   R // nil while it is being loaded
	loader    *loader[R]
	quota     quota
	pending   int      // operations of this node that are not applied yet
	postponed []func() // writes those of them that came back during the loading
	// checkpointing is set from when this node calls for a checkpoint until it has lost
	// the race or written the snapshot.
	checkpointing bool
	draft         *draft
	closed        bool
	snapshots     sync.WaitGroup
}

// state is a pointer to what a ledger's entries build.
type state interface {
	comparable
	progress() *history
	// apply returns the outcome of each item.
	apply(*journal.Entry) []outcome
	// snapshot returns the items that describe the state as it is now. They are encoded as
	// they are asked for, and the state may change meanwhile.
	snapshot() iter.Seq[[]byte]
	// restore reads records into a new state, and reports whether the last was among them.
	restore(*codec.Reader) (complete bool)
	// live is at least what a snapshot takes.
	live() int64
	checkpointDue() bool
}

// history is what every state knows of its stream.
type history struct {
	seq     uint64 // of the entry being applied
	clock   journal.Clock
	writers writers

	checkpoint uint64 // the entry at which the last one was called for
	written    int64  // bytes since then
}

func (h *history) progress() *history { return h }

// advance moves on to an entry, and reports whether it is late.
func (h *history) advance(e *journal.Entry) (late bool) {
	before := h.clock.Now
	h.seq = e.Seq
	h.clock.Advance(e)
	return h.writers.note(e, before, h.clock.Now)
}

// applyItems carries out the operations that all ledgers have, and leaves the others to operate.
func (h *history) applyItems(e *journal.Entry, late bool, operate func(operation, []byte) outcome) []outcome {
	h.written += entryOverhead
	outcomes := make([]outcome, len(e.Items))
	for i, item := range e.Items {
		if late {
			outcomes[i].err = errLate
			continue
		}
		op := operationOf(item)
		if len(item.Data) == 0 || op == opSnapshot {
			continue
		}
		h.written += int64(len(item.Data))
		switch op { //nolint:exhaustive // the others are the state's
		case opCheckpoint:
			in := codec.NewReader(item.Data[1:])
			if outcomes[i].won = in.Uint() == h.checkpoint && in.Err() == nil; outcomes[i].won {
				h.checkpoint, h.written = e.Seq, 0
			}
			outcomes[i].err = in.Err()
		case opAsk:
			h.written = 1 << 60
		default:
			outcomes[i] = operate(op, item.Data[1:])
		}
	}
	return outcomes
}

// outcome is what an operation did, for the node that waits for it.
type outcome struct {
	jobs      []backend.Message // of a push, with their IDs
	accepted  int               // of those
	count     int               // of the jobs that were purged or requeued
	id        backend.ID        // of a write to the table
	claim     *claimOutcome
	overruled bool // the verdict came after its call had ended
	won       bool // the checkpoint is this node's to make
	void      bool // the verdict came after its lease was over, or there was no job to cancel
	err       error
}

// waiter is a [journal.Waiter] that is first given its operation's outcome.
type waiter struct {
	outcome outcome
	done    func(outcome, error)
}

func (w *waiter) Done(err error) { w.done(w.outcome, err) }

var errNotLoaded = errors.New("the stored data is being loaded")

func (l *ledger[R]) health() journal.Health {
	h := l.journal.Health()
	if h.Err == nil && !l.joined.Load() {
		h.Err = errNotLoaded
	}
	return h
}

func (l *ledger[R]) await(ctx context.Context, op []byte) (outcome, error) {
	return await(ctx, l.journal, op)
}

func await(ctx context.Context, j *journal.Journal, op []byte) (outcome, error) {
	return awaitOutcome(ctx, func(done func(outcome, error)) { j.Write(op, &waiter{done: done}) })
}

// awaitOutcome starts a write and waits for its outcome. The end of ctx ends only the wait.
func awaitOutcome(ctx context.Context, write func(done func(outcome, error))) (outcome, error) {
	results := make(chan outcome, 1)
	write(func(o outcome, err error) {
		o.err = err
		results <- o
	})
	select {
	case o := <-results:
		return o, o.err
	case <-ctx.Done():
		return outcome{}, ctx.Err()
	}
}

func (l *ledger[R]) restart() {
	l.mu.Lock()
	defer l.mu.Unlock()
	var none R
	l.replica, l.loader, l.draft = none, nil, nil
	l.quota.stored, l.quota.first = 0, 0
	l.joined.Store(false)
}

// read calls apply with l.mu held, unless the entry goes into the loading, and answers this node's items.
func (l *ledger[R]) read(e *journal.Entry, apply func(*journal.Entry) []outcome) {
	l.node.Follower.Pace(func() {
		var outcomes []outcome
		l.mu.Lock()
		if l.quota.count(e); l.hasReplica() || l.load(e) {
			outcomes = apply(e)
		}
		l.mu.Unlock()
		for i, item := range e.Items {
			answer(item.Waiter, outcomes, i)
		}
	})
}

func answer(w journal.Waiter, outcomes []outcome, i int) {
	result := outcome{err: errNotLoaded}
	if outcomes != nil {
		result = outcomes[i]
	}
	switch w := w.(type) {
	case nil:
		return
	case *waiter:
		w.outcome = result
	case *part:
		w.accepted = result.accepted
		for i := range result.jobs {
			w.messages[i].ID = result.jobs[i].ID
		}
	}
	w.Done(result.err)
}

// The rest needs l.mu.

func (l *ledger[R]) hasReplica() bool {
	var none R
	return l.replica != none
}

func (l *ledger[R]) applyToReplica(e *journal.Entry) []outcome {
	outcomes := l.replica.apply(e)
	l.followDraft(e)
	if e.Malformed || slices.ContainsFunc(outcomes, func(o outcome) bool { return errors.Is(o.err, codec.ErrMalformed) }) {
		l.node.Logger.Error("the stream of "+l.holds+" has an entry that cannot be read, which is passed over", "sequence", e.Seq)
	}
	return outcomes
}

// load reports whether there now is a replica for e to be applied to.
//
// If the stream has neither its start nor a snapshot, something other than Hermod has cut
// it. Nodes that were running have not noticed, so this one asks them for a snapshot:
// to go on from what is left would be to disagree with them.
func (l *ledger[R]) load(e *journal.Entry) bool {
	const patience = 3 * time.Second
	if l.loader == nil && e.Seq == 1 {
		l.replica = l.fresh()
		return true
	}
	if l.loader == nil {
		l.loader = newLoader(l.fresh)
	}
	switch l.replica = l.loader.add(e); {
	case l.hasReplica() || !e.Own:
	case !l.loader.asked():
		l.journal.Write(opAsk.writer(), journal.Unheeded)
	case l.alone || time.Since(l.loader.quietSince) >= patience:
		l.node.Logger.Error("the start of the stream of "+l.holds+" is missing, so "+l.holds+" from before it are lost", "sequence", l.loader.entries[0].Seq)
		l.replica = l.loader.replay(l.fresh(), 0)
	}
	if l.hasReplica() {
		l.loader = nil
		l.journal.Write(nil, journal.Unheeded) // to join with
	}
	return false
}

// endLoading comes before this node's first entry after loading is applied.
func (l *ledger[R]) endLoading() {
	for _, resume := range l.postponed {
		resume()
	}
	l.postponed = nil
	l.joined.Store(true)
}

// insist writes an operation until it is applied, and then calls applied with l.mu held.
// A write that failed may have been stored, so a repeat of op must do no harm.
func (l *ledger[R]) insist(op []byte, applied func(outcome)) { _ = l.insistAndTell(op, applied, nil) }

// insistAndTell also passes the outcome of the first write to tell, if that is not nil, with
// no lock held. After an error, which is for good, it calls neither.
func (l *ledger[R]) insistAndTell(op []byte, applied func(outcome), tell func(error)) error {
	err := l.journal.TryWrite(op, &waiter{done: func(o outcome, err error) {
		l.mu.Lock()
		switch l.pending--; {
		case err == nil:
			applied(o)
		case errors.Is(err, errNotLoaded):
			l.postponed = append(l.postponed, func() { l.insist(op, applied) })
		case errors.Is(err, codec.ErrMalformed): // it is logged, and would be as bad again
		default:
			l.insist(op, applied)
		}
		l.mu.Unlock()
		if err == nil && o.void {
			err = errLeaseOver
		} else if err == nil && o.overruled {
			err = backend.ErrCancelled
		}
		if tell != nil {
			tell(err)
		}
	}})
	if err == nil {
		l.pending++
	}
	return err
}
