package backendtest

import (
	"bytes"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hermod-broker/hermod/backend"
)

// node plays the broker's part for one back end, and checks the rules that hold for
// every call.
type node struct {
	backend.Backend
	t         *testing.T
	table     backend.Table   // nil if the back end has none
	signals   backend.Signals // likewise
	replica   replica
	named     atomic.Pointer[node] // the follower of NamedLog
	reached   atomic.Bool
	following atomic.Bool // a call of the follower is under way

	mu        sync.Mutex
	origins   []backend.ID
	position  backend.ID
	log       []backend.Message
	delivered map[backend.ID]bool
	heard     map[string]bool
	wanted    map[string]int            // by queue: how many more jobs to take
	taken     map[string][]*backend.Job // by queue: those that no rule has seen yet
}

func newNode(t *testing.T, b backend.Backend) *node {
	return &node{
		Backend: b, t: t,
		delivered: map[backend.ID]bool{}, heard: map[string]bool{}, wanted: map[string]int{}, taken: map[string][]*backend.Job{},
	}
}

func start(t *testing.T, b backend.Backend, wantsLog bool) *node {
	t.Helper()
	n := newNode(t, b)
	if logs, ok := b.(backend.NamedLogs); ok && wantsLog {
		logs.OpenLogs([]backend.Retention{{Name: NamedLog, Retain: time.Minute, RetainBytes: 1 << 20}}, n)
	}
	if n.table, _ = b.(backend.Table); n.table != nil {
		n.replica.Reload()
		n.table.OpenTable(&n.replica)
	}
	if n.signals, _ = b.(backend.Signals); n.signals != nil {
		n.signals.OpenSignals(n.hear)
	}
	if err := b.Start(backend.Node{
		Follower: n, Taker: n, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
		Retain: time.Minute, RetainBytes: 64 << 20, QueueBytes: QueueBytes, QueueTotal: QueueTotal, StateBytes: 16 << 20, MaxMessage: 1 << 20,
	}); err != nil {
		t.Fatalf("Start: %v", err)
	}
	t.Cleanup(func() {
		if err := b.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
	})
	return n
}

func (n *node) holds(condition func() bool) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return condition()
}

func (n *node) follow() (end func()) {
	if n.following.Swap(true) {
		n.t.Error("calls of the follower overlap")
	}
	n.mu.Lock()
	return func() {
		n.mu.Unlock()
		n.following.Store(false)
	}
}

func (n *node) Begin(origin backend.ID, _ time.Time) {
	defer n.follow()()
	n.position = origin
	if n.origins = append(n.origins, origin); len(n.origins) > 1 {
		n.t.Error("a new history began, though nothing happened to the log")
	}
}

func (n *node) NothingBefore() {
	defer n.follow()()
	if len(n.origins) == 0 || n.position != n.origins[len(n.origins)-1] {
		n.t.Error("NothingBefore does not follow Begin at once")
	}
}

func (*node) Lag(time.Time) {}

func (n *node) Miss(gap backend.Gap) {
	defer n.follow()()
	n.t.Errorf("the follower is to miss %+v, though nothing has left the log", gap)
}

func (n *node) Advance(head backend.ID) {
	defer n.follow()()
	n.moveTo(head)
}

// moveTo needs n.mu.
func (n *node) moveTo(id backend.ID) {
	if len(n.origins) == 0 || id.Seq <= n.position.Seq {
		n.t.Errorf("%v comes after %v and %d calls of Begin; Begin is first, and Seq must rise", id, n.position, len(n.origins))
	}
	n.position = id
}

func (*node) Pace(work func()) { work() }

func (n *node) Reach(err error) {
	if n.reached.Store(err == nil); err == nil && n.holds(func() bool { return len(n.origins) == 0 }) {
		n.t.Error("the log is within reach before Begin")
	}
	if err == nil && n.table != nil && !n.replica.isLoaded() {
		n.t.Error("subscribers can be served before the table is loaded")
	}
}

func (n *node) Record(messages []backend.Message, _ time.Duration) (deliver func()) {
	defer n.follow()()
	recorded := slices.Clone(messages)
	for i := range recorded {
		m := &recorded[i]
		n.moveTo(m.ID)
		m.Body = bytes.Clone(m.Body)
		n.log = append(n.log, *m)
	}

	var called atomic.Bool
	return func() {
		if called.Swap(true) {
			n.t.Error("deliver was called twice")
		}
		if !slices.EqualFunc(messages, recorded, same) {
			n.t.Error("messages changed between Record and deliver")
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		for i := range recorded {
			n.delivered[recorded[i].ID] = true
		}
	}
}

func (n *node) Room(queue string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.wanted[queue]
}

func (n *node) Take(job *backend.Job) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.wanted[job.Topic] == 0 {
		return false
	}
	n.wanted[job.Topic]--
	n.taken[job.Topic] = append(n.taken[job.Topic], job)
	return true
}

// same leaves out the key, which a back end need not hand on.
func same(a, b backend.Message) bool {
	return a.ID == b.ID && a.Topic == b.Topic && bytes.Equal(a.Body, b.Body) && a.From == b.From &&
		a.Time == b.Time && a.Peer == b.Peer && a.Bus == b.Bus && a.Binary == b.Binary
}

// batch is one call of Append or Push.
type batch struct {
	t        *testing.T
	sent     []backend.Message // a copy, which gets the IDs
	accepted int
	err      error
	calls    atomic.Int32
	done     chan struct{}
}

// submit hands store its own copy of the messages, and returns that too.
func (n *node) submit(
	store func([]backend.Message, backend.Done), messages []backend.Message, whenDone func(*batch),
) (b *batch, bodies [][]byte) {
	b = &batch{t: n.t, sent: slices.Clone(messages), done: make(chan struct{})}
	given := slices.Clone(messages)
	for i := range given {
		given[i].Body = bytes.Clone(given[i].Body)
		bodies = append(bodies, given[i].Body)
	}
	store(given, func(accepted int, err error) {
		if b.calls.Add(1) > 1 {
			n.t.Error("done was called twice")
			return
		}
		if (accepted == len(given)) != (err == nil) {
			n.t.Errorf("done got %d of %d and the error %v", accepted, len(given), err)
		}
		for i := range given {
			b.sent[i].ID = given[i].ID
		}
		b.accepted, b.err = accepted, err
		whenDone(b)
		clear(given) // the broker uses the slice again
		close(b.done)
	})
	return b, bodies
}

// startAppend overwrites the bodies as soon as the broker might.
func (n *node) startAppend(messages ...backend.Message) *batch {
	b, bodies := n.submit(n.Append, messages, func(b *batch) {
		for _, m := range b.sent[:b.accepted] {
			mayBeRepeat := m.Key != backend.Key{}
			if !mayBeRepeat && !n.holds(func() bool { return n.delivered[m.ID] }) {
				n.t.Errorf("done was called before %v was delivered", m.ID)
			}
		}
	})
	for _, body := range bodies {
		clear(body)
	}
	return b
}

func (n *node) startPush(jobs ...backend.Message) *batch {
	b, _ := n.submit(n.Push, jobs, func(*batch) {})
	return b
}

func (b *batch) wait() *batch {
	b.t.Helper()
	select {
	case <-b.done:
	case <-time.After(patience):
		b.t.Fatal("done was not called")
	}
	return b
}

// stored returns the messages, which must all be accepted, with their IDs.
func (b *batch) stored() []backend.Message {
	b.t.Helper()
	if b.wait().err != nil {
		b.t.Fatalf("only %d of %d were accepted: %v", b.accepted, len(b.sent), b.err)
	}
	return b.sent
}
