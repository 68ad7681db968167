package load

import (
	"encoding/binary"
	"fmt"

	"github.com/gobwas/ws"
)

// largestMessage leaves room for a server that packs many bodies into one message.
const largestMessage = 64 << 20

// mask is fixed, so that frames can be made ahead, and not zero, so that the server
// cannot skip its work.
var mask = [4]byte{0x37, 0xfa, 0x21, 0x3d}

func appendFrame(dst []byte, opcode ws.OpCode, payload []byte) []byte {
	const final, masked = 0x80, 0x80
	dst = append(dst, final|byte(opcode))
	switch n := len(payload); {
	case n < 126:
		dst = append(dst, masked|byte(n))
	case n < 1<<16:
		dst = binary.BigEndian.AppendUint16(append(dst, masked|126), uint16(n))
	default:
		dst = binary.BigEndian.AppendUint64(append(dst, masked|127), uint64(n))
	}
	dst = append(append(dst, mask[:]...), payload...)
	ws.Cipher(dst[len(dst)-len(payload):], mask, 0)
	return dst
}

// measureFrame returns where the payload of p's first frame starts and ends. If the
// header is incomplete, both are the header's length.
func measureFrame(p []byte) (start, end int) {
	if len(p) < 2 {
		return 2, 2
	}
	switch size := int(p[1] & 0x7f); {
	case size < 126:
		return 2, 2 + size
	case size == 126 && len(p) < 4:
		return 4, 4
	case size == 126:
		return 4, 4 + int(binary.BigEndian.Uint16(p[2:]))
	case len(p) < 10:
		return 10, 10
	}
	return 10, 10 + int(min(binary.BigEndian.Uint64(p[2:]), largestMessage))
}

// readFrames copies only those frames that span reads.
func (c *Conn) readFrames(p []byte) {
	for len(c.partial) > 0 && len(p) > 0 {
		_, end := measureFrame(c.partial)
		n := min(end-len(c.partial), len(p))
		c.partial, p = append(c.partial, p[:n]...), p[n:]
		if start, end := measureFrame(c.partial); end == len(c.partial) {
			c.handleFrame(c.partial[0], c.partial[start:])
			c.partial = c.partial[:0]
		}
	}
	for len(p) > 0 {
		start, end := measureFrame(p)
		if end > len(p) {
			c.partial = append(c.partial, p...)
			return
		}
		c.handleFrame(p[0], p[start:end])
		p = p[end:]
	}
}

func (c *Conn) handleFrame(first byte, payload []byte) {
	g, final, opcode := c.generator, first&0x80 != 0, ws.OpCode(first&0x0f)
	if opcode.IsControl() {
		c.handleControl(opcode, payload)
		return
	}
	if len(c.message)+len(payload) >= largestMessage {
		g.fail(fmt.Errorf("the server sent a message of %d bytes or more", largestMessage))
		return
	}
	if opcode != ws.OpContinuation {
		c.opcode, c.deflated = opcode, first&0x40 != 0 && g.Scenario.Compress
	}
	if !final || len(c.message) > 0 {
		if c.message = append(c.message, payload...); !final {
			return
		}
		payload, c.message = c.message, c.message[:0]
	}
	var err error
	if c.deflated {
		payload, err = g.inflater.inflate(payload)
	}
	if err == nil {
		err = g.Protocol.Receive(c, payload)
	}
	if err != nil {
		g.fail(err)
	}
}

func (c *Conn) handleControl(opcode ws.OpCode, payload []byte) {
	switch opcode {
	case ws.OpPing:
		c.out.bytes = appendFrame(c.out.bytes, ws.OpPong, payload)
	case ws.OpClose:
		code, reason := ws.ParseCloseFrameData(payload)
		c.generator.fail(fmt.Errorf("the server closed a connection with code %d: %.200q", code, reason))
	}
}
