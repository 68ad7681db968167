package hub

import (
	"slices"
	"sync"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire"
)

// fenceTime is enough to read and refuse what a client sent before it knew of a failure.
const fenceTime = 2 * time.Second

var errFenced = wire.Errorf(wire.Unavailable, "an earlier send of this connection failed, and this one must not overtake it: retry them in order")

// fence keeps a session's sends in order when one has failed: it refuses the later ones until
// that one is retried. It also ends by itself, since a client may have no keys or may not retry.
type fence struct {
	retry backend.Key // of the send that failed
	batch uint64      // the number of the batch that it was in
	until time.Time
}

// fences exists only once a send of the session has failed.
type fences struct {
	mu      sync.Mutex
	byStore map[Store]fence // that of nil stands before all stores
}

// raiseFence follows the failure of the batch's message at.
func (b *batch) raiseFence(at int, cause *wire.Error) {
	if cause.IsFinal() {
		return
	}
	if b.session.fences.Load() == nil {
		b.session.fences.CompareAndSwap(nil, &fences{byStore: make(map[Store]fence)})
	}
	all, now := b.session.fences.Load(), time.Now()
	all.mu.Lock()
	defer all.mu.Unlock()
	store := b.to.Store
	if cause.IsMoving() { // its retry will go to another one
		store = nil
	}
	f := all.byStore[store]
	// A batch that is refused at once can be answered before an earlier one, whose retry must come first.
	if !now.Before(f.until) || b.number < f.batch {
		f.retry, f.batch = b.messages[at].Key, b.number
	}
	f.until = now.Add(fenceTime)
	all.byStore[store] = f
}

// passFence refuses the messages that a fence stops, and reports whether any are left.
func (b *batch) passFence() bool {
	all := b.session.fences.Load()
	if all == nil {
		return true
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, store := range []Store{nil, b.to.Store} {
		stopped := 0
		if f := all.byStore[store]; time.Now().Before(f.until) {
			for stopped < len(b.messages) && (f.retry == backend.Key{} || b.messages[stopped].Key != f.retry) {
				b.session.Door.Notify(wire.Failure(b.replies[stopped], errFenced))
				stopped++
			}
		}
		b.messages, b.replies = slices.Delete(b.messages, 0, stopped), slices.Delete(b.replies, 0, stopped)
		b.asked = b.asked[min(stopped, len(b.asked)):]
		if len(b.messages) == 0 {
			return false
		}
		delete(all.byStore, store)
	}
	return true
}

// drain reports whether the session has nothing in flight. Until it has had none since an endpoint moved,
// a send to the new store could overtake one that the old store is about to refuse.
func (s *Session) drain() bool {
	if s.inFlight.bytes.Load() > 0 {
		return false
	}
	s.drained = s.hub.Uptime()
	return true
}
