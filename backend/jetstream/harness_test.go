package jetstream

import (
	"errors"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/jobset"
	values "github.com/hermod-broker/hermod/internal/pattern/state"
)

const (
	logStream   = "hermod_log"
	jobsStream  = "hermod_jobs"
	tableStream = "hermod_table"
	stateBytes  = 256 << 20
	// patience is less than the time after which a journal gives up and starts afresh.
	patience = 25 * time.Second
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if holds() && time.Now().Before(deadline) {
			return
		}
	}
	t.Fatalf("gave up waiting until %s", what)
}

// engine is a NATS server in this process that can be restarted under its clients.
type engine struct {
	t          *testing.T
	dir        string
	maxPayload int32
	configure  func(*server.Options) // if not nil
	server     atomic.Pointer[server.Server]
	admin      jetstream.JetStream
}

func startEngine(t *testing.T) *engine { return startEngineWith(t, server.MAX_PAYLOAD_SIZE) }

func startEngineWith(t *testing.T, maxPayload int32) *engine {
	return (&engine{t: t, maxPayload: maxPayload}).launch()
}

func (e *engine) launch() *engine {
	t := e.t
	e.dir = t.TempDir()
	e.start()
	t.Cleanup(e.stop)
	e.admin = must(jetstream.New(e.connect(&link{engine: e}), jetstream.WithDefaultTimeout(patience)))
	return e
}

func (e *engine) start() {
	options := &server.Options{JetStream: true, StoreDir: e.dir, DontListen: true, NoSigs: true, NoLog: true, MaxPayload: e.maxPayload}
	options.AuthTimeout = patience.Seconds()
	if e.configure != nil {
		e.configure(options)
	}
	s := must(server.NewServer(options))
	if s.Start(); !s.ReadyForConnections(patience) {
		e.t.Fatal("NATS did not start")
	}
	e.server.Store(s)
}

func (e *engine) stop() {
	s := e.server.Swap(nil)
	s.Shutdown()
	s.WaitForShutdown()
}

// backUp copies the store, and returns what puts the copy in its place.
func (e *engine) backUp() (restore func()) {
	copied := e.t.TempDir()
	e.stop()
	check(e.t, os.CopyFS(copied, os.DirFS(e.dir)))
	e.start()
	return func() {
		e.stop()
		e.dir = copied
		e.start()
	}
}

func (e *engine) connect(l *link) *nats.Conn {
	conn := must(nats.Connect("", nats.InProcessServer(l), nats.Timeout(patience), nats.MaxReconnects(-1), nats.ReconnectBufSize(-1),
		nats.ReconnectWait(10*time.Millisecond), nats.ReconnectJitter(0, 0), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})))
	e.t.Cleanup(conn.Close)
	return conn
}

func (e *engine) stream(name string) jetstream.Stream {
	eventually(e.t, "NATS is reached", e.admin.Conn().IsConnected)
	return must(e.admin.Stream(e.t.Context(), name))
}

func (e *engine) state(name string) jetstream.StreamState { return e.stream(name).CachedInfo().State }

// link is one client's way to the engine.
type link struct {
	engine *engine
	frozen sync.RWMutex // while it is held, the client's writes block
	// While slow is set, what the client reads comes at about 600 kB a second.
	slow    atomic.Bool
	carried atomic.Int64

	mu   sync.Mutex
	conn net.Conn
	down bool
}

func (l *link) InProcessConn() (conn net.Conn, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.engine.server.Load()
	if s == nil || l.down {
		return nil, errors.New("the link is down")
	}
	l.conn, err = s.InProcessConn()
	return freezable{l.conn, l}, err
}

func (l *link) cut() (mend func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = true
	l.conn.Close()
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.down = false
	}
}

type freezable struct {
	net.Conn
	link *link
}

func (f freezable) Write(data []byte) (int, error) {
	f.link.frozen.RLock()
	f.link.frozen.RUnlock() //nolint:staticcheck // it only waits
	return f.Conn.Write(data)
}

func (f freezable) Read(data []byte) (int, error) {
	const step = 150_000
	n, err := f.Conn.Read(data)
	if f.link.slow.Load() && f.link.carried.Add(int64(n)) >= step {
		f.link.carried.Add(-step)
		time.Sleep(time.Second / 4)
	}
	return n, err
}

// node plays the broker's part.
type node struct {
	*store
	t       *testing.T
	link    *link
	stop    func()
	limits  jobset.Limits
	stalled sync.RWMutex // while it is held, nothing that is read is passed on

	retainBytes int64
	values      *values.State // nil unless it has a table

	mu        sync.Mutex
	reached   bool
	histories int
	began     time.Time
	behind    time.Time
	recorded  []backend.Message // in the last history
	head      backend.ID
	gaps      *[]backend.Gap // nil if none is expected
	wanted    map[string]int
	taken     []*backend.Job
}

func (e *engine) newNode(options Options) *node {
	n := &node{t: e.t, link: &link{engine: e}, wanted: map[string]int{}, retainBytes: 64 << 20, limits: jobset.Limits{QueueBytes: 4 << 20, QueueTotal: 16 << 20}}
	n.store = must(New(e.connect(n.link), options)).(*store)
	return n
}

func (n *node) start() error {
	err := n.Start(backend.Node{
		Follower: n, Taker: n, Logger: slog.New(slog.NewTextHandler(n.t.Output(), nil)),
		Retain: time.Minute, RetainBytes: n.retainBytes, StateBytes: stateBytes, QueueBytes: n.limits.QueueBytes, QueueTotal: n.limits.QueueTotal, MaxMessage: 1 << 20,
	})
	if err == nil {
		n.stop = sync.OnceFunc(func() { check(n.t, n.Close()) })
		n.t.Cleanup(n.stop)
		return nil
	}
	// A server that is shut down while it makes the other stream leaves a goroutine behind.
	check(n.t, n.js.Conn().Flush())
	eventually(n.t, "NATS is idle", func() bool { return must(n.link.engine.server.Load().Jsz(nil)).API.Inflight == 0 })
	return err
}

