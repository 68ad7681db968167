package express

import (
	"bufio"
	"bytes"
	"cmp"
	"net"
	"net/http"
	"strconv"
	"time"
)

// response collects an answer, which then takes one write.
type response struct {
	conn         *conn
	header       http.Header
	status       int
	body, output bytes.Buffer

	date    []byte
	datedAt int64 // Unix seconds
}

func (w *response) Header() http.Header { return w.header }

func (w *response) WriteHeader(status int) { w.status = cmp.Or(w.status, status) }

func (w *response) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.body.Write(p)
}

// The request is in memory, and the lane bounds the write of the answer.

func (*response) SetReadDeadline(time.Time) error { return nil }

func (*response) SetWriteDeadline(time.Time) error { return nil }

// Hijack returns buffers that are empty and not to be used, since the request was all that had been read.
func (w *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if w.conn.state.Swap(gone) == gone {
		return nil, nil, net.ErrClosed
	}
	return w.conn.socket, bufio.NewReadWriter(new(bufio.Reader), nil), nil
}

func (w *response) encode(now time.Time, last bool) []byte {
	if now.Unix() != w.datedAt {
		w.date, w.datedAt = now.UTC().AppendFormat(w.date[:0], http.TimeFormat), now.Unix()
	}
	status := cmp.Or(w.status, http.StatusOK)
	head := strconv.AppendInt(append(w.output.AvailableBuffer(), "HTTP/1.1 "...), int64(status), 10)
	head = append(append(head, ' '), http.StatusText(status)...)
	head = append(append(head, "\r\nDate: "...), w.date...)
	if status != http.StatusNoContent && w.header["Content-Length"] == nil {
		head = strconv.AppendInt(append(head, "\r\nContent-Length: "...), int64(w.body.Len()), 10)
	}
	if last {
		head = append(head, "\r\nConnection: close"...)
	}
	w.output.Write(append(head, "\r\n"...))
	_ = w.header.Write(&w.output) // a Buffer takes everything
	w.output.WriteString("\r\n")
	w.output.Write(w.body.Bytes())
	return w.output.Bytes()
}

func (w *response) reset() {
	clear(w.header)
	w.conn, w.status = nil, 0
	if w.output.Cap() > mostBytes {
		w.body, w.output = bytes.Buffer{}, bytes.Buffer{}
	}
	w.body.Reset()
	w.output.Reset()
}
