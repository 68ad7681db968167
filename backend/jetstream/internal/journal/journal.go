package journal

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/internal/wire"
)

const (
	// TickPeriod is the longest that a node goes without writing an entry.
	TickPeriod = 2 * time.Second
	// reachTimeout is for how long an entry of its own, read back, shows that a node
	// can both write and read.
	reachTimeout = 2*TickPeriod + time.Second
	// writeTimeout is how long an item may wait.
	writeTimeout = 30 * time.Second

	// PackSize is up to how many bytes items are packed into one entry.
	PackSize = 256 << 10
	// Overhead is the most that an entry of one item takes beyond it, headers included.
	Overhead = 256
)

// Config describes a journal.
type Config struct {
	JetStream jetstream.JetStream
	// Stream must have exactly one subject.
	Stream jetstream.StreamConfig
	// Fit, if set, may change Stream before that is first made or updated, once JetStream is
	// known to answer. An error from it is for good.
	Fit func(context.Context, *jetstream.StreamConfig) error
	// Is, if set, leaves the stream to [Provide]. The journal reads it only while it is the one that is meant.
	Is func(*jetstream.StreamInfo) bool
	// After, if set, makes the stream one that the node can do without. It is not made before those of
	// these journals, and what would be fatal at the start is a [Journal.Refusal].
	After []*Journal
	// Resting, if set, says whether the reader can do without ticks. The journal then asks
	// where the stream ends, which costs no write, and ticks only if it has not read that far.
	Resting func() bool
	Reader  Reader
	Logger  *slog.Logger
	// MaxPayload is the server's limit on an entry.
	MaxPayload int
	// Stamp, if set, gives the value of [Entry.Stamp] for an entry that is being written.
	Stamp func() int64
	// Sift, if set, is given each item as it is about to be written, which is then never before
	// the stream is loaded. It returns what to write instead, and a value for [Entry.Basis] or zero.
	Sift func(data []byte, waiter Waiter) (kept []byte, basis uint64)
}

// Reader is told the entries, one call at a time.
type Reader interface {
	// Restart says that the next entry does not continue any before it. It is the
	// oldest that the stream has.
	Restart()
	// Apply must call [Waiter.Done] for each item that has a waiter.
	Apply(*Entry)
}

// Waiter learns the fate of an item, exactly once. If it gets an error, the item may
// or may not be in the stream.
type Waiter interface{ Done(err error) }

// WaiterFunc is a function that is a [Waiter].
type WaiterFunc func(err error)

// Done calls f.
func (f WaiterFunc) Done(err error) { f(err) }

// Unheeded is the waiter of an item whose fate does not matter.
var Unheeded Waiter = WaiterFunc(func(error) {})

// Journal is one node's access to one stream. It is safe for concurrent use.
type Journal struct {
	config   Config
	identity uint64
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
	wake     chan struct{}  // for the writer
	slowed   chan time.Time // tells when a run of slow writes began
	opened   chan struct{}  // closed once the stream is known to be one that may be written
	// connected spares [Journal.Health] the connection's lock, which is held for as long
	// as a write to a frozen server lasts.
	connected atomic.Bool
	raised    atomic.Bool // it writes [TableFormat]
	packing   sync.Mutex  // taken before mu
	slowSince time.Time   // since when all writes have been slow; only the writer uses it

	mu          sync.Mutex
	entries     uint64 // counts those written
	brokeAt     uint64 // how many had been at the last break
	queue       []item
	queuedBytes int
	sent        map[entryName]*sentEntry // not yet read back
	lastOwn     time.Time                // when an entry of this node was last read back
	trouble     error                    // the latest, since then
	loaded      bool                     // one has been, since the start or the last break
	probed      bool                     // an entry has been written that can end the loading
	lastLoad    time.Time                // when the loading last got further
	lastRead    position
	refusal     error
	fatal       error
	closed      bool

	// For measuring the lag.
	unread       []unreadEntry // oldest first
	storedNumber uint64        // of its last entry that was acknowledged
	lastStored   time.Time
	replicated   bool
	busy         bool // items have been read since its last entry was written

	// Calls of giveUp: those that have begun, and those that have told all their waiters.
	failures, failuresTold uint64
}

