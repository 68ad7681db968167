package socket

import (
	"fmt"
	"unicode/utf8"

	"github.com/gobwas/ws"
	fastutf8 "github.com/segmentio/asm/utf8"

	"github.com/hermod-broker/hermod/internal/util/bufpool"
	"github.com/hermod-broker/hermod/internal/wire"
)

// parser turns a client's bytes into messages. A message that arrives whole in one
// read is unmasked where it lies. Only one that does not is copied, into memory
// that grows with what has arrived, not with what was announced.
type parser struct {
	partial   []byte // the start of a frame
	fragments []byte // of the message so far

	limit   int32     // of a message's size
	needed  int32     // how long partial must be for the next step
	checked int32     // bytes of fragments that are known to be whole UTF-8 characters
	opCode  ws.OpCode // of fragments; OpContinuation while there are none

	deflated    bool // the fragments are compressed
	compression Compression
	burst       int32     // how much one feed may inflate, but for its last messages
	inflater    *inflater // nil between feeds
}

// receiver gets what a parser finds. Payloads are valid until its endBatch.
type receiver interface {
	message(payload []byte, isBinary bool)
	// control reports whether to go on.
	control(op ws.OpCode, payload []byte) bool
	// ignoresMessages spares the work of inflating them.
	ignoresMessages() bool
	endBatch()
}

// feed consumes data, and overwrites it. After a violation, or once to.control has
// said to stop, it must not be called again. See also [parser.endInflating].
func (p *parser) feed(data []byte, to receiver, pool *bufpool.Pool) *violation {
	defer to.endBatch()
	for len(p.partial) > 0 && len(data) > 0 {
		n := min(int(p.needed)-len(p.partial), len(data))
		p.partial, data = pool.Append(p.partial, data[:n]), data[n:]
		if len(p.partial) < int(p.needed) {
			return nil
		}
		rest, goOn, bad := p.frames(p.partial, to, pool)
		if !goOn {
			return bad
		}
		if len(rest) == 0 {
			to.endBatch()
			pool.Put(p.partial)
			p.partial = nil
		}
	}
	rest, goOn, bad := p.frames(data, to, pool)
	switch {
	case !goOn || len(rest) == 0:
	case p.hasInflatedEnough():
		p.inflater.unread = rest
	default:
		p.partial = pool.Append(nil, rest)
	}
	return bad
}

// frames handles the whole frames in data and returns what follows them.
func (p *parser) frames(data []byte, to receiver, pool *bufpool.Pool) (rest []byte, goOn bool, bad *violation) {
	var h ws.Header
	for len(data) > 0 {
		headerSize, bad := parseHeader(data, &h)
		needed, whole := headerSize, false
		if bad == nil && len(data) >= headerSize {
			if whole = p.isWholeMessage(&h); !whole {
				bad = p.check(&h)
			}
			needed += int(h.Length)
		}
		if bad != nil {
			return nil, false, bad
		}
		if len(data) < needed {
			p.needed = int32(needed)
			break
		}

		payload := data[headerSize:needed:needed]
		data = data[needed:]
		if whole && h.OpCode == ws.OpText {
			if !unmaskText(payload, h.Mask) {
				return nil, false, errBadText
			}
			to.message(payload, false)
			continue
		}
		ws.Cipher(payload, h.Mask, 0)
		switch {
		case whole:
			to.message(payload, true)
		case h.OpCode.IsControl():
			if !to.control(h.OpCode, payload) {
				return nil, false, nil
			}
		case h.Rsv != 0 || p.deflated:
			if bad := p.deflatedData(&h, payload, to, pool); bad != nil || p.hasInflatedEnough() {
				return data, bad == nil, bad
			}
		default:
			if bad := p.fragment(&h, payload, to, pool); bad != nil {
				return nil, false, bad
			}
		}
	}
	return data, true, nil
}

// isWholeMessage spares the usual frame the checks, all of which it would pass.
func (p *parser) isWholeMessage(h *ws.Header) bool {
	return h.Fin && h.Rsv == 0 && (h.OpCode == ws.OpText || h.OpCode == ws.OpBinary) &&
		p.opCode == ws.OpContinuation && h.Length <= int64(p.limit)
}

func (p *parser) check(h *ws.Header) *violation {
	state := ws.StateServerSide
	if p.opCode != ws.OpContinuation {
		state |= ws.StateFragmented
	}
	plain, most := *h, int(p.limit)
	if h.Rsv1() && p.compression.On() {
		if h.OpCode != ws.OpText && h.OpCode != ws.OpBinary {
			return &violation{wire.CloseBadFrame, "only the first frame of a message may have RSV1 set"}
		}
		plain.Rsv = ws.Rsv(false, h.Rsv2(), h.Rsv3())
	}
	if h.Rsv1() || p.deflated {
		most = mostDeflated(most)
	}
	if err := ws.CheckHeader(plain, state); err != nil {
		return &violation{wire.CloseBadFrame, err.Error()}
	}
	if h.OpCode.IsData() && h.Length > int64(most-len(p.fragments)) {
		return errTooLarge(int(p.limit))
	}
	return nil
}

func errTooLarge(limit int) *violation {
	return &violation{wire.CloseTooLarge, fmt.Sprintf("the message is larger than the limit of %d bytes", limit)}
}

var errBadText = &violation{wire.CloseBadText, "a text message is not valid UTF-8"}

func (p *parser) fragment(h *ws.Header, payload []byte, to receiver, pool *bufpool.Pool) *violation {
	if h.OpCode != ws.OpContinuation {
		p.opCode = h.OpCode
	}
	p.fragments = pool.Append(p.fragments, payload)
	if p.opCode == ws.OpText && !p.checkText(h.Fin) {
		return errBadText
	}
	if h.Fin {
		to.message(p.fragments, p.opCode == ws.OpBinary)
		to.endBatch()
		pool.Put(p.fragments)
		p.fragments, p.opCode, p.checked = nil, ws.OpContinuation, 0
	}
	return nil
}

// checkText checks the fragments that are new. Unless the message is complete, they
// may end inside a character that can still turn out valid.
func (p *parser) checkText(complete bool) bool {
	text := p.fragments[p.checked:]
	for back := 1; !complete && back < utf8.UTFMax && back <= len(text); back++ {
		if tail := text[len(text)-back:]; utf8.RuneStart(tail[0]) {
			if !utf8.FullRune(tail) {
				text = text[:len(text)-back]
			}
			break
		}
	}
	p.checked += int32(len(text))
	return fastutf8.Valid(text)
}
