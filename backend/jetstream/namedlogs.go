package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
	"github.com/hermod-broker/hermod/internal/wire"
)

// namedLogs reads the editions that the directory has, and serves them to the node.
type namedLogs struct {
	store     *store
	wanted    []backend.Retention
	router    backend.Router // nil if they were not opened
	directory directory
	// postponed is set while the wanted logs cannot be made, so that their segments are served from the default log.
	postponed atomic.Bool
	listed    atomic.Bool
	former    atomic.Pointer[[]*repeats] // of the editions that have just gone
	closing   sync.WaitGroup

	mu      sync.Mutex
	open    map[string]*namedLog
	settled bool      // for good, once the node has had all its logs
	trouble error     // why it has not
	calm    time.Time // when it last had none
}

// namedLog is an edition that the node reads.
type namedLog struct {
	log
	edition edition
	all     *namedLogs
	reach   reach // the watcher's alone
}

func (s *store) OpenLogs(wanted []backend.Retention, router backend.Router) {
	s.named.wanted, s.named.router = wanted, router
}

// init precedes the start of the default log, and ctx ends when the store closes.
func (n *namedLogs) init(ctx context.Context, s *store) {
	n.store, n.open = s, make(map[string]*namedLog)
	n.directory.route, n.directory.listAll = n.route, func() { n.listAll(ctx) }
	n.directory.listSome = func() {
		found, _ := n.list(ctx, nil) // listAll follows
		n.directory.addListed(found)
	}
	n.former.Store(new([]*repeats))
	s.log.directory, s.log.complete, s.log.repeats.elsewhere = &n.directory, true, n.formerKey
}

// list asks only where there can be named logs. A user that may not list streams has made none.
func (n *namedLogs) list(ctx context.Context, known []edition) (found []edition, err error) {
	s := n.store
	if !s.isRaised() {
		return nil, nil
	}
	names, err := s.namedStreams(ctx)
	if errors.Is(err, nats.ErrPermissionViolation) {
		err = nil
	}
	for _, name := range names {
		if slices.ContainsFunc(known, func(e edition) bool { return s.namedStream(e.Name).Name == name }) {
			continue
		}
		if stream, failure := s.streamNamed(ctx, name); failure == nil {
			found = append(found, s.editionOf(stream.CachedInfo()))
		} else {
			err = fmt.Errorf("the stream %s: %w", name, failure)
		}
	}
	n.listed.Store(err == nil)
	return found, err
}

// listAll tries until it knows of every stream, as the node cannot tell otherwise which segments are in the default log.
func (n *namedLogs) listAll(ctx context.Context) {
	for warned := false; ; warned = true {
		found, err := n.list(ctx, n.directory.view().editions())
		if n.directory.addListed(found); err == nil || !pause(ctx, 100*time.Millisecond) {
			return
		}
		if !warned {
			n.store.node.Logger.Warn("waiting to learn which segments have a log of their own", "cause", err)
		}
	}
}

// settings returns false unless this node wants the segment to have a log.
func (n *namedLogs) settings(name string) (backend.Retention, bool) {
	if i := slices.IndexFunc(n.wanted, func(w backend.Retention) bool { return w.Name == name }); i >= 0 {
		return n.wanted[i], true
	}
	return backend.Retention{}, false
}

func (n *namedLogs) wants(e edition) bool {
	settings, named := n.settings(e.Name)
	return named && staysInMemory(settings) == e.InMemory
}

// mustLeaveDisk reports whether the edition would write to disk what this node must keep off it.
func (n *namedLogs) mustLeaveDisk(e edition) bool {
	settings, named := n.settings(e.Name)
	return named && staysInMemory(settings) && !e.InMemory
}

// checkDefault refuses the messages that must stay off the disk, while their log is being made.
func (n *namedLogs) checkDefault(messages []backend.Message) error {
	for _, settings := range n.wanted {
		inSegment := func(m backend.Message) bool { return wire.Segment(m.Topic) == settings.Name }
		if staysInMemory(settings) && !n.postponed.Load() && slices.ContainsFunc(messages, inSegment) {
			return backend.ErrMoving
		}
	}
	return nil
}

func (l *namedLog) Append(messages []backend.Message, done backend.Done) {
	if !l.all.directory.isOpen(l.edition) || l.all.mustLeaveDisk(l.edition) {
		done(0, backend.ErrMoving)
		return
	}
	l.all.store.unlessBlind(l.log.Append, messages, func(accepted int, err error) {
		if errors.Is(err, wire.ErrShutdown) && !l.all.directory.isOpen(l.edition) {
			err = errDeleted
		}
		done(accepted, err)
	})
}

var errDeleted = errors.New("the topic's log was deleted while the send was under way")

func (n *namedLogs) get(name string) *namedLog {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.open[name]
}

func (n *namedLogs) all() []*namedLog {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Values(n.open))
}

