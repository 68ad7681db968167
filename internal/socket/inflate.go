package socket

import (
	"bytes"
	"io"
	"slices"
	"sync"

	"github.com/gobwas/ws"
	"github.com/klauspost/compress/flate"
	fastutf8 "github.com/segmentio/asm/utf8"

	"github.com/hermod-broker/hermod/internal/util/bufpool"
	"github.com/hermod-broker/hermod/internal/wire"
)

// streamEnd is what makes a message a whole deflate stream: the marker, and an empty final block.
const streamEnd = syncMarker + "\x01\x00\x00\xff\xff"

var errBadDeflate = &violation{wire.CloseBadText, "a compressed message is not valid deflate data"}

// mostDeflated is how long a message within the limit can be once it is compressed: noise gets
// longer. A bound is needed, since empty blocks inflate to nothing.
func mostDeflated(limit int) int { return limit + limit/8 + 1024 }

// deflatedData is [parser.fragment] for the frames of a compressed message, which are gathered as they are.
func (p *parser) deflatedData(h *ws.Header, payload []byte, to receiver, pool *bufpool.Pool) *violation {
	if h.OpCode != ws.OpContinuation {
		p.opCode, p.deflated = h.OpCode, true
	}
	if p.fragments = pool.Append(p.fragments, payload); !h.Fin {
		return nil
	}
	stream, isBinary := pool.Append(p.fragments, []byte(streamEnd)), p.opCode == ws.OpBinary
	defer pool.Put(stream)
	p.fragments, p.opCode, p.deflated = nil, ws.OpContinuation, false
	if to.ignoresMessages() {
		return nil
	}
	if p.inflater == nil {
		p.inflater = inflaters.Get().(*inflater)
	}
	message, bad := p.inflater.inflate(stream, int(p.limit))
	switch {
	case bad != nil:
		return bad
	case !isBinary && !fastutf8.Valid(message):
		return errBadText
	}
	to.message(message, isBinary)
	return nil
}

// hasInflatedEnough reports whether feed is to leave the rest of its input unread.
func (p *parser) hasInflatedEnough() bool {
	return p.inflater != nil && len(p.inflater.messages) >= int(p.burst)
}

// endInflating must follow each feed that has left an inflater. It returns how many bytes were
// inflated, and the end of the input that is to be fed again.
func (p *parser) endInflating() (size int, unread []byte) {
	f := p.inflater
	size, unread = len(f.messages), f.unread
	if p.inflater, f.messages, f.unread = nil, f.messages[:0], nil; cap(f.messages) > mostKept {
		f.messages = nil
	}
	f.source.Reset(nil)
	inflaters.Put(f)
	return size, unread
}

// inflater belongs to a parser for one feed, so an idle connection has none.
type inflater struct {
	reader   io.Reader
	source   bytes.Reader
	messages []byte // all of this feed, since they must last until the end of its batch
	unread   []byte
}

var inflaters = sync.Pool{New: func() any {
	f := new(inflater)
	f.reader = flate.NewReader(&f.source)
	return f
}}

// inflate stops as soon as the message has passed the limit.
func (f *inflater) inflate(stream []byte, limit int) ([]byte, *violation) {
	// The RFC lets a message go on after a final block. Each new start copies a window, so there may be only a few.
	const mostStarts = 16
	start := len(f.messages)
	f.source.Reset(stream)
	for starts := 0; f.source.Len() > len(streamEnd); starts++ {
		_ = f.reader.(flate.Resetter).Reset(&f.source, f.messages[start:]) // it cannot fail
		err := f.readUpTo(start + limit + 1)
		if len(f.messages)-start > limit {
			return nil, errTooLarge(limit)
		}
		if err != io.EOF || starts == mostStarts { //nolint:errorlint // a reader returns it as it is
			return nil, errBadDeflate
		}
	}
	if left := f.source.Len(); left != 0 && left != len(streamEnd) { // a block that was cut short has run into the marker
		return nil, errBadDeflate
	}
	return slices.Clip(f.messages[start:]), nil
}

// readUpTo appends to the messages until they have size bytes, or there is an error.
func (f *inflater) readUpTo(size int) (err error) {
	for err == nil && len(f.messages) < size {
		if len(f.messages) == cap(f.messages) {
			f.messages = slices.Grow(f.messages, min(max(len(f.messages), 4<<10), size-len(f.messages)))
		}
		var n int
		n, err = f.reader.Read(f.messages[len(f.messages):min(cap(f.messages), size)])
		f.messages = f.messages[:len(f.messages)+n]
	}
	return err
}
