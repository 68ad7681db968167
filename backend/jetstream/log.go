package jetstream

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
	"github.com/hermod-broker/hermod/internal/data/dedupe"
	"github.com/hermod-broker/hermod/internal/wire/codec"
)

// keyLifetime makes up for a clock that leaps at a change of leader.
const keyLifetime = dedupe.Lifetime + 2*journal.MaxLeap

// logLimits has the stream hold the window, and the keys from before its oldest message.
func logLimits(retain time.Duration, bytes int64) jetstream.StreamConfig {
	const longest = 100 * 365 * 24 * time.Hour
	return jetstream.StreamConfig{
		MaxAge:   min(retain, longest) + keyLifetime + 30*time.Second,
		MaxBytes: min(bytes, 1<<56)/4*5 + 64<<20,
	}
}

// log is a stream of pub/sub and bus messages. Each item is messages.
type log struct {
	journal *journal.Journal
	node    backend.Node
	trail   trail
	repeats repeats
	// latest is the greatest Time of any message read.
	latest atomic.Int64
	// directory is nil unless this is the default log. complete says whether its stream's first entry has nothing before it.
	directory *directory
	complete  bool

	// These belong to the reader.
	begun    bool
	opening  []journal.Entry // held back until the history can begin
	clock    journal.Clock
	writers  writers
	copies   copySchedule
	head     backend.ID
	messages []backend.Message
}

func (l *log) init(node backend.Node, config journal.Config) {
	const leastTrail, smallestEntry = 2 << 20, 64
	l.node, l.trail.limit = node, int(min(max(leastTrail, node.RetainBytes/smallestEntry/2), 1<<27))
	config.Reader, config.Sift = (*logReader)(l), l.repeats.sift
	// A node that starts at this entry cannot serve a `since` up to this time.
	config.Stamp = l.stamp
	l.journal = journal.New(config)
}

// stamp is later than the Time of every message that has been read.
func (l *log) stamp() int64 { return max(time.Now().UnixMilli(), l.latest.Load()+1) }

func (l *log) Append(messages []backend.Message, done backend.Done) {
	writeBatch(l.journal, nil, messages, done).release()
}

func (l *log) CatchUp(done func(error), _ ...backend.ID) {
	l.journal.Write(nil, journal.WaiterFunc(done))
}

func (l *log) Locate(id backend.ID) backend.Standing {
	if !l.repeats.tag.isOn(id) {
		return backend.Foreign
	}
	return l.trail.locate(id)
}

// logReader is a log as its journal sees it.
type logReader log

func (l *logReader) Restart() { l.begun, l.opening = false, nil }

func (l *logReader) begin(e *journal.Entry, stamp int64) {
	l.begun, l.clock, l.head = true, journal.Clock{}, l.repeats.tag.idAt(e, 0)
	l.writers, l.copies = make(writers), copySchedule{}
	l.repeats.restart(e.Seq)
	l.trail.restart(e.Seq)
	l.node.Follower.Begin(l.head, time.UnixMilli(stamp))
	if l.directory != nil {
		l.directory.begin(e)
	}
}

// Apply holds back the first entries of a stream whose start is gone. The oldest may have
// been written before its node had read the last of the missing ones, so it takes the
// stamps of the next few as well to bound the times that are missing.
func (l *logReader) Apply(e *journal.Entry) {
	const mostHeld = 64
	awaited := slices.ContainsFunc(e.Items, func(item journal.Item) bool { return item.Waiter != nil })
	if !l.begun && e.Seq > 1 && e.Age > 0 && !awaited && len(l.opening) < mostHeld &&
		(len(l.opening) == 0 || time.Duration(e.Time-l.opening[0].Time) < journal.MaxLeap) {
		l.opening = append(l.opening, *e)
		l.opening[0].Stamp = max(l.opening[0].Stamp, e.Stamp)
		return
	}
	for i := range l.opening {
		l.apply(&l.opening[i])
	}
	l.opening = nil
	l.apply(e)
}

