package load

import (
	"bytes"
	"fmt"
	"io"
	"strconv"

	"github.com/gobwas/ws"
)

// eventStream reads server-sent events whose lines end in LF. Its body is either chunked, or
// ends with the connection.
type eventStream struct {
	chunked   bool
	chunkLeft int
	sizeLine  []byte // the start of a chunk's first line
	line      []byte // the start of an event's line
	data      []byte // of the event so far, with LF after each line
	typed     bool   // the event is a notice, and no message
}

func newEventStream(headers []byte) *eventStream {
	return &eventStream{chunked: bytes.Contains(bytes.ToLower(headers), []byte("\r\ntransfer-encoding: chunked"))}
}

func (c *Conn) wantsEvents() bool { return c.next != nil && c.generator.Protocol.Framing().Events }

func (c *Conn) readEvents(p []byte) (err error) {
	s := c.events
	if !s.chunked {
		return c.readEventLines(p)
	}
	for len(p) > 0 && err == nil {
		if n := min(s.chunkLeft, len(p)); n > 0 {
			s.chunkLeft -= n
			p, err = p[n:], c.readEventLines(p[:n])
		} else {
			p, err = s.readChunkSize(p)
		}
	}
	return err
}

func (s *eventStream) readChunkSize(p []byte) (rest []byte, err error) {
	const longestLine = 32
	line, rest, whole := cutLine(&s.sizeLine, p)
	if !whole && len(line) <= longestLine || string(line) == "\r" { // the latter ends the chunk before
		return rest, nil
	}
	size, err := strconv.ParseUint(string(bytes.TrimSuffix(line, []byte("\r"))), 16, 31)
	if err != nil || !whole {
		return nil, fmt.Errorf("%.32q is not the size of a chunk", line)
	}
	if s.chunkLeft = int(size); size == 0 {
		return nil, io.EOF
	}
	return rest, nil
}

func (c *Conn) readEventLines(p []byte) error {
	for s := c.events; len(p) > 0; {
		line, rest, whole := cutLine(&s.line, p)
		switch p = rest; {
		case len(s.data)+len(line) >= largestMessage:
			return fmt.Errorf("the server sent an event of %d bytes or more", largestMessage)
		case !whole:
		case len(line) == 0:
			if err := c.dispatchEvent(); err != nil {
				return err
			}
		case bytes.HasPrefix(line, []byte("data:")):
			s.data = append(append(s.data, bytes.TrimPrefix(line[len("data:"):], []byte(" "))...), '\n')
		case bytes.HasPrefix(line, []byte("event:")):
			s.typed = true
		}
	}
	return nil
}

// dispatchEvent ignores notices of loss, which shows in the numbers.
func (c *Conn) dispatchEvent() error {
	s := c.events
	data, typed := s.data, s.typed
	if s.data, s.typed = data[:0], false; typed || len(data) == 0 {
		return nil
	}
	c.opcode = ws.OpText
	return c.generator.Protocol.Receive(c, data[:len(data)-1])
}

// cutLine copies only a line that spans reads, whose start it keeps in begun.
func cutLine(begun *[]byte, p []byte) (line, rest []byte, whole bool) {
	line, rest, whole = bytes.Cut(p, []byte("\n"))
	if !whole {
		*begun = append(*begun, p...)
		return *begun, nil, false
	}
	if len(*begun) > 0 {
		line = append(*begun, line...)
		*begun = line[:0]
	}
	return line, rest, true
}
