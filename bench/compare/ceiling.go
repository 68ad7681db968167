//go:build linux

package main

import (
	"errors"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/gobwas/ws"
	"golang.org/x/sys/unix"

	"github.com/hermod-broker/hermod/internal/data/window/arena"
	"github.com/hermod-broker/hermod/internal/socket/uring"
)

// The arguments that turn this program into a ceiling's server.
const (
	ceilingCommand = "serve-ceiling"
	keeperCommand  = "serve-keeper"
)

// ceiling is the least that a server can do: Hermod's system calls, and the unmasking between them. It checks nothing,
// and waits for a slow reader. keeper also copies what it relays into a ring of the size of Hermod's window.
var ceiling, keeper = bareServer("bare relay", ceilingCommand), bareServer("relay with a ring", keeperCommand)

func bareServer(name, command string) *server {
	return &server{name: name, configure: func(s site) setup { return setup{args: []string{command, s.address()}} }}
}

type relay struct {
	epoll      int
	ring       *uring.Ring
	publishers map[int32]*publisher
	topics     map[string]*[]int // subscribers
	files      []*os.File        // or the collector would close them
	writes     []relayed

	arena  *arena.Arena // nil if nothing is kept
	blocks [][]byte     // oldest first
}

type publisher struct {
	fd          int
	subscribers *[]int
	unparsed    []byte
}

type relayed struct {
	fd    int
	bytes []byte
}

// serveCeiling keeps its sockets out of Go's poller, whose wake-ups would add to the cost.
func serveCeiling(address string, keeps bool) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	listening, err := listener.(*net.TCPListener).File()
	if err != nil {
		return err
	}
	defer listening.Close()
	r := &relay{publishers: map[int32]*publisher{}, topics: map[string]*[]int{}}
	if keeps {
		r.arena = arena.New()
	}
	if r.ring, err = uring.New(); err != nil {
		return err
	}
	if r.epoll, err = unix.EpollCreate1(0); err != nil {
		return err
	}
	door := int(listening.Fd()) // which makes the socket block
	if err := errors.Join(listener.Close(), r.watch(door)); err != nil {
		return err
	}
	const together = 16
	events, buffer := make([]unix.EpollEvent, 256), make([]byte, together*(256<<10))
	for {
		n, _ := unix.EpollWait(r.epoll, events, -1) // it fails only when a signal comes
		for few := range slices.Chunk(events[:max(n, 0)], together) {
			var ready []*publisher
			for _, e := range few {
				if int(e.Fd) != door {
					ready = append(ready, r.publishers[e.Fd])
				} else if err := r.accept(door); err != nil {
					return err
				}
			}
			r.serve(ready, buffer)
		}
	}
}

func (r *relay) watch(fd int) error {
	return unix.EpollCtl(r.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)})
}

func (r *relay) accept(door int) error {
	fd, _, err := unix.Accept(door)
	if err != nil {
		return err
	}
	var route, topic string
	r.files = append(r.files, os.NewFile(uintptr(fd), "socket"))
	upgrader := ws.Upgrader{OnRequest: func(target []byte) error {
		route, topic, _ = strings.Cut(string(target[1:]), "/")
		return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	}}
	_, _ = upgrader.Upgrade(r.files[len(r.files)-1]) // one that only checks the port has no route
	if r.topics[topic] == nil {
		r.topics[topic] = new([]int)
	}
	if route == "pub" {
		r.publishers[int32(fd)] = &publisher{fd: fd, subscribers: r.topics[topic]}
		return r.watch(fd)
	}
	*r.topics[topic] = append(*r.topics[topic], fd)
	return nil
}

func (r *relay) serve(ready []*publisher, buffer []byte) {
	// The odd size keeps the parts off each other's lines in the cache.
	part := func(i int) []byte { return buffer[i*(256<<10-4160):][:256<<10-4160] }
	for i, p := range ready {
		r.ring.Receive(p.fd, part(i)[copy(part(i), p.unparsed):])
	}
	for i, result := range slices.Clone(r.ring.Run()) {
		p := ready[i]
		n, _ := result.Get()
		if n == 0 {
			_ = unix.EpollCtl(r.epoll, unix.EPOLL_CTL_DEL, p.fd, nil)
		}
		frames, rest := unmaskAll(part(i)[:len(p.unparsed)+n])
		if p.unparsed = append(p.unparsed[:0], rest...); len(frames) == 0 {
			continue
		}
		r.keep(frames)
		for _, fd := range *p.subscribers {
			r.ring.Send(fd, [][]byte{frames})
			if r.writes = append(r.writes, relayed{fd, frames}); len(r.writes) == uring.Size {
				r.flush()
			}
		}
	}
	r.flush()
}

func (r *relay) flush() {
	for i, result := range r.ring.Run() {
		n, _ := result.Get()
		if w := r.writes[i]; n < len(w.bytes) {
			_, _ = unix.Write(w.fd, w.bytes[n:]) // a failure shows as a lost message
		}
	}
	r.writes = r.writes[:0]
}

// unmaskAll turns a client's frames of under 64 KiB into a server's, in place.
func unmaskAll(data []byte) (frames, rest []byte) {
	for frames = data[:0]; len(data) >= 4; {
		header, size := 2, int(data[1]&0x7f)
		if size == 126 {
			header, size = 4, int(data[2])<<8|int(data[3])
		}
		if len(data) < header+4+size {
			break
		}
		data[1] &= 0x7f
		payload := data[header+4:][:size]
		ws.Cipher(payload, [4]byte(data[header:]), 0)
		frames, data = append(append(frames, data[:header]...), payload...), data[header+4+size:]
	}
	return frames, data
}

func (r *relay) keep(bytes []byte) {
	const windowBytes = 256 << 20
	for r.arena != nil && len(bytes) > 0 {
		switch n := len(r.blocks); {
		case n > 0 && len(r.blocks[n-1]) < arena.Largest:
			fits := min(len(bytes), arena.Largest-len(r.blocks[n-1]))
			r.blocks[n-1], bytes = append(r.blocks[n-1], bytes[:fits]...), bytes[fits:]
		case n < windowBytes/arena.Largest:
			r.blocks = append(r.blocks, r.arena.Get(arena.Largest))
		default:
			r.blocks = append(r.blocks[1:], r.blocks[0][:0])
		}
	}
}
