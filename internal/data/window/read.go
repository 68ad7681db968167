package window

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/hermod-broker/hermod/backend"
)

const (
	// mostRecords bounds the work of one Peek, during which nothing is appended.
	mostRecords = 2048
	// fewTopics is up to how many topics Peek finds the latest messages by asking
	// each topic, not by going through all their messages.
	fewTopics = 256
)

// page is the memory behind the result of Peek.
type page struct {
	views    []backend.Message
	pointers []*backend.Message
	closes   time.Duration // that of the first message's chunk, in a read of the whole log
}

// reset lets go of the chunks that the last read was from.
func (p *page) reset() {
	clear(p.views)
	clear(p.pointers)
	p.views, p.pointers = p.views[:0], p.pointers[:0]
}

// Peek returns the next messages of the cursor up to the Seq end: about maxBytes of
// bodies, but at least one. They are valid until the next call of any method.
//
// The cursor stays before them until [Cursor.Pass] moves it. If there are none, the
// cursor has moved towards end, but has not always reached it.
func (w *Window) Peek(c *Cursor, end uint64, maxBytes int) []*backend.Message {
	n := w.selected(c.selection)
	if c.rewind > 0 && !w.rewind(c, n) {
		return nil
	}
	w.judge(c)
	if c.position = max(c.position, w.cut(c.selection).Seq); n == nil {
		c.position = max(c.position, end)
		return nil
	}

	if c.position < c.latestAt {
		end = min(end, c.latestAt)
	}

	w.page.reset()
	views, examined, scanned := w.page.views, 0, end
scan:
	for r := range c.runs(n) {
		if n == w.whole {
			if len(views) == 0 {
				w.page.closes = r.chunk.closes
			} else if r.chunk.closes-w.page.closes > w.ageSlice() {
				break
			}
		}
		for rec := range r.records() {
			seq := rec.seq()
			if seq <= c.position {
				continue
			}
			if examined++; seq > end || examined > mostRecords || maxBytes <= 0 && len(views) > 0 {
				scanned = min(seq-1, end)
				break scan
			}
			if c.wants(rec, r.chunk) {
				views = slices.Grow(views, 1)[:len(views)+1] // zero already, so quicker than append
				rec.view(r.chunk, &views[len(views)-1])
				maxBytes -= rec.size()
			}
		}
	}
	if len(views) == 0 {
		c.position = max(c.position, scanned)
	}

	w.page.views = views
	for i := range views {
		w.page.pointers = append(w.page.pointers, &views[i])
	}
	return w.page.pointers
}

// PageAge is about how old the messages of the last Peek are, if it was of the whole
// log. Such a read returns only messages of much the same age.
func (w *Window) PageAge() time.Duration { return max(time.Since(w.began)-w.page.closes, 0) }

func (c *Cursor) wants(rec record, in *chunk) bool {
	if rec.seq() > c.latestAt {
		return !c.selection.skips(rec.peer())
	}
	next := rec.next()
	if len(next) == 0 && in.next != nil {
		next = in.next.data
	}
	return len(next) == 0 || next.seq() > c.latestAt
}

// runs yields, in order, runs that together have every message that the cursor
// wants next.
func (c *Cursor) runs(n *node) iter.Seq[run] {
	all := n.index.from(n.index.find(c.position + 1))
	if c.position >= c.latestAt || n.topicsAtOrBelowHere > fewTopics {
		return all
	}
	var latest []run
	n.eachTopic(func(topic *node) {
		if r, ok := topic.newestUpTo(c.latestAt); ok && r.last > c.position {
			latest = append(latest, r)
		}
	})
	slices.SortFunc(latest, func(a, b run) int { return cmp.Compare(a.last, b.last) })
	return slices.Values(latest)
}

// newestUpTo returns, as a run, the topic's newest own message at or before seq.
func (n *node) newestUpTo(seq uint64) (run, bool) {
	c := n.newest
	if c.last <= seq {
		return run{c, c.last, c.lastAt}, true
	}
	c = n.oldest
	for c.next != nil && record(c.next.data).seq() <= seq {
		c = c.next
	}
	var newest run
	for rec := record(c.data); len(rec) > 0 && rec.seq() <= seq; rec = rec.next() {
		newest = run{c, rec.seq(), uint32(len(c.data) - len(rec))}
	}
	return newest, newest.chunk != nil
}

// rewind takes a cursor of [Window.Last] towards its start, and reports whether it is there.
func (w *Window) rewind(c *Cursor, n *node) bool {
	more := n != nil && c.goBack(&n.index)
	switch {
	case c.rewind == 0 && c.position >= c.floor:
	case more && c.position > c.floor:
		return false
	default: // there are too few
		c.position, c.rewind = max(c.position, c.floor), 0
		c.partial = !w.fromStart || w.Departed(c.selection).Seq != 0
	}
	return true
}

// goBack moves the cursor back over as many as it can of the messages to rewind, and
// reports whether there may be older ones.
func (c *Cursor) goBack(x *index) (more bool) {
	var wanted []uint64
	at, more := x.find(c.position), true
	if x.isEnd(at) {
		at, more = x.previous(at)
	}
	for examined := 0; more && examined < mostRecords; at, more = x.previous(at) {
		wanted = wanted[:0]
		for rec := range x.at(at).records() {
			examined++
			if rec.seq() <= c.position && !c.selection.skips(rec.peer()) {
				wanted = append(wanted, rec.seq())
			}
		}
		if len(wanted) >= c.rewind {
			c.position, c.rewind = wanted[len(wanted)-c.rewind]-1, 0
			return true
		}
		c.position = min(c.position, x.at(at).oldest().seq()-1)
		c.rewind -= len(wanted)
	}
	return more
}
