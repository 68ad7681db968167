package socket

import (
	"encoding/binary"

	"github.com/gobwas/ws"
	fastutf8 "github.com/segmentio/asm/utf8"
)

// unmaskText unmasks a whole message in place, and reports whether it is valid UTF-8. For a short one
// in ASCII, a single pass costs less than setting up the two vector routines.
func unmaskText(payload []byte, mask [4]byte) bool {
	const short, topBits = 256, 0x8080808080808080
	if len(payload) > short {
		ws.Cipher(payload, mask, 0)
		return fastutf8.Valid(payload)
	}
	order := binary.LittleEndian
	key, seen, i := uint64(order.Uint32(mask[:]))*(1<<32+1), uint64(0), 0
	for ; i+32 <= len(payload); i += 32 {
		block := (*[32]byte)(payload[i : i+32])
		a, b, c, d := order.Uint64(block[0:])^key, order.Uint64(block[8:])^key, order.Uint64(block[16:])^key, order.Uint64(block[24:])^key
		order.PutUint64(block[0:], a)
		order.PutUint64(block[8:], b)
		order.PutUint64(block[16:], c)
		order.PutUint64(block[24:], d)
		seen |= a | b | c | d
	}
	for ; i+8 <= len(payload); i += 8 {
		word := order.Uint64(payload[i:]) ^ key
		order.PutUint64(payload[i:], word)
		seen |= word
	}
	for ; i < len(payload); i++ {
		payload[i] ^= mask[i%len(mask)]
		seen |= uint64(payload[i])
	}
	return seen&topBits == 0 || fastutf8.Valid(payload)
}
