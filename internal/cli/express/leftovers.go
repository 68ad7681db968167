package express

import (
	"crypto/tls"
	"net"
	"sync"
	"time"
)

// leftovers is the listener of the server, and yields the connections that leave the lane.
type leftovers struct {
	net.Listener
	next    chan accepted
	closed  chan struct{}
	closing sync.Once
}

type accepted struct {
	conn net.Conn
	err  error
}

// offer reports false once the server has stopped.
func (l *leftovers) offer(a accepted) bool {
	select {
	case l.next <- a:
		return true
	case <-l.closed:
		return false
	}
}

func (l *leftovers) Accept() (net.Conn, error) {
	select {
	case a := <-l.next:
		return a.conn, a.err
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *leftovers) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return l.Listener.Close()
}

// replay is a connection with bytes put back.
type replay struct {
	net.Conn
	unread    []byte
	headersBy time.Time // unless zero, it takes the place of the server's first deadline
}

func putBack(conn net.Conn, unread []byte, headersBy time.Time) net.Conn {
	if len(unread) == 0 {
		return conn
	}
	if _, ok := conn.(*tls.Conn); ok {
		return &tlsReplay{replay{conn, unread, headersBy}}
	}
	return &replay{conn, unread, headersBy}
}

func (r *replay) Read(into []byte) (int, error) {
	if len(r.unread) == 0 {
		return r.Conn.Read(into)
	}
	n := copy(into, r.unread)
	if r.unread = r.unread[n:]; len(r.unread) == 0 {
		r.unread = nil
	}
	return n, nil
}

// SetReadDeadline keeps a slow client from getting its time for the headers twice.
func (r *replay) SetReadDeadline(deadline time.Time) error {
	if !r.headersBy.IsZero() {
		deadline, r.headersBy = r.headersBy, time.Time{}
	}
	return r.Conn.SetReadDeadline(deadline)
}

// Unwrap is for whoever hijacks the connection, and wants the socket itself.
func (r *replay) Unwrap() (net.Conn, []byte) { return r.Conn, r.unread }

// CloseWrite lets the server end an answer without a reset that would destroy it.
func (r *replay) CloseWrite() error {
	if half, ok := r.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

type tlsReplay struct{ replay }

// ConnectionState is where the server gets [net/http.Request.TLS] from.
func (r *tlsReplay) ConnectionState() tls.ConnectionState {
	return r.Conn.(*tls.Conn).ConnectionState()
}
