package socket

import (
	"crypto/tls"
	"net"
	"runtime"
	"sync"

	"github.com/hermod-broker/hermod/internal/data/outbox"
	"github.com/hermod-broker/hermod/internal/socket/uring"
)

// loops is a server's event loops, one for each processor, which take connections
// in turn.
type loops struct {
	mu       sync.Mutex
	all      []*loop
	turn     int
	rings    int
	running  sync.WaitGroup
	batchers chan *batcher // those that are free; one comes with each loop, if the system allows
}

func (ls *loops) init(outboxes *outbox.Group) {
	ls.batchers = make(chan *batcher, runtime.GOMAXPROCS(0))
	outboxes.FlushWith(ls.flush)
}

// adopt moves a socket that is plain or [UnderTLS] to a loop, and returns the input that TLS had read already.
// It returns nil, with raw untouched, for any other connection or if the system has no room.
func (ls *loops) adopt(c *Conn, raw net.Conn) (_ transport, early []byte) {
	var under *underTLS
	secure, isTLS := raw.(*tls.Conn)
	if isTLS {
		if under, _ = secure.NetConn().(*underTLS); under != nil {
			raw = under.Conn
		}
	}
	switch raw.(type) {
	case *net.TCPConn, *net.UnixConn:
	default:
		return nil, nil
	}
	outboxes := c.server.config.Outboxes
	loop := ls.next(outboxes)
	if loop == nil {
		return nil, nil
	}
	fd, err := duplicate(raw)
	if err != nil {
		return nil, nil
	}
	_ = raw.Close() // takes the socket out of the runtime's poller
	c.direct = fdTransport{conn: c, loop: loop, fd: int32(fd)}
	if isTLS {
		c.direct.tls = &tlsLayer{tls: secure, outboxes: outboxes}
		under.Conn = c.direct.tls
		early = c.direct.decrypt(nil, nil)
	}
	return &c.direct, early
}

func (ls *loops) next(outboxes *outbox.Group) *loop {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if len(ls.all) < cap(ls.batchers) {
		if l, err := newLoop(ls, outboxes); err == nil {
			ls.all = append(ls.all, l)
			ls.running.Go(l.run)
			if ring, err := uring.New(); err == nil {
				ls.rings++
				ls.batchers <- &batcher{ring: ring}
			}
		}
	}
	if len(ls.all) == 0 {
		return nil
	}
	ls.turn = (ls.turn + 1) % len(ls.all)
	return ls.all[ls.turn]
}

func (ls *loops) stop() {
	ls.mu.Lock()
	for _, l := range ls.all {
		_ = l.file.Close()
	}
	rings := ls.rings
	ls.all, ls.rings = nil, 0
	ls.mu.Unlock()
	ls.running.Wait()
	for range rings {
		(<-ls.batchers).ring.Close()
	}
}
