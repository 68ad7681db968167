package state

import (
	"time"
	"unicode/utf8"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/table"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Copy is another broker that keeps the whole table, through a session's outbox. Its methods
// say what those of [backend.Replica] do. They run under the state's lock, so they must neither block nor call it.
type Copy interface {
	Reload()
	// Restore reports false if the outbox has no room for the part.
	Restore(part []byte) (room bool)
	// Loaded is also called when a copy that needed no reload has first been sent all changes.
	Loaded()
	// Fail says that it cannot start.
	Fail(error)
}

// Replication is the reader of a [Copy]. It sends the entries in the order of their ids, since
// the other broker's watchers rely on that. It is guarded by State.mu.
type Replication struct {
	reader
	to      Copy
	floor   uint64 // deletions up to here do not concern a copy that was begun there
	mark    uint64 // of the last epoch that it was sent
	loading bool
	actions []func(sent bool) // for when it is up to date
}

// Replicate sends what has changed after a position, or else the whole table.
func (st *State) Replicate(s *hub.Session, to Copy, after backend.ID) (*Replication, error) {
	r := &Replication{to: to, loading: true}
	r.reader = reader{state: st, session: s, refiller: r}
	return r, s.SubscribeTo(hub.SourceFunc(func(*hub.Session, *wire.Request) (hub.Subscription, func(), error) {
		st.mu.Lock()
		defer st.mu.Unlock()
		r.join(wholeTable)
		return r, func() {
			st.CatchUp(func(err error) {
				// If no table can be had at all, the copy is of an empty one. To fail would take
				// messages and jobs from the other broker too.
				if err != nil && !wire.AsError(err).IsFinal() {
					to.Fail(err)
				} else {
					r.begin(after)
				}
			})
		}, nil
	}), &wire.Request{Endpoint: r.Endpoint()})
}

func (r *Replication) begin(after backend.ID) {
	st := r.state
	st.mu.Lock()
	defer st.mu.Unlock()
	switch {
	case !r.start():
	case st.table.Has(after) && after.Seq >= st.table.Horizon():
		r.position = after.Seq
		r.feed.reachBack(st.table, r.position)
	default:
		r.reload()
	}
}

func (r *Replication) reload() {
	st := r.state
	r.position, r.floor, r.mark, r.loads, r.loading = 0, st.table.Head().Seq, 0, st.loads, true
	r.feed.reachBack(st.table, 0)
	r.to.Reload()
}

// WhenCurrent calls do once the copy has been sent all that has changed, or with false if the
// replication ends first. The caller must bound how many wait. It is called as a Copy's methods are.
func (r *Replication) WhenCurrent(do func(sent bool)) {
	r.state.mu.Lock()
	defer r.state.mu.Unlock()
	if r.actions = append(r.actions, do); r.feed.readers.Get(&r.reader) == nil {
		r.act(false)
	}
	r.wake()
}

func (r *Replication) act(sent bool) {
	for _, do := range r.actions {
		do(sent)
	}
	r.actions = nil
}

// Refill implements [hub.Refiller].
func (r *Replication) Refill() (room bool) {
	st := r.state
	st.mu.Lock()
	defer st.mu.Unlock()
	if r.hasLost(max(r.position, r.floor)) {
		r.reload()
	}
	var part table.Part
	head, position, finished := st.table.Head(), r.position, true
	if r.mark != head.Mark {
		part.Epochs(st.table)
	}
	for seq, e := range r.feed.changes.After(r.position) {
		if finished = position == r.position || len(part.Writer) < st.pageSize(); !finished {
			break
		}
		position = seq
		part.Entry(e)
	}
	if finished && position < head.Seq {
		position = head.Seq
		part.Head(head)
	}
	if r.loading && r.floor > 0 {
		part.Horizon(st.table.Horizon())
	}
	if len(part.Writer) > 0 && !r.to.Restore(part.Writer) {
		return false
	}
	if r.position, r.mark = position, head.Mark; finished {
		r.finish()
	}
	return true
}

func (r *Replication) finish() {
	if r.loading {
		r.loading = false
		r.to.Loaded()
	}
	r.act(true)
	r.rest()
}

// Endpoint implements [hub.Subscription].
func (*Replication) Endpoint() wire.Endpoint {
	return wire.Endpoint{Route: wire.Get, Topic: wholeTable}
}

// Path implements [hub.Subscription].
func (*Replication) Path() string { return "" }

// Repeat implements [hub.Subscription]. No request can name a replication.
func (*Replication) Repeat(*wire.Request) error { return nil }

// End implements [hub.Subscription].
func (r *Replication) End() []wire.Reply {
	r.state.mu.Lock()
	defer r.state.mu.Unlock()
	r.end()
	r.act(false)
	return nil
}

// Adopt makes the item of another broker's write one of this node's, under this node's quota. It refuses
// one that no client could have caused.
func (st *State) Adopt(item []byte) ([]byte, error) {
	w, err := table.ParseItem(item)
	public, limit := table.SpaceOf(w.Topic) == "", st.hub.MaxBody()
	switch {
	case err != nil, len(item)-len(w.Body) > backend.TableOverhead, !w.Binary && !utf8.Valid(w.Body):
		return nil, errMalformed
	case public && len(w.Body) > limit:
		return nil, wire.Errorf(wire.TooLarge, "a body is %d bytes long; the upstream's limit is %d", len(w.Body), limit)
	case public:
		w.Quota, err = st.quota.Load(), wire.Set.CheckTopic(w.Topic)
	}
	// The other broker's clock may be wrong, and would then expire values and keys for everyone.
	var ttl time.Duration
	if w.Expires != 0 {
		ttl = time.Duration(min(max(w.Expires-w.Time, 1), wire.MaxTTL.Milliseconds())) * time.Millisecond
	}
	return st.item(&w, ttl), err
}
