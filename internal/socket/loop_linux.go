package socket

import (
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hermod-broker/hermod/internal/data/outbox"
	"github.com/hermod-broker/hermod/internal/util/shrinkmap"
)

// loop reads the sockets of one epoll set, and writes to those that had to wait.
type loop struct {
	loops    *loops
	outboxes *outbox.Group
	epoll    int
	// file is the same descriptor. Through it the loop sleeps in the runtime's own
	// poller, and not in a system call that would hold a thread.
	file *os.File

	// serving is held for a turn. No transport ends without it.
	serving sync.Mutex

	mu         sync.Mutex
	transports shrinkmap.Map[int32, *fdTransport]

	polled [256]unix.EpollEvent
	events [256]ready
	buffer []byte
	plain  []byte // what TLS makes of buffer; nil before the first need
	ahead  []byte
	vector outbox.Vector
}

const (
	servedTogether = 16
	smallRead      = 4 << 10
	largeRead      = 32 << 10
)

// ready is a socket that epoll has reported.
type ready struct {
	transport *fdTransport
	kinds     uint32
	input     []byte // if it has been read already
}

func newLoop(ls *loops, outboxes *outbox.Group) (*loop, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(epoll, true); err != nil {
		_ = unix.Close(epoll)
		return nil, err
	}
	file := os.NewFile(uintptr(epoll), "epoll")
	if err := file.SetDeadline(time.Time{}); err != nil { // the runtime's poller has not taken it
		_ = file.Close()
		return nil, err
	}
	return &loop{
		loops:    ls,
		outboxes: outboxes,
		epoll:    epoll,
		file:     file,
		buffer:   make([]byte, max(outboxes.BurstSize(), smallRead)),
		ahead:    make([]byte, max(outboxes.BurstSize(), servedTogether*smallRead)),
	}, nil
}

// run returns when the file is closed.
func (l *loop) run() {
	poller, err := l.file.SyscallConn()
	if err != nil {
		return
	}
	_ = poller.Read(func(uintptr) (done bool) {
		for l.turn() {
		}
		return false
	})
}

// turn serves the sockets that are ready, and reports whether there were any.
func (l *loop) turn() bool {
	l.serving.Lock()
	defer l.serving.Unlock()
	polled := l.polled[:pollEvents(l.epoll, l.polled[:])]
	if len(polled) == 0 {
		return false
	}
	events := l.events[:0]
	l.mu.Lock()
	for _, p := range polled {
		if transport := l.transports.Get(p.Fd); transport != nil {
			events = append(events, ready{transport: transport, kinds: p.Events})
		}
	}
	l.mu.Unlock()

	l.outboxes.Cork()
	sockets, bytes := 0, 0 // served since the last flush
	for few := range slices.Chunk(events, servedTogether) {
		l.loops.readAhead(few, l.ahead, min(len(l.buffer), largeRead))
		for i := range few {
			sockets, bytes = sockets+1, bytes+few[i].transport.serve(&few[i])
			if l.flushIsDue(sockets, bytes) {
				l.outboxes.Uncork()
				l.outboxes.Cork()
				sockets, bytes = 0, 0
			}
		}
	}
	l.outboxes.Uncork()
	clear(events)
	return true
}

// flushIsDue weighs a flush in mid-turn. Waiting pays while senders share their
// readers. When each has its own, it only lets the output fall out of the cache.
func (l *loop) flushIsDue(sockets, bytes int) bool {
	return bytes >= len(l.buffer) || sockets%servedTogether == 0 && l.outboxes.Waiting() <= sockets
}

func (l *loop) add(t *fdTransport) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.transports.Set(t.fd, t)
}

func (l *loop) remove(t *fdTransport) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.transports.Delete(t.fd)
}

func (l *loop) plainBuffer() []byte {
	if l.plain == nil {
		l.plain = make([]byte, 0, len(l.buffer)+mostHeldByTLS)
	}
	return l.plain
}
