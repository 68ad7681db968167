// Package pipes lets a server run in a [testing/synctest] bubble, where a real socket would keep the clock from moving.
package pipes

import (
	"context"
	"net"
	"sync"
)

// Listener accepts the far ends of the pipes that Dial makes.
type Listener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

// Listen returns a listener that first accepts the given connections.
func Listen(waiting ...net.Conn) *Listener {
	l := &Listener{conns: make(chan net.Conn, len(waiting)), closed: make(chan struct{})}
	for _, conn := range waiting {
		l.conns <- conn
	}
	return l
}

// Dial fits [net/http.Transport.DialContext].
func (l *Listener) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.conns <- far:
		return near, nil
	case <-l.closed:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Accept implements [net.Listener].
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close implements [net.Listener].
func (l *Listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

// Addr is in a domain that is reserved never to resolve.
func (*Listener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "broker.invalid"} }
