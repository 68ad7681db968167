package outbox

import "slices"

// Transport takes an outbox's output to the network.
type Transport interface {
	// Flush is called when the outbox has work, and not again before
	// [Outbox.Wrote] has reported [Idle]. Until then the transport alone calls Next
	// and Wrote, in turn. Flush must not wait for the network, and may use the
	// vector until it returns.
	Flush(*Vector)
}

// Vector is room for the pieces of one write.
type Vector [256][]byte

// State is what is left for a transport to do.
type State uint8

const (
	// Busy means that there is more to write.
	Busy State = iota
	// Idle means that Flush will be called when there is.
	Idle
	// Finished means that the outbox is sealed and empty.
	Finished
)

// Next returns what to write next, in order, up to about maxBytes. Without
// withReceipts it stops before the first buffer that has a receipt.
func (o *Outbox) Next(v *Vector, maxBytes int, withReceipts bool) [][]byte {
	o.mu.Lock()
	if o.hungry && o.deliveries <= o.group.limit/2 {
		o.hungry = false
		o.mu.Unlock()
		o.source.Refill()
		o.mu.Lock()
	}
	pieces, offset := v[:0], o.offset
	for _, b := range o.queue {
		if maxBytes <= 0 || len(pieces) == len(v) || b.Receipt != nil && !withReceipts {
			break
		}
		pieces = append(pieces, b.Bytes[offset:])
		maxBytes -= len(b.Bytes) - offset
		offset = 0
	}
	o.lent = len(pieces)
	o.mu.Unlock()
	return pieces
}

// Began may come before Wrote. It says that so many of the bytes from Next can no longer be recalled, be they written or not.
func (o *Outbox) Began(bytes int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.begun = bytes
}

// Wrote reports how many of the bytes from Next the network took.
func (o *Outbox) Wrote(bytes int) State {
	var receipts []Receipt
	o.mu.Lock()
	o.offset, o.begun = o.offset+bytes, max(o.begun-bytes, 0)
	done := 0
	for ; done < o.lent && o.offset >= len(o.queue[done].Bytes); done++ {
		o.offset -= len(o.queue[done].Bytes)
		receipts = o.release(o.queue[done], receipts)
	}
	o.queue, o.lent = slices.Delete(o.queue, 0, done), 0

	state, abandoned := Busy, o.abandoned
	switch {
	case len(o.queue) > 0 || o.hungry:
	case o.sealed:
		state = Finished
	default:
		state, o.busySince = Idle, 0
	}
	o.mu.Unlock()
	tell(receipts, true)
	if abandoned { // while this write was under way
		o.Abandon()
		return Finished
	}
	return state
}

// Recall takes back the buffers with receipts that the transport has not begun.
func (o *Outbox) Recall() {
	o.mu.Lock()
	begun := 0
	for bytes := o.offset + o.begun; bytes > 0 && begun < len(o.queue); begun++ {
		bytes -= len(o.queue[begun].Bytes)
	}
	receipts := o.discard(max(o.lent, begun), func(b *Buffer) bool { return b.Receipt != nil })
	o.mu.Unlock()
	tell(receipts, false)
}

// Abandon seals the outbox and drops what it holds, for a connection that is gone.
func (o *Outbox) Abandon() {
	o.mu.Lock()
	o.sealed, o.abandoned, o.hungry = true, true, false
	receipts := o.discard(o.lent, func(*Buffer) bool { return true })
	if o.lent == 0 {
		o.offset = 0
	}
	o.mu.Unlock()
	tell(receipts, false)
}

// discard drops the chosen buffers from the place from on.
func (o *Outbox) discard(from int, chosen func(*Buffer) bool) (receipts []Receipt) {
	kept := slices.DeleteFunc(o.queue[from:], func(b *Buffer) bool {
		if !chosen(b) {
			return false
		}
		receipts = o.release(b, receipts)
		return true
	})
	o.queue = o.queue[:from+len(kept)]
	return receipts
}

func (o *Outbox) release(b *Buffer, receipts []Receipt) []Receipt {
	if b.answers {
		o.answers -= cap(b.Bytes)
	} else {
		o.deliveries -= cap(b.Bytes)
	}
	if b.Receipt != nil {
		receipts = append(receipts, b.Receipt)
	}
	o.group.Recycle(b)
	return receipts
}

func tell(receipts []Receipt, written bool) {
	for _, r := range receipts {
		r.Done(written)
	}
}
