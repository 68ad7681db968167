package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const requestTimeout = time.Second

// follower is the state of the goroutine that reads.
type follower struct {
	*Journal
	configured bool
	capacity   int64
	// The last entry that was applied. Its seq is zero before the first, and after a break.
	seq  uint64
	time int64
	// gapAfter is the last entry that was not followed by the next.
	gapAfter position
	// shortSince is when the stream was first seen to end before that entry.
	shortSince time.Time
	// missingSince is when there first were no servers to make the stream on.
	missingSince time.Time
	// silences counts the consumers that have gone silent since the node last caught up.
	silences int
	// drops counts the connections that were lost since then, as of so many reconnects in all.
	drops, reconnects uint64
	// unanswered counts the requests for a consumer that have timed out since it last got one.
	unanswered int
	// avoided is the server whose replica was last behind.
	avoided string
}

func (j *Journal) follow() {
	f := follower{Journal: j}
	for alive := true; alive; alive = j.pause(retryPause) {
		err := f.consume()
		if IsFatal(err) && !j.putUpWith(err) {
			j.failForGood(err)
			return
		}
		if j.noteTrouble(err); j.Refusal() != nil && !f.configured {
			j.pause(refusalPause)
		}
	}
}

func (j *Journal) failForGood(err error) {
	j.mu.Lock()
	j.fatal = fmt.Errorf("the stream %s: %w", j.config.Stream.Name, err)
	j.mu.Unlock()
	j.giveUp(err)
}

// consume reads with one consumer until something goes wrong.
func (f *follower) consume() error {
	stream, err := f.openStream()
	if err != nil {
		return err
	}
	info := stream.CachedInfo()
	f.capacity = info.Config.MaxBytes
	if err := f.checkLength(info); err != nil {
		return err
	}
	from, err := f.subscribe(stream)
	if err != nil {
		return err
	}
	defer from.messages.Stop()
	defer context.AfterFunc(f.ctx, from.messages.Stop)()

	// Only a later entry shows that one which is awaited is lost.
	f.mu.Lock()
	f.probed, f.replicated = false, info.Config.Replicas > 1
	f.mu.Unlock()
	f.Write(nil, Unheeded)

	endWatch := f.watchReplica(stream, from)
	err = f.read(from.messages, info)
	if behind := endWatch(); errors.Is(err, jetstream.ErrMsgIteratorClosed) {
		return cmp.Or(behind, err)
	}
	return err
}

// read applies the messages of a consumer that was made after info was taken.
func (f *follower) read(messages jetstream.MessagesContext, info *jetstream.StreamInfo) error {
	now := info.TimeStamp
	if now.IsZero() {
		now = time.Now()
	}
	for delivery, anchored := uint64(1), f.seq == 0; ; delivery++ {
		message, err := f.next(messages)
		if err != nil {
			return err
		}
		meta, err := message.Metadata()
		if err != nil {
			return err
		}
		entry := Entry{Seq: meta.Sequence.Stream, Time: meta.Timestamp.UnixNano(), Basis: basisOf(message.Headers())}
		switch {
		case meta.Sequence.Consumer != delivery:
			return errors.New("a delivery was lost on the way")
		case !anchored && entry.Seq < f.seq: // read while the consumer was awaited, or from a replica that is behind
			continue
		case !anchored && entry.Seq == f.seq && entry.Time == f.time:
			anchored = true
			continue
		case !anchored:
			return f.breakOff("the entry that this node read last is gone or has been replaced")
		}
		if entry.Seq <= info.State.LastSeq && f.noteLoading() {
			entry.Age = max(now.Sub(meta.Timestamp), 0)
		}
		if err := f.crossGap(&entry); err != nil {
			return err
		}
		if err := f.apply(&entry, message.Data()); err != nil {
			return err
		}
		if meta.NumPending == 0 {
			f.silences, f.drops = 0, 0
		}
	}
}

// crossGap deals with any entries that are missing before next. At first it only has the reading start again. If the
// oldest entries were dropped, the one read last is then gone too, which is a break. If that is still there, the stream has a hole, as
// a write to a full disk can leave. Reading anew would come to it for ever, so it counts as an entry that is malformed.
func (f *follower) crossGap(next *Entry) error {
	switch last := (position{f.seq, f.time}); {
	case f.seq == 0 || next.Seq == f.seq+1:
		return nil
	case f.gapAfter != last:
		f.gapAfter = last
		return errors.New("entries were dropped before this node had read them")
	}
	f.config.Logger.Warn("a stream lacks entries in its middle", "stream", f.config.Stream.Name, "first", f.seq+1, "last", next.Seq-1)
	return f.apply(&Entry{Seq: next.Seq - 1, Time: next.Time, Age: next.Age}, nil)
}

// noteLoading reports false if the loading is over.
func (f *follower) noteLoading() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.loaded {
		f.lastLoad = time.Now()
	}
	return !f.loaded
}

// checkLength notices a stream that ends before the entry to resume at, for which a
// consumer would just wait.
func (f *follower) checkLength(info *jetstream.StreamInfo) error {
	const timeForALeaderToCatchUp = time.Second
	switch {
	case lacksLeader(info):
		return errors.New("the stream has no leader")
	case info.State.LastSeq >= f.seq:
		f.shortSince = time.Time{}
		return nil
	case f.shortSince.IsZero():
		f.shortSince = time.Now()
	case time.Since(f.shortSince) >= timeForALeaderToCatchUp:
		return f.breakOff("the stream has lost entries that this node had read")
	}
	return errors.New("the stream is shorter than it was")
}

// breakOff has the next consumer start from the oldest entry.
func (f *follower) breakOff(cause string) error {
	f.config.Logger.Warn("the history of a stream has a break, so it is read anew", "stream", f.config.Stream.Name, "cause", cause)
	f.seq, f.time, f.shortSince = 0, 0, time.Time{}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.brokeAt, f.loaded = f.entries, false
	return errors.New(cause)
}

var errVanished = errors.New("the log acknowledged an entry and then lost it")

func (f *follower) apply(entry *Entry, data []byte) error {
	name, err := entry.decode(data)
	if err != nil {
		return err
	}

	if entry.format == TableFormat {
		f.Raise()
	}

	var vanished []*sentEntry
	f.mu.Lock()
	entry.Own = name.writer == f.identity && name.number > f.brokeAt
	if name.writer == f.identity {
		f.noteRead(name.number)
	} else if !f.busy {
		f.busy = slices.ContainsFunc(entry.Items, func(it Item) bool { return len(it.Data) > 0 })
	}
	if sent := f.sent[name]; sent != nil && len(sent.items) == len(entry.Items) {
		delete(f.sent, name)
		vanished, entry.Sent = f.takeSent(name.number), sent.began
		for i, it := range sent.items {
			entry.Items[i].Waiter = it.waiter
		}
	}
	f.mu.Unlock()
	fail(vanished, errVanished)

	if f.seq == 0 {
		f.config.Reader.Restart()
	}
	f.seq, f.time, entry.Capacity = entry.Seq, entry.Time, f.capacity
	f.config.Reader.Apply(entry)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lastRead = (position{entry.Seq, entry.Time}); entry.Own {
		if !f.loaded {
			f.wakeWriter()
		}
		f.lastOwn, f.trouble, f.refusal, f.loaded = time.Now(), nil, nil, true
	}
	return nil
}
