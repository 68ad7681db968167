// Package topics is the pattern of /pub, /sub and /bus: messages in an ordered log, and
// subscriptions that are positions in it. [Logs] picks the log by a topic's first segment.
//
// A batch goes from [Log.Store] to the back end, which gives it ids and shows it to the
// follower of every node. The follower copies it into the window and onto the feeds of its
// topics, and each feed fans it out to the outboxes of its readers. A reader whose outbox is
// full falls behind, and reads from the window until it is at the head again.
//
// Locks are taken in this order:
//
//	the session's → the back end's → feed.mu, several by lockOrder → Log.mu
package topics

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/window"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/util/shrinkmap"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Config has no defaults.
type Config struct {
	// Retention bounds the window. The default log has no name.
	backend.Retention
	Backend backend.Log
	Logger  *slog.Logger
	// Replicated has the window keep the index that [Log.Replicate] needs.
	Replicated bool
	// Notes may be nil.
	Notes NoteReader
}

// Log is a node's view of one log. It is safe for concurrent use.
type Log struct {
	config  Config
	hub     *hub.Hub
	loading atomic.Bool                // until the back end first says whether the log is within reach
	outage  atomic.Pointer[wire.Error] // of a named log; that of the default one is the hub's
	lag     lag
	counts  *counts

	deliveries sync.Pool
	lists      sync.Pool

	// mu is held for one append to the window or one step of a reader, never for a fan-out.
	mu           sync.Mutex
	window       *window.Window
	origin, head backend.ID
	history      uint32 // counts the calls of Begin
	began        time.Time
	records      uint64 // counts the calls of Record
	subs, buses  shrinkmap.Map[string, *feed]
	tails        shrinkmap.Map[string, []*Tail]
	lastPage     lastPage
	expiry       expiry
}

func newLog(h *hub.Hub, config Config, counts *counts) *Log {
	l := &Log{config: config, hub: h, counts: counts}
	l.loading.Store(true)
	l.deliveries.New = func() any { return newDelivery(l) }
	l.lists.New = func() any { return new(messageList) }
	l.window = l.newWindow()
	return l
}

func (l *Log) newWindow() *window.Window {
	w := window.New(l.config.Retain, l.config.RetainBytes)
	if l.config.Replicated {
		w.IndexWholeLog()
	}
	return w
}

// Name is the first segment of the log's topics. It is empty for the default log.
func (l *Log) Name() string { return l.config.Name }

// Store implements [hub.Store].
func (l *Log) Store(messages []backend.Message, done backend.Done) {
	l.config.Backend.Append(messages, done)
}

// CatchUp is [backend.Log.CatchUp].
func (l *Log) CatchUp(done func(error), ids ...backend.ID) { l.config.Backend.CatchUp(done, ids...) }

// Locate is [backend.Log.Locate].
func (l *Log) Locate(id backend.ID) backend.Standing { return l.config.Backend.Locate(id) }

// Retain is how long the window keeps a message.
func (l *Log) Retain() time.Duration { return l.config.Retain }