// refusal returns why the node cannot start. On a slow machine Start stops waiting before that is known.
func (n *node) refusal() error {
	if err := n.start(); err != nil {
		return err
	}
	eventually(n.t, "the node has given up", func() bool { return n.health().Fatal })
	return n.Ready()
}

// join returns a node that is ready.
func (e *engine) join(options Options) *node {
	n := e.newNode(options)
	check(e.t, n.start())
	n.awaitReady()
	return n
}

func (n *node) awaitReady() {
	n.t.Helper()
	eventually(n.t, "the node is ready", func() bool { return n.Ready() == nil })
}

// crash ends the node with no farewell.
func (n *node) crash() {
	n.link.cut()
	eventually(n.t, "the node is cut off", func() bool { return n.Ready() != nil })
	n.stop()
}

func (n *node) locked(work func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	work()
}

func (n *node) until(what string, holds func() bool) {
	n.t.Helper()
	eventually(n.t, what, func() (ok bool) {
		n.locked(func() { ok = holds() })
		return ok
	})
}

func (n *node) Begin(origin backend.ID, began time.Time) {
	n.locked(func() { n.histories, n.recorded, n.head, n.began = n.histories+1, nil, origin, began })
}

func (n *node) Record(messages []backend.Message, _ time.Duration) func() {
	n.locked(func() { n.recorded, n.head = append(n.recorded, messages...), messages[len(messages)-1].ID })
	return func() {}
}

func (*node) NothingBefore()            {}
func (n *node) Advance(head backend.ID) { n.locked(func() { n.head = head }) }
func (n *node) Lag(since time.Time)     { n.locked(func() { n.behind = since }) }
func (n *node) Reach(err error)         { n.locked(func() { n.reached = err == nil }) }

func (n *node) Miss(gap backend.Gap) {
	if n.gaps == nil {
		n.t.Errorf("the follower is to miss %+v", gap)
		return
	}
	n.locked(func() { *n.gaps = append(*n.gaps, gap) })
}

func (n *node) Pace(work func()) {
	n.stalled.RLock()
	defer n.stalled.RUnlock()
	work()
}

func (n *node) Room(queue string) (room int) {
	n.locked(func() { room = n.wanted[queue] })
	return room
}

func (n *node) Take(job *backend.Job) (taken bool) {
	n.locked(func() {
		if taken = n.wanted[job.Topic] > 0; taken {
			n.wanted[job.Topic]--
			n.taken = append(n.taken, job)
		}
	})
	return taken
}

func messages(topic string, bodies ...string) (all []backend.Message) {
	for _, body := range bodies {
		all = append(all, backend.Message{Topic: topic, Body: []byte(body)})
	}
	return all
}

func keyed(topic, body string) backend.Message {
	m := messages(topic, body)[0]
	copy(m.Key[:], body)
	return m
}

func (n *node) try(store func([]backend.Message, backend.Done), messages []backend.Message) error {
	outcome := make(chan error, 1)
	store(messages, func(_ int, err error) { outcome <- err })
	return <-outcome
}

func (n *node) catchUp() error {
	outcome := make(chan error, 1)
	n.CatchUp(func(err error) { outcome <- err })
	return <-outcome
}

// send and push return the last ID.
func (n *node) send(messages ...backend.Message) backend.ID {
	n.t.Helper()
	check(n.t, n.try(n.Append, messages))
	return messages[len(messages)-1].ID
}

func (n *node) push(jobs ...backend.Message) backend.ID {
	n.t.Helper()
	check(n.t, n.try(n.Push, jobs))
	return jobs[len(jobs)-1].ID
}

func (n *node) want(queue string, count int) {
	n.locked(func() { n.wanted[queue] += count })
	n.Request(queue)
}

// pull takes the next jobs, which must have these bodies.
func (n *node) pull(queue string, bodies ...string) []*backend.Job {
	n.t.Helper()
	n.want(queue, len(bodies))
	return n.expectJobs(bodies...)
}

func (n *node) expectJobs(bodies ...string) (jobs []*backend.Job) {
	n.t.Helper()
	n.until("the jobs are offered", func() bool { return len(n.taken) >= len(bodies) })
	n.locked(func() { jobs, n.taken = n.taken, nil })
	if !slices.EqualFunc(jobs, bodies, func(j *backend.Job, body string) bool { return string(j.Body) == body }) {
		n.t.Fatalf("got %d jobs from %.20q on, want %.20q", len(jobs), jobs[0].Body, bodies)
	}
	return jobs
}

// expectLog checks the node's latest history, and how many it has had.
func (n *node) expectLog(histories int, bodies ...string) {
	n.t.Helper()
	n.until("the history begins", func() bool { return n.histories >= histories })
	check(n.t, n.catchUp())
	n.mu.Lock()
	defer n.mu.Unlock()
	var got []string
	for _, m := range n.recorded {
		got = append(got, string(m.Body))
	}
	if n.histories != histories || !slices.Equal(got, bodies) {
		n.t.Fatalf("history %d has %.20q, want history %d with %.20q", n.histories, got, histories, bodies)
	}
}

func (n *node) expectStanding(id backend.ID, want ...backend.Standing) {
	n.t.Helper()
	if got := n.Locate(id); !slices.Contains(want, got) {
		n.t.Errorf("Locate(%v) = %d, want one of %d", id, got, want)
	}
}
