package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A node measures its lag by its own entries, and so needs no server's clock: once it has
// read one, it has all that was in the stream when it wrote that one.
//
// A consumer reads from one replica, and one with a slow disk falls ever further behind
// while the others go on. So a node that lags asks whether its replica is the cause, and moves.

const (
	// moveAfter is the lag at which the replica is asked.
	moveAfter = 250 * time.Millisecond
	// busyTickPeriod replaces [TickPeriod] while a replicated stream has traffic, so that a node
	// which only reads soon notices a slow replica too.
	busyTickPeriod = 500 * time.Millisecond
)

// unreadEntry is one that this node has written, or tried to.
type unreadEntry struct {
	number  uint64
	written time.Time
	// These are zero until the stream has acknowledged it.
	seq    uint64
	stored time.Time
}

// noteWritten keeps a few entries a second, and stops at about an hour's. It needs j.mu.
func (j *Journal) noteWritten(number uint64) {
	const spacing, most = 100 * time.Millisecond, 1 << 15
	if n := len(j.unread); n == 0 || n < most && time.Since(j.unread[n-1].written) >= spacing {
		j.unread = append(j.unread, unreadEntry{number: number, written: time.Now()})
	}
	j.busy = false
}

func (j *Journal) noteStored(number, seq uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lastStored, j.storedNumber = time.Now(), number
	if n := len(j.unread); n > 0 && j.unread[n-1].number == number {
		j.unread[n-1].seq, j.unread[n-1].stored = seq, j.lastStored
	}
}

// noteRead takes an entry of this node. It needs j.mu.
func (j *Journal) noteRead(number uint64) {
	for len(j.unread) > 0 && j.unread[0].number <= number {
		j.unread = j.unread[1:]
	}
}

// behindSince is [Health.Behind]. It needs j.mu.
func (j *Journal) behindSince() time.Time {
	if len(j.unread) == 0 {
		return time.Time{}
	}
	return j.unread[0].written
}

// overdue returns an entry that has been stored for some time and is still unread, or zero.
//
// Replicas learn that an entry counts only from the leader's next message. So a leader that was
// slow to store it makes them all late, and no other would do better.
func (j *Journal) overdue() (seq uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	i := slices.IndexFunc(j.unread, func(e unreadEntry) bool {
		return e.seq != 0 && time.Since(e.stored) >= moveAfter+3*e.stored.Sub(e.written)
	})
	if i < 0 {
		return 0
	}
	return j.unread[i].seq
}

// tickIsDue does not wait for entries that are stored and unread, so that a lag keeps being
// measured. It needs j.mu.
func (j *Journal) tickIsDue() bool {
	period := TickPeriod
	if j.busy && j.replicated {
		period = busyTickPeriod
	}
	isWriting := len(j.queue) > 0 || len(j.sent) > 0 && j.storedNumber < j.entries
	return !isWriting && time.Since(j.lastStored) >= period*7/8
}

// watchReplica stops the messages if their replica holds the node back. The function that it
// returns ends the watch, and says why it stopped them, if it did.
func (f *follower) watchReplica(stream jetstream.Stream, from source) (end func() error) {
	// The leader's replica is watched too, as it may be a follower's by the time it is slow.
	if stream.CachedInfo().Config.Replicas <= 1 {
		return func() error { return nil }
	}
	ctx, cancel := context.WithCancel(f.ctx)
	isBehind := make(chan bool, 1)
	go func() {
		behind := f.awaitFallingBehind(ctx, from.consumer)
		if isBehind <- behind; behind {
			from.messages.Stop()
		}
	}()
	return func() error {
		if cancel(); !<-isBehind {
			return nil
		}
		host := hostOf(from.consumer)
		if host != f.avoided {
			f.config.Logger.Warn("a replica is behind, so this node reads from another: its disk or its network may be slow",
				"stream", f.config.Stream.Name, "replica", host)
		}
		f.avoided = host
		return fmt.Errorf("the replica on %s is behind", host)
	}
}

// awaitFallingBehind reports false once ctx has ended.
func (j *Journal) awaitFallingBehind(ctx context.Context, consumer jetstream.Consumer) bool {
	for {
		select {
		case <-time.After(moveAfter / 2):
		case <-ctx.Done():
			return false
		}
		if seq := j.overdue(); seq != 0 && j.lacks(ctx, consumer, seq) {
			return true
		}
	}
}

// lacks reports whether the consumer's replica has yet to store an entry, or is too slow to say.
// If it is this node or its connection that is slow, no other replica would do better.
func (j *Journal) lacks(ctx context.Context, consumer jetstream.Consumer, seq uint64) bool {
	asking, cancel := context.WithTimeout(ctx, 2*moveAfter)
	defer cancel()
	info, err := consumer.Info(asking)
	if errors.Is(err, context.DeadlineExceeded) {
		return j.isConnectionPrompt(ctx, moveAfter)
	}
	return err == nil && info.Delivered.Stream+info.NumPending < seq
}

// isConnectionPrompt reports whether the node's own server answers a ping in time.
func (j *Journal) isConnectionPrompt(ctx context.Context, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return j.config.JetStream.Conn().FlushWithContext(ctx) == nil
}

// position is that of an entry.
type position struct {
	seq  uint64
	time int64
}

// confirm stands in for a tick of a resting journal. It reports whether the node has read the whole stream.
func (j *Journal) confirm() bool {
	if j.config.Resting == nil || !j.config.Resting() {
		return false
	}
	ctx, cancel := context.WithTimeout(j.ctx, requestTimeout)
	defer cancel()
	stream, err := j.config.JetStream.Stream(ctx, j.config.Stream.Name)
	if err != nil {
		return false
	}
	info := stream.CachedInfo()
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.loaded || len(j.sent)+len(j.unread) > 0 || lacksLeader(info) ||
		j.lastRead != (position{info.State.LastSeq, info.State.LastTime.UnixNano()}) {
		return false
	}
	j.lastOwn, j.lastStored, j.trouble, j.busy = time.Now(), time.Now(), nil, false
	return true
}

func lacksLeader(info *jetstream.StreamInfo) bool {
	return info.Cluster != nil && info.Cluster.Leader == "" && info.Config.Replicas > 1
}
