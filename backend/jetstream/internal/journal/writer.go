package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/internal/wire"
)

const (
	// mostQueued is a last resort: callers slow their senders long before.
	mostQueued = 512 << 20
	// itemOverhead also keeps the items of an entry, and its messages, countable.
	itemOverhead = 16
	// mostItems keeps the reading of one entry short, as clients may have to wait for it.
	mostItems = 2048
)

type item struct {
	data     []byte
	waiter   Waiter
	deadline time.Time
}

func (it item) size() int { return len(it.data) + itemOverhead }

type sentEntry struct {
	name  entryName
	items []item
	began time.Time
}

var errOverloaded = errors.New("too much is waiting to be written to the log")

// Admit says why an item of that size should not be written, if it can be done without.
// One that the server refuses would take all that wait behind it along.
func (j *Journal) Admit(size int) error {
	if size+Overhead > j.config.MaxPayload {
		return fmt.Errorf("the message, with its topic and sender, is too large for the NATS server's max_payload of %d bytes", j.config.MaxPayload)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.queuedBytes > mostQueued {
		return errOverloaded
	}
	return nil
}

// Write queues data, which becomes the journal's, behind all that was written before.
// With no data it only waits for the reader to get this far.
//
// The waiter is never called before Write returns, except with an error.
func (j *Journal) Write(data []byte, waiter Waiter) {
	if err := j.TryWrite(data, waiter); err != nil {
		waiter.Done(err)
	}
}

// TryWrite is Write for a caller that holds a lock which the waiter needs. If it
// returns an error, the waiter is not called.
func (j *Journal) TryWrite(data []byte, waiter Waiter) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.enqueue(data, waiter)
}

// Together has the items that write queues go into one entry, if they fit.
func (j *Journal) Together(write func()) {
	j.packing.Lock()
	defer j.packing.Unlock()
	write()
}

// Series writes items that must not be stored behind one that has failed.
type Series struct {
	journal      *Journal
	failuresTold uint64
}

// Series is for a caller that knows of each failure whose waiter has been told by now.
func (j *Journal) Series() Series {
	j.mu.Lock()
	defer j.mu.Unlock()
	return Series{j, j.failuresTold}
}

// TryWrite is [Journal.TryWrite], but refuses the item if there has been any other failure.
func (s Series) TryWrite(data []byte, waiter Waiter) error {
	j := s.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.failures != s.failuresTold && j.fatal == nil && !j.closed {
		return j.outOfReach(j.trouble)
	}
	return j.enqueue(data, waiter)
}

// enqueue needs j.mu.
func (j *Journal) enqueue(data []byte, waiter Waiter) error {
	it := item{data, waiter, time.Now().Add(writeTimeout)}
	switch {
	case j.closed:
		return wire.ErrShutdown
	case j.fatal != nil:
		return j.fatal
	}
	j.queue, j.queuedBytes = append(j.queue, it), j.queuedBytes+it.size()
	j.wakeWriter()
	return nil
}

// WriteFirst queues items whose fate does not matter ahead of all that wait.
func (j *Journal) WriteFirst(data [][]byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	deadline, items := time.Now().Add(writeTimeout), make([]item, len(data))
	if len(j.queue) > 0 {
		deadline = j.queue[0].deadline // which watch takes for the earliest
	}
	for i := range items {
		items[i] = item{data[i], Unheeded, deadline}
		j.queuedBytes += items[i].size()
	}
	j.queue = slices.Concat(items, j.queue)
	j.wakeWriter()
}

func (j *Journal) wakeWriter() {
	select {
	case j.wake <- struct{}{}:
	default:
	}
}

func (j *Journal) write() {
	select {
	case <-j.opened:
	case <-j.ctx.Done():
		return
	}
	var data []byte
	for {
		entry := j.pack()
		if entry == nil {
			select {
			case <-j.wake:
				continue
			case <-j.ctx.Done():
				return
			}
		}
		var stamp int64
		if j.config.Stamp != nil {
			stamp = j.config.Stamp()
		}
		items, header := j.sift(entry.items)
		data = encodeEntry(data[:0], j.format(), entry.name, stamp, items)
		if err := j.publish(entry, data, header); j.ctx.Err() != nil {
			return
		} else if err != nil {
			j.giveUp(j.outOfReach(err))
			j.pause(retryPause)
		}
		if cap(data) > 2*PackSize {
			data = nil
		}
	}
}

// sift returns the items as they are to be written, and their entry's header.
func (j *Journal) sift(items []item) ([]item, nats.Header) {
	if j.config.Sift == nil {
		return items, nil
	}
	sifted, least := make([]item, len(items)), uint64(0)
	for i, it := range items {
		var basis uint64
		if sifted[i].data, basis = j.config.Sift(it.data, it.waiter); basis != 0 {
			least = min(cmp.Or(least, basis), basis)
		}
	}
	if least == 0 {
		return sifted, nil
	}
	return sifted, nats.Header{basisHeader: {strconv.FormatUint(least, 10)}}
}

