// Package outbox queues what is to be written to each connection.
//
// A pattern puts references to shared buffers in; a transport takes them out and
// writes many at once. Neither ever waits for the other. An outbox that is full
// declines, and asks its source for more once it has drained.
package outbox

import (
	"slices"
	"sync"

	"github.com/hermod-broker/hermod/internal/util/bufpool"
)

// Source has output that did not fit into its outbox.
type Source interface {
	// Refill is called after [Outbox.RequestRefill], once there is room. No lock of
	// this package is held, and calls do not overlap.
	Refill()
}

// Outbox is the output of one connection. It is safe for concurrent use.
type Outbox struct {
	group      *Group
	transport  Transport
	source     Source
	nextInLine *Outbox // guarded by group.mu

	mu         sync.Mutex
	queue      []*Buffer
	offset     int    // bytes of queue[0] that are written
	begun      int    // and of the bytes after them, those that cannot be recalled
	lent       int    // buffers at the front that the transport is writing
	deliveries int    // capacity of the queued buffers that came through Offer
	answers    int    // and of those that Answer made
	busySince  uint64 // its number in the line; 0 while the transport has nothing to do
	hungry     bool   // the source waits for room
	sealed     bool
	abandoned  bool
	used       bool // since the last call of WasUsed
}

// Init prepares an outbox. It collects output, but writes none before Start.
func (o *Outbox) Init(g *Group) { o.group, o.busySince = g, ^uint64(0) }

// SetSource must come before any RequestRefill.
func (o *Outbox) SetSource(s Source) { o.source = s }

// Prepend puts a copy of preamble before all that has been collected. It must precede Start.
func (o *Outbox) Prepend(preamble []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue = slices.Insert(o.queue, 0, o.newAnswers(preamble, len(preamble)))
}

// Start connects the outbox to the network.
func (o *Outbox) Start(t Transport) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.transport, o.busySince = t, 0
	if len(o.queue) > 0 || o.hungry || o.sealed {
		o.schedule()
	}
}

func (o *Outbox) schedule() {
	if o.busySince == 0 {
		o.busySince = o.group.enqueue(o)
	}
}

// Offer queues b if it fits. The caller keeps its own hold on b either way.
func (o *Outbox) Offer(b *Buffer) bool {
	o.mu.Lock()
	fits := o.fits(cap(b.Bytes))
	if fits {
		b.holders.Add(1)
		o.queue = append(o.queue, b)
		o.deliveries += cap(b.Bytes)
		o.used = true
		o.schedule()
	}
	o.mu.Unlock()
	return fits
}

// Fits reports whether a buffer of size bytes would be taken now.
func (o *Outbox) Fits(size int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.fits(bufpool.Capacity(size))
}

func (o *Outbox) fits(capacity int) bool {
	return !o.sealed && (o.deliveries == 0 || o.deliveries+capacity <= o.group.limit && !o.group.tight())
}

// RequestRefill has the source called when the outbox is at most half full.
func (o *Outbox) RequestRefill() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.sealed {
		o.hungry = true
		o.schedule()
	}
}

// Answer queues a copy of frame, full or not. Whoever causes answers must stop
// while the outbox is [Outbox.Clogged].
func (o *Outbox) Answer(frame []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.answer(frame)
}

func (o *Outbox) answer(frame []byte) {
	if o.sealed {
		return
	}
	size := len(frame)
	if n := len(o.queue); n > 0 && o.queue[n-1].answers {
		tail := o.queue[n-1]
		if len(frame) <= cap(tail.Bytes)-len(tail.Bytes) {
			tail.Bytes = append(tail.Bytes, frame...)
			return
		}
		size = max(size, min(2*cap(tail.Bytes), 16<<10))
	}
	o.queue = append(o.queue, o.newAnswers(frame, size))
	o.schedule()
}

func (o *Outbox) newAnswers(first []byte, room int) *Buffer {
	b := o.group.NewBuffer(room)
	b.Bytes, b.answers = append(b.Bytes, first...), true
	o.answers += cap(b.Bytes)
	return b
}

// Clogged reports whether the unwritten answers alone fill the outbox.
func (o *Outbox) Clogged() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.answers > o.group.limit
}

// Seal queues the last frame, which may be empty. The outbox takes nothing more.
func (o *Outbox) Seal(frame []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.sealed {
		return
	}
	if len(frame) > 0 {
		o.answer(frame)
	}
	o.sealed, o.hungry = true, false
	o.schedule()
}

// Backlog describes what is waiting: the memory that it takes, and a number that
// is the smaller the longer the outbox has not been empty.
func (o *Outbox) Backlog() (bytes int, since uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.deliveries + o.answers, o.busySince
}

// WasUsed reports whether an Offer was taken since the last call. An outbox that
// was not gives up its spare memory.
func (o *Outbox) WasUsed() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	used := o.used
	if o.used = false; !used && len(o.queue) == 0 {
		o.queue = nil
	}
	return used
}
