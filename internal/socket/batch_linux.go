package socket

import (
	"golang.org/x/sys/unix"

	"github.com/hermod-broker/hermod/internal/data/outbox"
	"github.com/hermod-broker/hermod/internal/socket/uring"
)

// A ring has room for all that is read or flushed together.
const _, _ = uint(uring.Size - servedTogether), uint(uring.Size - outbox.MostAtOnce)

// batcher reads or flushes many transports in one system call.
type batcher struct {
	ring   *uring.Ring
	writes []batchedWrite
	pieces [][]byte // of all the writes
}

type batchedWrite struct {
	transport *fdTransport
	from, to  int      // in pieces
	given     [][]byte // to the kernel
	sent      sent
}

// borrow returns nil unless a batcher is free and there is enough work for one.
func (ls *loops) borrow(transports int) *batcher {
	if transports > 1 {
		select {
		case b := <-ls.batchers:
			return b
		default:
		}
	}
	return nil
}

// readAhead reads the sockets whose input tends to be small, each into a part of buffer
// with twice the room that it last needed. Those that are to be written to must be read just before that.
func (ls *loops) readAhead(events []ready, buffer []byte, mostEach int) {
	b := ls.borrow(len(events))
	if b == nil {
		return
	}
	queued := make([]*ready, 0, uring.Size)
	for i := range events {
		e := &events[i]
		if room := max(2*int(e.transport.lastRead), smallRead); e.kinds == unix.EPOLLIN && room <= min(len(buffer), mostEach) {
			if fd, reading, _, _ := e.transport.state(); reading {
				e.input, buffer = buffer[:room], buffer[room:]
				b.ring.Receive(fd, e.input)
				queued = append(queued, e)
			}
		}
	}
	for i, result := range b.ring.Run() {
		n, _ := result.Get() // after any failure, a read of its own finds out more
		queued[i].input = queued[i].input[:n]
	}
	ls.batchers <- b
}

// flush implements the flushing of an [outbox.Group].
func (ls *loops) flush(transports []outbox.Transport, v *outbox.Vector) {
	b := ls.borrow(len(transports))
	for _, t := range transports {
		if direct, ok := t.(*fdTransport); ok && b != nil {
			b.add(direct, direct.conn.outbox.Next(v, mostPerWrite, false))
		} else {
			t.Flush(v)
		}
	}
	if b != nil {
		b.run()
		b.finish(v)
		ls.batchers <- b
	}
}

func (b *batcher) add(t *fdTransport, pieces [][]byte) {
	b.writes = append(b.writes, batchedWrite{transport: t, from: len(b.pieces), to: len(b.pieces) + len(pieces)})
	b.pieces = append(b.pieces, pieces...)
}

// run holds the locks of many transports, which is safe as each has one flusher at a time.
func (b *batcher) run() {
	queued := make([]*batchedWrite, 0, uring.Size)
	for i := range b.writes {
		write := &b.writes[i]
		write.transport.mu.Lock()
		write.given, write.sent.broken = write.transport.prepare(b.pieces[write.from:write.to])
		if !write.sent.broken && len(write.given) > 0 {
			b.ring.Send(int(write.transport.fd), write.given)
			queued = append(queued, write)
		} else {
			write.transport.mu.Unlock()
		}
	}
	for i, result := range b.ring.Run() {
		write := queued[i]
		n, err := result.Get()
		write.sent = write.transport.count(write.given, n, err)
		write.transport.mu.Unlock()
	}
}

func (b *batcher) finish(v *outbox.Vector) {
	for _, write := range b.writes {
		if write.transport.afterWrite(write.sent, false) {
			write.transport.Flush(v)
		}
	}
	clear(b.writes)
	clear(b.pieces)
	b.writes, b.pieces = b.writes[:0], b.pieces[:0]
}