// pack takes what has queued up while the last entry was in flight.
func (j *Journal) pack() *sentEntry {
	j.packing.Lock()
	defer j.packing.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.config.Sift != nil && !j.loaded {
		return j.probe()
	}
	n, size := 0, 0
	for ; n < min(len(j.queue), mostItems) && (n == 0 || size+j.queue[n].size() <= PackSize); n++ {
		size += j.queue[n].size()
	}
	if n == 0 {
		return nil
	}
	items := slices.Clone(j.queue[:n])
	clear(j.queue[:n])
	j.queue, j.queuedBytes = j.queue[n:], j.queuedBytes-size
	return j.newEntry(items)
}

// probe leaves the queue to wait, and returns an empty entry whose reading will end the loading,
// unless one is on its way. It needs j.mu, as does newEntry.
func (j *Journal) probe() *sentEntry {
	if j.probed || len(j.queue) == 0 {
		return nil
	}
	j.probed = true
	return j.newEntry([]item{{nil, Unheeded, j.queue[0].deadline}})
}

func (j *Journal) newEntry(items []item) *sentEntry {
	j.entries++
	j.noteWritten(j.entries)
	entry := &sentEntry{entryName{j.identity, j.entries}, items, time.Now()}
	j.sent[entry.name] = entry
	return entry
}

const retryPause = 50 * time.Millisecond

// backOff is by what to multiply the time allowed for a transfer, after so many ran out of it.
func backOff(failures int) int { return 1 << min(failures, 4) }

// publish repeats the entry under one id, which the engine stores once within its duplicate
// window, until it is acknowledged or nobody waits for it any more.
func (j *Journal) publish(entry *sentEntry, data []byte, header nats.Header) error {
	const bytesPerMillisecond = 8 << 10
	began, transfer := time.Now(), time.Duration(len(data)/bytesPerMillisecond)*time.Millisecond
	for timeouts := 0; ; {
		// Copies of a large entry must not come faster than a slow link or server can take them.
		ctx, cancel := context.WithTimeout(j.ctx, 500*time.Millisecond+time.Duration(backOff(timeouts))*transfer)
		ack, err := j.config.JetStream.PublishMsg(ctx, &nats.Msg{Subject: j.config.Stream.Subjects[0], Header: header, Data: data},
			jetstream.WithMsgID(entry.name.String()), jetstream.WithRetryAttempts(0))
		cancel()
		j.noteWriteTime(began, time.Since(began)-transfer)
		if err == nil {
			j.noteStored(entry.name.number, ack.Sequence)
			return nil
		}
		j.noteTrouble(err)
		if isRefusal(err) {
			return err
		}
		if errors.Is(err, context.DeadlineExceeded) {
			timeouts++
		}
		if !j.pause(retryPause) || !j.awaited(entry) {
			return nil
		}
	}
}

func (j *Journal) awaited(entry *sentEntry) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.sent[entry.name] != nil
}

// watch ticks, and gives up when an item has waited too long.
func (j *Journal) watch() {
	for alive := true; alive; alive = j.pause(TickPeriod / 8) {
		j.mu.Lock()
		due, now := j.tickIsDue(), time.Now()
		overdue := len(j.queue) > 0 && now.After(j.queue[0].deadline)
		for _, entry := range j.sent {
			overdue = overdue || now.After(entry.items[0].deadline)
		}
		trouble := j.trouble
		j.mu.Unlock()

		if overdue {
			j.giveUp(j.outOfReach(trouble))
		}
		if overdue || due && !j.confirm() {
			j.Write(nil, Unheeded)
		}
	}
}

// giveUp fails all that is waiting, so that nothing is stored behind what was not.
func (j *Journal) giveUp(err error) {
	j.mu.Lock()
	entries, queue := j.takeSent(j.entries+1), j.queue
	j.queue, j.queuedBytes, j.probed = nil, 0, false
	j.failures++
	j.mu.Unlock()

	fail(append(entries, &sentEntry{items: queue}), err)

	j.mu.Lock()
	defer j.mu.Unlock()
	j.failuresTold++
}

// takeSent returns in order the entries with a number below before. It needs j.mu.
func (j *Journal) takeSent(before uint64) []*sentEntry {
	var taken []*sentEntry
	maps.DeleteFunc(j.sent, func(name entryName, entry *sentEntry) bool {
		if name.number < before {
			taken = append(taken, entry)
		}
		return name.number < before
	})
	slices.SortFunc(taken, func(a, b *sentEntry) int { return int(a.name.number - b.name.number) })
	return taken
}

func fail(entries []*sentEntry, err error) {
	for _, entry := range entries {
		for _, it := range entry.items {
			it.waiter.Done(err)
		}
	}
}
