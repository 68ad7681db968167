package socket

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/hermod-broker/hermod/internal/data/outbox"
)

// fdTransport serves a socket from a loop. Only the loop reads it; any flusher may write to it.
type fdTransport struct {
	conn *Conn
	loop *loop
	tls  *tlsLayer // nil on a plain socket

	// mu is held across each system call but the loop's own reads, none of which
	// blocks, so that none can hit a descriptor that was closed and reused.
	mu       sync.Mutex
	written  int64
	fd       int32 // -1 once closed
	watching uint8 // the events that the loop waits for; with none, the socket is out of its set
	paused   bool
	blocked  bool // the loop is to go on writing
	closing  bool

	lastRead int32 // its size, which is the loop's alone
}

const mostPerWrite = 1 << 20

func (t *fdTransport) start() {
	t.loop.add(t)
	// The connection's first setReading puts the socket into the set.
}

// watch tells epoll what the state calls for. It needs t.mu.
func (t *fdTransport) watch() {
	var events uint8
	if !t.paused || t.closing {
		events |= unix.EPOLLIN
	}
	if t.blocked {
		events |= unix.EPOLLOUT
	}
	if t.fd < 0 || events == t.watching {
		return
	}
	op := unix.EPOLL_CTL_MOD
	if t.watching == 0 {
		op = unix.EPOLL_CTL_ADD
	} else if events == 0 {
		op = unix.EPOLL_CTL_DEL // or a hang-up would be reported without end
	}
	if err := unix.EpollCtl(t.loop.epoll, op, int(t.fd), &unix.EpollEvent{Events: uint32(events), Fd: t.fd}); err != nil {
		// The kernel has no room for the watch, so the loop would never come by.
		t.closing = true
		t.conn.server.readers.Go(func() {
			t.loop.serving.Lock()
			defer t.loop.serving.Unlock()
			t.end()
		})
	}
	t.watching = events
}

func (t *fdTransport) state() (fd int, reading, blocked, closing bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return int(t.fd), t.fd >= 0 && !t.paused && !t.closing, t.blocked, t.closing
}

// serve is the loop's answer to an event. It returns the bytes that it read and inflated.
func (t *fdTransport) serve(e *ready) (read int) {
	if len(e.input) > 0 {
		return t.take(e.input)
	}
	fd, reading, blocked, ended := t.state()
	if fd < 0 {
		return 0
	}
	if reading {
		n, err := receive(fd, t.loop.buffer)
		if n > 0 {
			read = t.take(t.loop.buffer[:n])
		}
		ended = n == 0 && !errors.Is(err, unix.EAGAIN)
	}
	if ended {
		t.end()
	} else if blocked && e.kinds&^unix.EPOLLIN != 0 {
		t.write(&t.loop.vector, true)
	}
	return read
}

func (t *fdTransport) take(input []byte) int {
	t.lastRead = int32(len(input))
	if t.tls == nil {
		return len(input) + t.conn.read(input)
	}
	if t.tls.ended { // only the loop writes that
		t.end()
		return 0
	}
	return len(input) + t.conn.read(t.decrypt(t.loop.plainBuffer(), input))
}

// decrypt leaves the end of TLS to a later read, since the handler may pause over what came before it.
func (t *fdTransport) decrypt(plain, input []byte) []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	if plain = t.tls.open(plain, input); t.tls.ended {
		_ = unix.Shutdown(int(t.fd), unix.SHUT_RD)
	}
	return plain
}

// end needs loop.serving, so that the loop is not reading from the descriptor.
func (t *fdTransport) end() {
	if t.fd < 0 {
		return
	}
	t.loop.remove(t)
	t.mu.Lock()
	if t.watching != 0 { // a child process may hold a copy that would keep it in the set
		_ = unix.EpollCtl(t.loop.epoll, unix.EPOLL_CTL_DEL, int(t.fd), nil)
	}
	if t.tls != nil {
		t.tls.sayGoodbye(int(t.fd))
		t.tls.dropOutput()
	}
	_ = unix.Close(int(t.fd))
	t.fd = -1
	t.mu.Unlock()
	t.conn.gone()
}

