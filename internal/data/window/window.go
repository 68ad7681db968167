// Package window keeps the recent messages of the log for replay, bounded by age
// and by bytes, and a record of what has left.
//
// Each topic's messages lie in a chain of chunks, which are also what leaves, a
// whole one at a time. Each topic and each parent has an index of the messages at
// or below it, so a read costs what it returns, whatever else is held.
package window

import (
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/window/arena"
	"github.com/hermod-broker/hermod/internal/util/bufpool"
	"github.com/hermod-broker/hermod/internal/util/shrinkmap"
)

// A chunk takes messages for only this fraction of the retention time, which is
// therefore the most by which a message outstays it.
const ageSlices = 64

// Window is not safe for concurrent use.
type Window struct {
	retain time.Duration
	budget int64
	began  time.Time // ages are measured from here, on the monotonic clock

	topics, buses  shrinkmap.Map[string, *node]
	whole          *node // has only an index, of every message; nil unless IndexWholeLog was called
	largest        ranking
	oldest, newest *chunk
	bytes          int64
	messages       int

	// clock is the greatest Time so far. Unlike Time it rises along the log, and
	// it first reaches a value at the same message as Time does.
	clock int64

	losses    losses
	departed  backend.Gap            // of every message that has left, or is in missing
	missing   backend.Gap            // of those that never came
	gaps      []uint64               // rising
	oldGap    uint64                 // the newest that is no longer among them
	cuts      map[string]backend.Gap // by first segment
	fromStart bool                   // the log had no message before those that were appended or missed

	pool  bufpool.Pool
	arena *arena.Arena // nil while the window is small
	page  page
}

// New returns a window that keeps messages for retain, within budget bytes.
func New(retain time.Duration, budget int64) *Window {
	if retain <= 0 || budget < 0 {
		budget = 0
	}
	return &Window{retain: retain, budget: budget, began: time.Now(), losses: newLosses()}
}

// IndexWholeLog lets cursors select [WholeLog], at a cost in memory. It must precede Append.
func (w *Window) IndexWholeLog() { w.whole = new(node) }

func (w *Window) ageSlice() time.Duration { return max(w.retain/ageSlices, 1) }

// Append copies the next messages of the log into the window. If that breaks the
// budget, the largest topics lose their oldest messages. They count as having come
// age ago, but not before those that are in it.
func (w *Window) Append(messages []backend.Message, age time.Duration) {
	if w.budget == 0 {
		w.discard(messages)
		return
	}
	now := time.Since(w.began) - age
	if w.newest != nil {
		now = max(now, w.newest.closes-w.ageSlice())
	}
	for len(messages) > 0 {
		first, n := &messages[0], SameTopic(messages)
		topic := w.open(first.Bus, first.Topic)
		for rest := messages[:n]; len(rest) > 0; {
			rest = rest[w.store(topic, rest, now):]
		}
		messages = messages[n:]
	}
	for w.bytes > w.budget {
		w.evict(w.largest[0].topic.oldest)
	}
}

// SameTopic counts the messages, from the first on, that are of its topic. There must be one.
func SameTopic(messages []backend.Message) int {
	first, n := &messages[0], 1
	for n < len(messages) && messages[n].Topic == first.Topic && messages[n].Bus == first.Bus {
		n++
	}
	return n
}

// discard has messages leave as they come.
func (w *Window) discard(messages []backend.Message) {
	for i := range messages {
		m := &messages[i]
		w.clock = max(w.clock, m.Time)
		w.departed = widen(w.departed, backend.Gap{Seq: m.ID.Seq, Time: w.clock})
		switch rest := messages[i+1:]; {
		case len(rest) > 0 && rest[0].Topic == m.Topic && rest[0].Bus == m.Bus && rest[0].Peer == m.Peer:
		case m.Bus:
			w.losses.noteBus(m.Topic, m.Peer, departure{m.ID.Seq, w.clock})
		default:
			w.losses.noteTopic(m.Topic, departure{m.ID.Seq, w.clock}, 0)
		}
	}
}

// store puts as many of a topic's messages as fit into one chunk, and counts them.
func (w *Window) store(topic *node, messages []backend.Message, now time.Duration) (stored int) {
	first, c := &messages[0], topic.newest
	if c == nil && !topic.bus {
		w.losses.noteFirst(topic.name, first.ID.Seq)
	}
	if clock := max(w.clock, first.Time); c == nil || recordSize(first, clock, c.mark) > c.room() || now >= c.closes {
		c = w.addChunk(topic, recordSize(first, clock, first.ID.Mark), now)
		c.mark = first.ID.Mark
	}
	offset := uint32(len(c.data))
	stored = c.add(messages, w.clock)
	w.clock = c.clock
	w.messages += stored
	for n := topic; n != nil; n = n.parent {
		if n.index.add(c, offset, c.last) {
			w.charge(c, runCost)
		}
	}
	if w.whole != nil && w.whole.index.add(c, offset, c.last) {
		w.charge(c, runCost)
	}
	if offset == 0 {
		w.largest.reweigh(topic)
	}
	return stored
}

func (w *Window) addChunk(topic *node, recordSize int, now time.Duration) *chunk {
	c := &chunk{topic: topic, closes: now + w.ageSlice(), older: w.newest}
	w.allocate(c, recordSize)
	if w.newest == nil {
		w.oldest = c
	} else {
		w.newest.newer = c
	}
	w.newest = c
	topic.addChunk(c)
	w.charge(c, int64(chunkCost+cap(c.data)))
	return c
}

func (w *Window) charge(c *chunk, bytes int64) {
	c.cost += bytes
	c.topic.bytes += bytes
	w.bytes += bytes
}

// evict drops c, which must be the oldest chunk of its topic.
func (w *Window) evict(c *chunk) {
	topic := c.topic
	for n := topic; n != nil; n = n.parent {
		n.index.remove(c)
	}
	if w.whole != nil {
		w.whole.index.remove(c)
	}
	w.losses.noteChunk(c)
	w.departed = widen(w.departed, backend.Gap{Seq: c.last, Time: c.clock})
	w.charge(c, -c.cost)
	w.messages -= int(c.count)
	w.unlink(c)
	w.page.reset()
	w.free(c)
	topic.dropOldestChunk()
	w.largest.reweigh(topic)
	w.prune(topic)
}

func (w *Window) unlink(c *chunk) {
	if c.older == nil {
		w.oldest = c.newer
	} else {
		c.older.newer = c.newer
	}
	if c.newer == nil {
		w.newest = c.older
	} else {
		c.newer.older = c.older
	}
}

// Expire drops messages that are too old, and says when to call it next; or false
// if the window is empty. It does a bounded amount of work, so next may be zero.
func (w *Window) Expire() (next time.Duration, ok bool) {
	const mostChunks = 256
	now := time.Since(w.began)
	for range mostChunks {
		if w.oldest == nil {
			w.page = page{}
			return 0, false
		}
		if left := w.retain - (now - w.oldest.closes); left > 0 {
			return left, true
		}
		w.evict(w.oldest)
	}
	return 0, true
}