// route is the directory's.
func (n *namedLogs) route(name string, to *edition) {
	from := n.get(name)
	if n.router == nil || from == nil && to == nil || from != nil && to != nil && from.edition == *to {
		return
	}
	if from != nil {
		n.keepKeys(&from.repeats)
		defer n.closing.Go(from.journal.Close)
	}
	var next *namedLog
	if to == nil {
		n.router.Merge(name)
	} else {
		next = n.newLog(*to)
		next.node.Follower = n.router.Split(name, next)
		next.journal.Start()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.open[name] = next; next == nil {
		delete(n.open, name)
	}
}

func (n *namedLogs) newLog(e edition) *namedLog {
	s := n.store
	l := &namedLog{edition: e, all: n}
	l.complete, l.repeats.tag = e.Complete, newTag(e.Nonce)
	l.latest.Store(s.log.latest.Load())
	l.repeats.elsewhere = func(key backend.Key) (backend.ID, bool) {
		if id, found := s.log.repeats.recall(key); found {
			return id, true
		}
		return n.formerKey(key)
	}
	node := s.node
	if settings, named := n.settings(e.Name); named {
		node.RetainBytes = settings.RetainBytes
	}
	node.Logger = node.Logger.With("log", e.Name)
	l.init(node, journal.Config{
		JetStream: s.js, Stream: s.namedStream(e.Name), Logger: node.Logger, MaxPayload: int(s.js.Conn().MaxPayload()),
		Is: func(info *jetstream.StreamInfo) bool { return s.editionOf(info) == e },
	})
	return l
}

// keepKeys has the keys of an edition outlast it, so that a send which is repeated across a move is delivered once.
func (n *namedLogs) keepKeys(r *repeats) {
	change := func(to func([]*repeats) []*repeats) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.former.Store(new(to(slices.Clone(*n.former.Load()))))
	}
	change(func(list []*repeats) []*repeats { return append(list, r) })
	time.AfterFunc(keyLifetime, func() { change(func(list []*repeats) []*repeats { return slices.Delete(list, 0, 1) }) })
}

func (n *namedLogs) formerKey(key backend.Key) (backend.ID, bool) {
	for _, r := range *n.former.Load() {
		if id, found := r.recall(key); found {
			return id, true
		}
	}
	return backend.ID{}, false
}

var errNotSplit = errors.New("other nodes have named logs, and this back end is wrapped in one that does not implement backend.NamedLogs")

// withNamedLogs adds their health to that of the other streams. It counts only for a while at the start, since a log that
// fails must not take the others along.
func (n *namedLogs) withNamedLogs(others journal.Health) journal.Health {
	if n.router == nil && n.directory.view().isInUse() {
		return journal.Health{Err: errNotSplit, Fatal: true}
	}
	n.mu.Lock()
	settled, trouble := n.settled, n.trouble
	givenUp := trouble != nil && !isFatal(trouble) && time.Since(n.calm) > sendAwayAfter
	n.mu.Unlock()
	if settled || others.Err != nil {
		return others
	}
	if !givenUp {
		others.Stalled, others.Err = n.awaited(trouble)
	}
	if others.Fatal = isFatal(others.Err); others.Err == nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.settled = true
	}
	return others
}

func isFatal(err error) bool {
	return journal.IsFatal(err) || errors.Is(err, nats.ErrPermissionViolation)
}

func (v view) isInUse() bool { return v.loaded && len(v.entries) > 0 }

// awaited returns an error until the node reads the logs that it should, and for how long that has got no further.
func (n *namedLogs) awaited(trouble error) (stalled time.Duration, err error) {
	pending := func(name string) error {
		return cmp.Or(trouble, fmt.Errorf("the log %q is being made, loaded or deleted", name))
	}
	if trouble != nil {
		stalled = startPatience
	}
	for _, each := range n.directory.view().entries {
		l := n.get(each.Name)
		if l == nil || l.edition != each.edition || n.isUnwanted(each, 0) || !each.closing.IsZero() {
			return stalled, pending(each.Name)
		}
		switch health := l.journal.Health(); {
		case health.Fatal && !n.wants(each.edition): // it is about to be deleted, or is out of reach as it may be later
		case health.Fatal:
			return 0, journal.Fatal(health.Err)
		case health.Err != nil && health.Stalled < 2*startPatience:
			return 0, pending(each.Name)
		}
	}
	for _, settings := range n.wanted {
		if n.get(settings.Name) == nil && !n.postponed.Load() {
			return stalled, pending(settings.Name)
		}
	}
	return 0, nil
}

// watch tells the node which logs are within reach.
func (n *namedLogs) watch() {
	for _, l := range n.all() {
		l.reach.tell(l.node, l.journal.Health())
	}
}

// close follows that of the default log, which alone opens others.
func (n *namedLogs) close() {
	for _, l := range n.all() {
		n.closing.Go(l.journal.Close)
	}
	n.closing.Wait()
}
