package socket

import (
	"encoding/binary"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/gobwas/ws"

	"github.com/hermod-broker/hermod/internal/wire"
)

// MaxHeaderSize is the most that [AppendHeader] appends.
const MaxHeaderSize = 10

const (
	finBit      = 0x80
	deflatedBit = 0x40 // RSV1
	opCodeBits  = 0x0f
	maskBit     = 0x80

	length16 = 126 // in place of a length: it follows in two bytes
	length64 = 127 // in eight
)

// AppendHeader appends the header of a message of size bytes in one frame.
func AppendHeader(dst []byte, size int, isBinary bool) []byte {
	if isBinary {
		return appendHeader(dst, ws.OpBinary, size)
	}
	return appendHeader(dst, ws.OpText, size)
}

func appendHeader(dst []byte, op ws.OpCode, size int) []byte {
	first := finBit | byte(op)
	switch {
	case size < length16:
		return append(dst, first, byte(size))
	case size <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(append(dst, first, length16), uint16(size))
	default:
		return binary.BigEndian.AppendUint64(append(dst, first, length64), uint64(size))
	}
}

// sizeOfHeader is for a frame from appendHeader.
func sizeOfHeader(frame []byte) int {
	switch frame[1] {
	case length16:
		return 4
	case length64:
		return MaxHeaderSize
	}
	return 2
}

func frame(op ws.OpCode, payload []byte) []byte {
	return append(appendHeader(make([]byte, 0, MaxHeaderSize+len(payload)), op, len(payload)), payload...)
}

// closeFrame cuts the reason to what a control frame holds.
func closeFrame(code wire.CloseCode, reason string) []byte {
	reason = strings.ToValidUTF8(reason, "?")
	if room := ws.MaxControlFramePayloadSize - 2; len(reason) > room {
		for !utf8.RuneStart(reason[room]) {
			room--
		}
		reason = reason[:room]
	}
	return frame(ws.OpClose, append(binary.BigEndian.AppendUint16(nil, uint16(code)), reason...))
}

// violation is input that ends the connection.
type violation struct {
	code   wire.CloseCode
	reason string
}

// parseHeader reads the header at the start of b and returns its size. If that is
// more than len(b), it is how many bytes are needed to learn more.
func parseHeader(b []byte, h *ws.Header) (int, *violation) {
	if len(b) < 2 {
		return 2, nil
	}
	h.Fin, h.Rsv, h.OpCode = b[0]&finBit != 0, b[0]>>4&7, ws.OpCode(b[0]&opCodeBits)
	h.Masked, h.Length = b[1]&maskBit != 0, int64(b[1]&^maskBit)
	if !h.Masked {
		return 2, &violation{wire.CloseBadFrame, "frames from a client must be masked"}
	}

	size, least := 2+len(h.Mask), int64(0)
	switch h.Length {
	case length16:
		if size, least = size+2, length16; len(b) >= size {
			h.Length = int64(binary.BigEndian.Uint16(b[2:]))
		}
	case length64:
		if size, least = size+8, math.MaxUint16+1; len(b) >= size {
			h.Length = int64(binary.BigEndian.Uint64(b[2:]))
		}
	}
	switch {
	case len(b) < size:
	case h.Length < 0:
		return size, &violation{wire.CloseBadFrame, "the top bit of a frame's length must be 0"}
	case h.Length < least:
		return size, &violation{wire.CloseBadFrame, "a frame's length must be written in the fewest bytes"}
	default:
		h.Mask = [4]byte(b[size-len(h.Mask):])
	}
	return size, nil
}

// checkClose judges the payload of a close frame. The library's check predates the
// codes 1012 to 1014.
func checkClose(payload []byte) *violation {
	switch len(payload) {
	case 0:
		return nil
	case 1:
		return &violation{wire.CloseBadFrame, "a close frame's code takes two bytes"}
	}
	code := binary.BigEndian.Uint16(payload)
	sendable := 1000 <= code && code <= 1003 || 1007 <= code && code <= 1014 || 3000 <= code && code <= 4999
	if !sendable {
		return &violation{wire.CloseBadFrame, "this close code may not be sent"}
	}
	if !utf8.Valid(payload[2:]) {
		return &violation{wire.CloseBadText, "the close reason is not valid UTF-8"}
	}
	return nil
}
