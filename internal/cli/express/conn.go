package express

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// mostBytes of a request must not pass the server's limit on headers.
	mostBytes = 16 << 10
	// bodyWait is for clients that write a request's head and its body apart.
	bodyWait     = 200 * time.Millisecond
	writeTimeout = time.Minute
)

// The states of a conn.
const (
	waiting int32 = iota // for a request
	serving
	gone // closed, hijacked or the server's
)

// conn is a connection while it is in the lane.
type conn struct {
	lane   *Lane
	socket net.Conn
	rest   *leftovers
	state  atomic.Int32

	headersBy time.Time // of its first request; zero after that
}

// workspace is the memory for serving a connection.
type workspace struct {
	input    [mostBytes]byte
	source   bytes.Reader
	parser   *bufio.Reader
	response response
}

var workspaces = sync.Pool{New: func() any {
	return &workspace{parser: bufio.NewReaderSize(nil, 1024), response: response{header: http.Header{}}}
}}

func (c *conn) run(base context.Context) {
	peer := c.socket.RemoteAddr().String() // which a socket that was hijacked no longer knows
	defer c.finish(peer)
	c.awaitHeaders()
	var state *tls.ConnectionState
	if secure, ok := c.socket.(*tls.Conn); ok {
		err := secure.HandshakeContext(base)
		if state = new(secure.ConnectionState()); err != nil || state.NegotiatedProtocol == "h2" {
			c.leave(nil) // the server's own handshake gets the same result at once
			return
		}
		c.awaitHeaders()
	}
	ctx := context.WithValue(base, http.LocalAddrContextKey, c.socket.LocalAddr())

	w := workspaces.Get().(*workspace)
	defer workspaces.Put(w)
	for !c.lane.stopped.Load() {
		n, err := c.socket.Read(w.input[:])
		if rest, ok := bytes.CutPrefix(w.input[:n], []byte("\r\n")); ok && c.headersBy.IsZero() { // old clients end a POST with a line too many
			n = copy(w.input[:], rest)
		}
		if n == 0 && err == nil {
			continue
		}
		if n == 0 || !c.state.CompareAndSwap(waiting, serving) {
			return
		}
		r, n := c.request(w, n)
		if r == nil {
			c.leave(bytes.Clone(w.input[:n]))
			return
		}
		r.RemoteAddr, r.TLS, c.headersBy = peer, state, time.Time{}
		*r = *r.WithContext(ctx)
		if !c.serve(&w.response, r) || !c.state.CompareAndSwap(serving, waiting) {
			return
		}
	}
}

func (c *conn) awaitHeaders() {
	c.headersBy = deadline(time.Now(), c.lane.server.ReadHeaderTimeout)
	_ = c.socket.SetDeadline(c.headersBy)
}

func deadline(now time.Time, after time.Duration) time.Time {
	if after <= 0 {
		return time.Time{}
	}
	return now.Add(after)
}

// request returns nil unless the input is one whole request for the lane. It may read more than the n bytes that there are.
func (c *conn) request(w *workspace, n int) (_ *http.Request, read int) {
	w.source.Reset(w.input[:n])
	w.parser.Reset(&w.source)
	r, err := http.ReadRequest(w.parser)
	if err != nil || !isOrdinary(r) || !c.lane.takes(r) {
		return nil, n
	}
	head := n - w.source.Len() - w.parser.Buffered()
	if r.ContentLength > int64(mostBytes-head) {
		return nil, n
	}
	size := head + int(r.ContentLength)
	if n < size {
		_ = c.socket.SetReadDeadline(time.Now().Add(bodyWait))
		more, _ := io.ReadAtLeast(c.socket, w.input[n:], size-n) // the server will meet the error again
		n += more
	}
	if n != size {
		return nil, n
	}
	w.source.Reset(w.input[head:size])
	r.Body = io.NopCloser(&w.source)
	return r, n
}

// isOrdinary is false for all that the server would refuse, or treat in a way of its own. The parser
// lets no fault in a header pass but a space in its name.
func isOrdinary(r *http.Request) bool {
	const inHosts = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:[]"
	for name := range r.Header {
		if name == "Expect" || strings.Contains(name, " ") {
			return false
		}
	}
	return r.Proto == "HTTP/1.1" && !r.Close && r.ContentLength >= 0 &&
		strings.HasPrefix(r.RequestURI, "/") && r.Host != "" && strings.TrimLeft(r.Host, inHosts) == ""
}

// serve reports whether the connection is fit for another request.
func (c *conn) serve(w *response, r *http.Request) bool {
	w.conn = c
	defer w.reset()
	if c.lane.server.Handler.ServeHTTP(w, r); c.state.Load() == gone {
		return false
	}
	now := time.Now()
	_ = c.socket.SetWriteDeadline(now.Add(writeTimeout))
	_, err := c.socket.Write(w.encode(now, c.lane.stopped.Load()))
	_ = c.socket.SetDeadline(deadline(now, c.lane.server.IdleTimeout)) // TLS may write while it reads
	return err == nil
}

// leave gives the connection to the server.
func (c *conn) leave(unread []byte) {
	if c.state.Swap(gone) == gone {
		return
	}
	_ = c.socket.SetDeadline(time.Time{})
	if !c.rest.offer(accepted{conn: putBack(c.socket, unread, c.headersBy)}) {
		_ = c.socket.Close()
	}
}

// finish does for a panic what the server does.
func (c *conn) finish(peer string) {
	if cause := recover(); cause != nil {
		c.lane.server.ErrorLog.Printf("http: panic serving %v: %v\n%s", peer, cause, debug.Stack())
	}
	if c.state.Swap(gone) != gone {
		_ = c.socket.Close()
	}
}