// Flush leaves jobs to the loop, which reads before it writes. So a job is never
// written to a puller whose close frame has already arrived.
func (t *fdTransport) Flush(v *outbox.Vector) { t.write(v, false) }

// write sends what the socket takes now, and has the loop see to the rest.
func (t *fdTransport) write(v *outbox.Vector, inLoop bool) {
	mostRounds := 2
	if t.tls != nil {
		mostRounds *= mostPerWrite / mostPerSeal
	}
	if inLoop {
		t.setBlocked(false) // first, since an idle outbox may at once be flushed by another
	}
	for round, more := 1, true; more; round++ {
		pieces := t.conn.outbox.Next(v, mostPerWrite, inLoop)
		t.mu.Lock()
		outcome := t.send(pieces)
		t.mu.Unlock()
		more = t.afterWrite(outcome, round == mostRounds || round > 1 && outcome.bytes == 0)
	}
}

// sent is the outcome of a write.
type sent struct {
	bytes  int
	begun  int  // those that TLS has encrypted, and the socket has not taken whole
	full   bool // the socket took less than all
	broken bool
}

// send needs t.mu, as do its two halves.
func (t *fdTransport) send(pieces [][]byte) sent {
	pieces, broken := t.prepare(pieces)
	if broken || len(pieces) == 0 {
		return sent{broken: broken}
	}
	n, err := transmit(int(t.fd), pieces)
	return t.count(pieces, n, err)
}

// prepare returns what the kernel is to be given for the pieces.
func (t *fdTransport) prepare(pieces [][]byte) (_ [][]byte, broken bool) {
	if t.fd < 0 || t.tls == nil {
		return pieces, t.fd < 0
	}
	pieces, err := t.tls.seal(pieces)
	return pieces, err != nil
}

func (t *fdTransport) count(pieces [][]byte, n int, err error) sent {
	size := 0
	for _, piece := range pieces {
		size += len(piece)
	}
	t.written += int64(n)
	outcome := sent{bytes: n, full: n < size, broken: err != nil && !errors.Is(err, unix.EAGAIN)}
	if t.tls != nil {
		outcome.bytes = t.tls.sent(n)
		outcome.begun = t.tls.owed
	}
	return outcome
}

// afterWrite tells the outbox of a write, and reports whether to write again now.
func (t *fdTransport) afterWrite(outcome sent, last bool) (more bool) {
	if outcome.begun > 0 {
		t.conn.outbox.Began(outcome.begun)
	}
	state := t.conn.outbox.Wrote(outcome.bytes)
	if outcome.broken { // the peer is gone, but what it sent is still to be read
		t.conn.outbox.Abandon()
		state = outbox.Finished
	}
	if state == outbox.Busy {
		if !outcome.full && !last {
			return true
		}
		t.setBlocked(true)
	}
	t.conn.wrote(state)
	return false
}

func (t *fdTransport) setBlocked(blocked bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.blocked = blocked
	t.watch()
}

func (t *fdTransport) setReading(reading bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.paused = !reading
	t.watch()
}

func (t *fdTransport) closeWrite() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.fd >= 0 {
		t.shutDown(unix.SHUT_WR)
	}
}

// shutDown needs t.mu.
func (t *fdTransport) shutDown(how int) {
	if t.tls != nil {
		t.tls.sayGoodbye(int(t.fd))
	}
	_ = unix.Shutdown(int(t.fd), how)
}

// close makes the socket readable for good, so that the loop comes by and ends it.
func (t *fdTransport) close(abort bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.fd < 0 || t.closing {
		return
	}
	t.closing = true
	if abort && unreceived(int(t.fd)) > 0 {
		_ = unix.SetsockoptLinger(int(t.fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
		_ = unix.Shutdown(int(t.fd), unix.SHUT_RDWR)
	} else {
		t.shutDown(unix.SHUT_RDWR)
	}
	t.watch()
}

func (t *fdTransport) sendQueue() (written, waiting int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.fd < 0 {
		return t.written, 0
	}
	return t.written, unreceived(int(t.fd))
}

func (t *fdTransport) hasUnread() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.fd >= 0 && unread(int(t.fd)) > 0
}
