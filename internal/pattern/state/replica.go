package state

import (
	"iter"
	"math/rand/v2"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/table"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Replica returns the state as its back end sees it.
func (st *State) Replica() backend.Replica { return replica{st} }

type replica struct{ *State }

// Reload begins a new run, since the store may have lost its end and will count on from there.
func (st replica) Reload() {
	st.run.Store(rand.Uint64() | 1) //nolint:gosec // it must differ between runs, but is no secret
	st.mu.Lock()
	defer st.mu.Unlock()
	st.staged = table.New()
}

func (st replica) Restore(part []byte) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	defer st.tidy()
	return st.target().Restore(part)
}

func (st replica) Loaded() {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.staged == nil {
		return
	}
	if st.staged.Head() != st.table.Head() {
		st.loads++
		for f := range st.feeds.Values() {
			f.restart(st.staged.Head().Seq)
		}
	}
	for f := range st.feeds.Values() { // the new table may have pruned more, even if it has the same head
		f.horizon = max(f.horizon, st.staged.Horizon())
	}
	st.table, st.staged = st.staged, nil
	st.table.Changed = st.changed
	for space, o := range st.observers {
		o.Loaded(st.table.Tree(space, ""))
	}
	st.tidy()
}

func (st replica) Apply(item []byte) (backend.ID, error) {
	w, err := table.ParseItem(item)
	if err != nil {
		return backend.ID{}, errMalformed
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	defer st.tidy()
	return st.target().Apply(&w)
}

func (st replica) Snapshot(partSize int) iter.Seq[[]byte] {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.target().Snapshot(partSize)
}

func (st replica) Size() int64 {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.target().Size()
}

// Limit leaves half for tombstones, keys and the broker's own spaces.
func (st replica) Limit(bytes int64) int64 {
	st.quota.Store(max(min(st.config.Quota, bytes/2), 1))
	st.room.Store(max(bytes/4, 1))
	st.mu.Lock()
	defer st.mu.Unlock()
	st.tombstoneBytes = min(st.tombstoneBytes, bytes/8)
	return st.quota.Load()
}

func (replica) Removes(item []byte) bool { return len(item) > 0 && table.Op(item[0]) != table.Set }

func (st replica) Position() backend.ID {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.staged != nil {
		return unknownID
	}
	return st.table.Head()
}

// Observer is shown the entries of a private space as this node learns of them. It is called with
// the state's lock held, so it must neither block nor call the state or a session.
type Observer interface {
	// Loaded replaces all that it has been shown. The entries include tombstones.
	Loaded(entries iter.Seq[*table.Entry])
	// Changed gets a new value or a tombstone.
	Changed(*table.Entry)
}

// Observe shows o a space, such as table.Private + "name", from now on. If the table has been loaded, Loaded comes at once.
func (st *State) Observe(space string, o Observer) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.observers[space] = o; st.table.Changed != nil {
		o.Loaded(st.table.Tree(space, ""))
	}
}

// Everything below needs st.mu.

func (st *State) target() *table.Table {
	if st.staged != nil {
		return st.staged
	}
	return st.table
}

func (st *State) changed(old, e *table.Entry) {
	for f := range st.feedsOf(e.Topic()) {
		f.add(old, e)
	}
	if space := table.SpaceOf(e.Topic()); st.observers[space] != nil {
		st.observers[space].Changed(e)
	}
}

// feedsOf yields the feeds that a topic's changes reach.
func (st *State) feedsOf(topic string) iter.Seq[*feed] {
	return func(yield func(*feed) bool) {
		if f := st.feeds.Get(wholeTable); f != nil && !yield(f) {
			return
		}
		for more := true; more; topic, more = wire.Parent(topic) {
			if f := st.feeds.Get(topic); f != nil && !yield(f) {
				return
			}
		}
	}
}
