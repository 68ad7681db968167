// Package state is the pattern of /set and /get: each topic has at most one value, and a watcher
// is never left with a stale one.
//
// A write goes from [State.Store] to the back end, which applies it to the replica of every node.
// That changes the node's table, notes the change on the feeds of its topic and of each parent,
// and wakes their readers. A reader is only a position: whenever its outbox has room, it is sent
// the entries that are newer. So a slow one skips replaced values, and holds no memory.
//
// Locks are taken in this order:
//
//	the session's → the back end's → State.mu
package state

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/table"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/util/shrinkmap"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Config has no defaults.
type Config struct {
	// Backend is nil if the back end has no table.
	Backend backend.Table
	// Quota is the most bytes of clients' values.
	Quota int64
	// Retain is how long a deletion is remembered, for watchers that resume.
	Retain time.Duration
	// Edge is set if the writes go to another broker, which then sees to their expiry.
	Edge bool
}

// ErrUnsupported refuses all that needs a table on a back end that has none.
var ErrUnsupported = wire.Errorf(wire.NotFound, "this broker's back end cannot keep values: it does not implement backend.Table")

var errMalformed = wire.Errorf(wire.BadRequest, "a write of the table is malformed")

// State is a node's view of the table. It is a [hub.Pattern], and safe for concurrent use.
type State struct {
	config Config
	hub    *hub.Hub
	run    atomic.Uint64 // see [table.Write]
	quota  atomic.Int64  // that of the config, unless the back end has lowered it
	room   atomic.Int64  // for a private space, or zero if the back end has set no limit
	resets atomic.Int64

	mu        sync.Mutex
	table     *table.Table
	staged    *table.Table // the copy that is being loaded, if any
	loads     uint32       // counts the times that table was replaced by one with another head
	feeds     shrinkmap.Map[string, *feed]
	observers map[string]Observer // by space
	lastPage  lastPage
	sweeper   sweeper
	// tombstoneBytes is the most that those may take.
	tombstoneBytes int64
}

// New returns a state that has not been loaded. Its back end is then to be opened with [State.Replica].
func New(h *hub.Hub, config Config) *State {
	st := &State{config: config, hub: h, table: table.New(), observers: make(map[string]Observer)}
	st.quota.Store(config.Quota)
	st.tombstoneBytes = max(config.Quota/4, leastTombstoneBytes)
	st.Replica().Reload()
	return st
}

// Destination implements [hub.Sink].
func (st *State) Destination(wire.Endpoint) hub.Destination { return hub.Destination{Store: st} }

// Compose implements [hub.Sink]. A message has no room for the conditions of a write, so its
// body becomes the whole write, until Store has done with it.
func (st *State) Compose(m *backend.Message, req *wire.Request, _ *hub.Sender) {
	w := table.Write{Op: table.Set, Message: *m, Quota: st.quota.Load()}
	switch {
	case req.Delete && req.Tree:
		w.Op, w.Body = table.DeleteTree, nil
	case req.Delete:
		w.Op, w.Body = table.Delete, nil
	}
	if id, ours := backend.ParseID(req.If); req.If == wire.IfNone {
		w.If = new(backend.ID)
	} else if ours && id != (backend.ID{}) {
		w.If = &id
	} else if req.If != "" {
		w.If = &unknownID
	}
	m.Body = st.item(&w, req.TTL)
}

// unknownID is one that no table has.
var unknownID = backend.ID{Seq: 1<<64 - 1}

// item completes a write of this node. A ttl of zero is none.
func (st *State) item(w *table.Write, ttl time.Duration) []byte {
	if w.Time, w.Run = time.Now().UnixMilli(), st.run.Load(); ttl > 0 {
		w.Expires = w.Time + ttl.Milliseconds()
	}
	if st.config.Edge && w.Key == (backend.Key{}) { // A link repeats a write whose answer it has lost.
		for i := range len(w.Key) - 2 { // The two zeros at the end keep it from pushing out a client's key.
			w.Key[i] = byte(rand.Uint32()) //nolint:gosec // it is no secret
		}
	}
	return w.Item()
}

// Store implements [hub.Store].
func (st *State) Store(messages []backend.Message, done backend.Done) {
	writes := make([]backend.TableWrite, len(messages))
	for i := range messages {
		writes[i].Item, messages[i].Body = messages[i].Body, table.ItemBody(messages[i].Body)
	}
	st.WriteItems(writes, func() {
		var refusals hub.BatchError
		accepted := len(writes)
		for i, w := range writes {
			switch {
			case w.Err == nil:
				messages[i].ID = w.ID
				continue
			case refusals == nil:
				refusals, accepted = make(hub.BatchError, len(writes)), i
			}
			refusals[i] = w.Err
		}
		if refusals == nil {
			done(accepted, nil)
		} else {
			done(accepted, refusals)
		}
	})
}

// WriteItems is [backend.Table.WriteTable].
func (st *State) WriteItems(writes []backend.TableWrite, done func()) {
	if st.config.Backend != nil {
		st.config.Backend.WriteTable(writes, done)
		return
	}
	for i := range writes {
		writes[i].Err = ErrUnsupported
	}
	done()
}

// Write makes a write of the broker's own, as to a private space, and waits for its id. It fills in the
// time and the run. A ttl of zero is none, and binding is as in [backend.TableWrite].
func (st *State) Write(ctx context.Context, w table.Write, ttl time.Duration, binding bool) (backend.ID, error) {
	writes := []backend.TableWrite{{Item: st.item(&w, ttl), Binding: binding}}
	if err := await(ctx, func(done func(error)) { st.WriteItems(writes, func() { done(writes[0].Err) }) }); err != nil {
		return backend.ID{}, err
	}
	return writes[0].ID, nil
}

// PrivateQuota is the quota that a private space wants, or less if the back end has little room.
func (st *State) PrivateQuota(wanted int64) int64 { return min(wanted, cmp.Or(st.room.Load(), wanted)) }

func await(ctx context.Context, start func(done func(error))) error {
	result := make(chan error, 1)
	start(func(err error) { result <- err })
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
