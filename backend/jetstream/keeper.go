package jetstream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
	"github.com/hermod-broker/hermod/internal/wire"
)

// A named log exists while any node wants it. So the list can be changed node by node, and a node
// that comes back with the old list, or with none, costs nobody their history.
const (
	noticePeriod = 4 * time.Second
	// unwantedAfter outlasts the election of a leader.
	unwantedAfter = 20 * time.Second
	// closingTime lets the sends that are under way be answered, and their keys be read by all.
	closingTime = 300 * time.Millisecond
)

// keeper makes and deletes the streams of named logs. Every node has one, and each step may be taken by several at once.
type keeper struct {
	*namedLogs
	sized   []edition             // those that have this node's limits
	probed  map[edition]time.Time // when each was last looked for
	warned  map[string]string     // the last warning about each log
	waiting bool                  // a step is due soon
}

func (n *namedLogs) keep(ctx context.Context) {
	k := keeper{namedLogs: n, probed: make(map[edition]time.Time), warned: make(map[string]string)}
	for period := time.Duration(0); pause(ctx, period); {
		v := n.directory.view()
		if period = 2 * time.Millisecond; !v.loaded {
			continue
		}
		k.waiting = false
		err := k.step(ctx, v)
		n.mu.Lock()
		if n.trouble == nil {
			n.calm = time.Now()
		}
		n.trouble = err
		if err != nil || n.settled && !k.waiting {
			period = 250 * time.Millisecond
		}
		n.mu.Unlock()
	}
}

// repeatNotices is apart from the keeper, which may have to wait for a stream.
func (n *namedLogs) repeatNotices(ctx context.Context) {
	for pause(ctx, noticePeriod) {
		var notices []notice
		for _, l := range n.all() {
			notices = append(notices, n.noticeOf(l.edition))
		}
		if len(notices) > 0 && n.store.log.journal.Health().Err == nil {
			n.store.log.journal.Write(encodeNotices(n.store.log.stamp(), notices...), journal.Unheeded)
		}
	}
}

func (n *namedLogs) noticeOf(e edition) notice {
	if n.wants(e) {
		return notice{e, stateWanted}
	}
	return notice{e, stateKept}
}

func (n *namedLogs) isUnwanted(e entry, now time.Duration) bool {
	return !n.wants(e.edition) && (n.store.options.Alone || now-e.wantedAt > unwantedAfter || n.mustLeaveDisk(e.edition))
}

func (k *keeper) step(ctx context.Context, v view) (first error) {
	if !k.listed.Load() { // the format has been raised since the start, or the node has only just learnt of that
		k.listAll(ctx)
	}
	try := func(name string, err error) {
		if err != nil && ctx.Err() == nil {
			first = cmp.Or(first, fmt.Errorf("the log %q: %w", name, err))
			k.warn(name, "a named log cannot be made, resized or deleted yet", "cause", err)
		}
	}
	for _, e := range v.entries {
		try(e.Name, k.tend(ctx, e, v.now))
	}
	for _, settings := range k.wanted {
		if !slices.ContainsFunc(v.entries, func(e entry) bool { return e.Name == settings.Name }) && k.store.streamsHealth().Err == nil {
			try(settings.Name, k.make(ctx, settings, v))
		}
	}
	return first
}

// warn does not repeat itself.
func (k *keeper) warn(name, text string, attributes ...any) {
	if k.warned[name] != text {
		if len(k.warned) > 2*wire.MaxOpenLogs {
			clear(k.warned)
		}
		k.warned[name] = text
		k.store.node.Logger.Warn(text, append([]any{"log", name}, attributes...)...)
	}
}

// tell writes a notice, and waits until the node has acted on it.
func (k *keeper) tell(ctx context.Context, n notice) error {
	stamp := k.store.log.stamp()
	if l := k.get(n.Log.Name); l != nil {
		stamp = max(stamp, l.stamp())
	}
	k.waiting = true
	_, err := await(ctx, k.store.log.journal, encodeNotices(stamp, n))
	return err
}