func (l *logReader) apply(e *journal.Entry) {
	ends, ok := l.decode(e)
	switch {
	case !ok:
		// It may have been messages, so nobody can be told that nothing is missing.
		l.node.Logger.Error("the log has an entry that cannot be read, so its history starts anew", "sequence", e.Seq)
		l.begin(e, max(e.Time/int64(time.Millisecond), l.latest.Load()+1))
		dropItems(e, codec.ErrMalformed)
	case !l.begun:
		if l.begin(e, e.Stamp); e.Seq == 1 && l.complete {
			l.node.Follower.NothingBefore()
		}
	}
	before := l.clock.Now
	l.clock.Advance(e)
	last := l.repeats.tag.idAt(e, len(l.messages))
	l.trail.add(last)
	copyKeys := l.copies.advance(e, l.clock.Now, &l.repeats)
	if l.writers.note(e, before, l.clock.Now) {
		dropItems(e, errLate)
		l.messages = nil
	}
	if l.directory != nil {
		l.directory.read(e, l.messages, l.clock.Now)
		defer l.directory.afterEntry()
	}
	if unknown := l.repeats.judge(e, l.messages, l.clock.Now); unknown.Seq != 0 {
		l.node.Follower.Miss(unknown)
	}
	if copyKeys {
		l.journal.WriteFirst(l.repeats.encodeCopy(l.clock.Now, e.Capacity))
	}

	l.node.Follower.Pace(func() {
		// Each stretch ends where a CatchUp waits, which must see nothing behind it.
		from, fromItem := 0, 0
		for i, item := range e.Items {
			if i == len(e.Items)-1 || item.Waiter != nil && len(item.Data) == 0 {
				l.deliver(e, from, e.Items[fromItem:i+1], ends[fromItem:i+1])
				from, fromItem = ends[i], i+1
			}
		}
	})
	if last != l.head {
		l.head = last
		l.node.Follower.Advance(last)
	}
	clear(l.messages)
}

func dropItems(e *journal.Entry, cause error) {
	for _, item := range e.Items {
		if item.Waiter != nil {
			item.Waiter.Done(cause)
		}
	}
	e.Items = nil
}

// decode fills l.messages, and returns where those of each item end.
func (l *logReader) decode(e *journal.Entry) (ends []int, ok bool) {
	l.messages, ends = l.messages[:0], make([]int, len(e.Items))
	for i, item := range e.Items {
		r := codec.NewReader(item.Data)
		if l.messages = r.Messages(l.messages); r.Err() != nil || len(l.messages) > placeMask {
			l.messages = nil
			return nil, false
		}
		ends[i] = len(l.messages)
	}
	return ends, !e.Malformed
}

// deliver hands the follower the messages of some items, less the repeats, and then
// answers the items that are this node's.
func (l *logReader) deliver(e *journal.Entry, from int, items []journal.Item, ends []int) {
	messages, failures := l.messages[from:ends[len(ends)-1]], map[*part]error{}
	for i, item := range items {
		if own, ok := item.Waiter.(*part); ok {
			if err := l.repeats.identify(own, l.messages[from:ends[i]]); err != nil {
				failures[own] = err
			}
		}
		from = ends[i]
	}

	fresh, latest := messages[:0], l.latest.Load()
	for i := range messages {
		switch m := &messages[i]; m.Topic {
		case withheld, strayed:
		case keysTopic:
			l.readCopy(m.Body)
		default:
			fresh, latest = append(fresh, *m), max(latest, m.Time) // in place: it never overtakes i
		}
	}
	if len(fresh) > 0 {
		l.head = fresh[len(fresh)-1].ID
		l.latest.Store(latest)
		l.node.Follower.Record(fresh, e.Age)()
	}
	for _, item := range items {
		if own, _ := item.Waiter.(*part); item.Waiter != nil {
			item.Waiter.Done(failures[own])
		}
	}
}