// New returns a journal that queues items until it is started.
func New(config Config) *Journal {
	j := &Journal{
		config: config, identity: newIdentity(),
		wake: make(chan struct{}, 1), slowed: make(chan time.Time), opened: make(chan struct{}),
		sent: make(map[entryName]*sentEntry),
	}
	j.ctx, j.cancel = context.WithCancel(context.Background())
	return j
}

func newIdentity() uint64 { return rand.Uint64() | 1 } //nolint:gosec // it must be unique, but is no secret

// Start begins to read and write, and goes on trying until Close.
func (j *Journal) Start() {
	j.lastLoad = time.Now()
	j.running.Go(j.watchConnection)
	j.running.Go(j.watchPermissions)
	j.running.Go(j.follow)
	j.running.Go(j.write)
	j.running.Go(j.watch)
	j.running.Go(j.watchLeader)
}

func (j *Journal) watchConnection() {
	conn := j.config.JetStream.Conn()
	changes := conn.StatusChanged(nats.CONNECTED, nats.RECONNECTING, nats.DISCONNECTED, nats.CLOSED)
	defer conn.RemoveStatusListener(changes)
	for open := true; open; {
		j.connected.Store(conn.IsConnected())
		select {
		case _, open = <-changes:
		case <-j.ctx.Done():
			return
		}
	}
	j.connected.Store(false)
}

// Health is how a journal is doing.
type Health struct {
	// Err is nil while the node's entries come back to it.
	Err error
	// Fatal says that trying again will not help.
	Fatal bool
	// Unreached is for how long they have not come back.
	Unreached time.Duration
	// Stalled is for how long the loading of what was stored has got no further.
	Stalled time.Duration
	// Behind is when the node wrote the oldest entry that it has not read back, or zero.
	Behind time.Time
}

// Health describes the journal now.
func (j *Journal) Health() Health {
	j.mu.Lock()
	defer j.mu.Unlock()
	h := Health{
		Err: j.fatal, Fatal: j.fatal != nil,
		Unreached: time.Since(j.lastOwn), Stalled: time.Since(j.lastLoad), Behind: j.behindSince(),
	}
	if h.Err == nil && (!j.loaded || h.Unreached > reachTimeout || !j.connected.Load()) {
		h.Err = j.outOfReach(j.trouble)
	}
	return h
}

func (j *Journal) outOfReach(cause error) error {
	if cause == nil {
		return fmt.Errorf("the stream %s is out of reach, or still being loaded", j.config.Stream.Name)
	}
	return fmt.Errorf("the stream %s is out of reach: %w", j.config.Stream.Name, explain(cause))
}

func (j *Journal) noteTrouble(err error) {
	if j.ctx.Err() != nil {
		return
	}
	j.config.Logger.Debug("a request to JetStream failed", "stream", j.config.Stream.Name, "error", err)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.trouble = err
}

// State asks what the stream holds now.
func (j *Journal) State(ctx context.Context) (jetstream.StreamState, error) {
	stream, err := j.config.JetStream.Stream(ctx, j.config.Stream.Name)
	if err != nil {
		return jetstream.StreamState{}, err
	}
	return stream.CachedInfo().State, nil
}

// Trim drops the entries before seq, if that one is still there with that timestamp.
func (j *Journal) Trim(seq uint64, timestamp int64) error {
	ctx, cancel := context.WithTimeout(j.ctx, writeTimeout)
	defer cancel()
	stream, err := j.config.JetStream.Stream(ctx, j.config.Stream.Name)
	if err != nil {
		return err
	}
	switch entry, err := stream.GetMsg(ctx, seq); {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return nil
	case err != nil || entry.Time.UnixNano() != timestamp:
		return err
	}
	return stream.Purge(ctx, jetstream.WithPurgeSequence(seq))
}

// Close gives what has been written a moment to arrive, if the stream is within reach.
func (j *Journal) Close() {
	const patience = 2 * time.Second
	if j.Health().Err == nil {
		ctx, arrived := context.WithTimeout(j.ctx, patience)
		j.Write(nil, WaiterFunc(func(error) { arrived() }))
		<-ctx.Done()
		arrived()
	}
	j.mu.Lock()
	j.closed = true
	j.mu.Unlock()
	j.cancel()
	j.running.Wait()
	j.giveUp(wire.ErrShutdown)
}

// pause reports false if the journal was closed meanwhile.
func (j *Journal) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-j.ctx.Done():
		return false
	}
}