func (k *keeper) tend(ctx context.Context, e entry, now time.Duration) error {
	l := k.get(e.Name)
	switch {
	case !e.noticed:
		return k.tell(ctx, k.noticeOf(e.edition))
	case !e.closing.IsZero():
		if k.waiting = true; time.Since(e.closing) < closingTime && !k.store.options.Alone {
			return nil
		}
		return k.remove(ctx, e.edition)
	case l == nil || l.edition != e.edition:
		return nil
	}

	health := l.journal.Health()
	if health.Err != nil && time.Since(k.probed[e.edition]) > time.Second {
		maps.DeleteFunc(k.probed, func(other edition, _ time.Time) bool { return other.Name == e.Name })
		stream, err := k.store.streamOf(ctx, e.Name)
		if k.probed[e.edition] = time.Now(); err == nil && (stream == nil || k.store.editionOf(stream.CachedInfo()) != e.edition) {
			return k.tell(ctx, notice{e.edition, stateGone})
		}
	}
	switch {
	case k.isUnwanted(e, now) && (health.Err == nil || health.Stalled > startPatience): // its keys are wanted first
		return k.tell(ctx, notice{e.edition, stateClosing})
	case k.wants(e.edition) && !slices.Contains(k.sized, e.edition) && health.Err == nil:
		return k.resize(ctx, e.edition)
	case !k.wants(e.edition) && !k.isUnwanted(e, now):
		k.warn(e.Name, "a log is not as this node's --retain has it; it is served while another node wants it, and then deleted")
	}
	return nil
}

func (k *keeper) resize(ctx context.Context, e edition) error {
	stream, err := k.store.streamOf(ctx, e.Name)
	if err == nil && stream != nil {
		settings, _ := k.settings(e.Name)
		_, err = k.provide(ctx, stream, k.store.namedLimits(settings))
	}
	if err == nil {
		k.noteSized(e)
		err = k.tell(ctx, k.noticeOf(e))
	}
	return err
}

func (k *keeper) noteSized(e edition) {
	k.sized = append(slices.DeleteFunc(k.sized, func(other edition) bool { return other.Name == e.Name }), e)
}

func (k *keeper) provide(ctx context.Context, existing jetstream.Stream, config jetstream.StreamConfig) (stream jetstream.Stream, err error) {
	if err := k.store.fit(ctx, &config); err != nil {
		return nil, journal.Fatal(err)
	}
	err = k.store.ask(ctx, config.Name, func(ctx context.Context) error {
		stream, err = journal.Provide(ctx, k.store.js, existing, config)
		return err
	})
	return stream, err
}

func (k *keeper) make(ctx context.Context, settings backend.Retention, v view) error {
	s := k.store
	if len(v.entries) >= wire.MaxOpenLogs {
		return fmt.Errorf("the nodes want more than %d logs between them: give all the same --retain", wire.MaxOpenLogs)
	}
	if absence := s.absence(); absence != nil { // this node would stop itself at the new format
		return journal.Fatal(fmt.Errorf("a node that has no table can have no named logs: %w", absence))
	}
	err := s.raise(ctx)
	if k.postponed.Store(errors.Is(err, errMixed)); errors.Is(err, errMixed) {
		k.warn(settings.Name, "a named log is made once every node has been upgraded; until then its topics stay in the default log")
		return nil
	}
	var stream jetstream.Stream
	if err == nil {
		stream, err = s.streamOf(ctx, settings.Name)
	}
	if err == nil && stream == nil {
		config := s.namedLimits(settings)
		isFirst := !slices.ContainsFunc(v.gone, func(e edition) bool { return e.Name == settings.Name })
		text, _ := json.Marshal(edition{ // which cannot fail
			Name: settings.Name, Nonce: rand.Uint64(), After: v.seq, Complete: v.virgin && isFirst, InMemory: staysInMemory(settings), //nolint:gosec // it is no secret
		})
		config.Metadata = map[string]string{editionKey: string(text)}
		if stream, err = k.provide(ctx, nil, config); errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // another node was quicker
			k.waiting = true
			return nil
		} else if err == nil {
			k.noteSized(s.editionOf(stream.CachedInfo()))
		}
	}
	if err != nil {
		return err
	}
	e := s.editionOf(stream.CachedInfo())
	if slices.Contains(v.gone, e) { // as after a restore
		return k.remove(ctx, e)
	}
	return k.tell(ctx, k.noticeOf(e))
}

func (k *keeper) remove(ctx context.Context, e edition) error {
	s := k.store
	stream, err := s.streamOf(ctx, e.Name)
	if err == nil && stream != nil && s.editionOf(stream.CachedInfo()) == e {
		info := stream.CachedInfo()
		if err = s.ask(ctx, info.Config.Name, func(ctx context.Context) error { return s.js.DeleteStream(ctx, info.Config.Name) }); err == nil {
			s.node.Logger.Warn("a log that --retain no longer has is deleted, with its history", "log", e.Name, "bytes", info.State.Bytes)
		}
	}
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound): // another node was quicker
		return nil
	case err != nil:
		return err
	}
	return k.tell(ctx, notice{e, stateGone})
}
