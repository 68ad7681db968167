// Package express is a short way past net/http's server for the requests that a broker gets by the thousand:
// WebSocket handshakes and small sends. It changes only their cost, so a reader may skip it.
//
// A connection starts in the lane, and stays there while each request is ordinary and arrives alone and in one buffer.
// Such a request is parsed by net/http and served by the server's handler, but has no second goroutine to watch the
// connection, no buffers of its own and no context that ends. At the first request of any other kind, faulty ones included,
// the server gets the connection and the bytes that were read, and keeps it.
package express

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
)

// Lane serves connections ahead of an HTTP server.
type Lane struct {
	server *http.Server
	takes  func(*http.Request) bool

	mu      sync.Mutex
	open    map[*conn]struct{}
	stopped atomic.Bool // set under mu
	running sync.WaitGroup
}

// New returns a lane for the requests that takes picks. Their handlers must end by themselves,
// and either hijack the connection or write a short answer that has a type.
func New(server *http.Server, takes func(*http.Request) bool) *Lane {
	return &Lane{server: server, takes: takes, open: map[*conn]struct{}{}}
}

// Serve is [http.Server.Serve].
func (l *Lane) Serve(from net.Listener) error {
	rest := &leftovers{Listener: from, next: make(chan accepted), closed: make(chan struct{})}
	base := l.server.BaseContext(from)
	go func() {
		for {
			socket, err := from.Accept()
			if err == nil {
				l.start(&conn{lane: l, socket: socket, rest: rest}, base)
			} else if !rest.offer(accepted{err: err}) { // the server knows which errors pass, and paces the next try
				return
			}
		}
	}()
	return l.server.Serve(rest)
}

func (l *Lane) start(c *conn, base context.Context) { //nolint:revive // the context is only handed on
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped.Load() {
		_ = c.socket.Close()
		return
	}
	l.open[c] = struct{}{}
	l.running.Go(func() {
		c.run(base)
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.open, c)
	})
}

// Shutdown stops the lane and its server. Answers that are under way have until ctx ends.
func (l *Lane) Shutdown(ctx context.Context) {
	l.closeAll(waiting)
	if l.server.Shutdown(ctx) != nil {
		_ = l.server.Close()
	}
	done := make(chan struct{})
	go func() {
		l.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
		l.closeAll(serving)
	}
}

func (l *Lane) closeAll(state int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopped.Store(true)
	for c := range l.open {
		if c.state.CompareAndSwap(state, gone) {
			go c.socket.Close() // TLS may wait for room for its goodbye
		}
	}
}
