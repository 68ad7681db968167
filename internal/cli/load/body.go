package load

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"unicode/utf8"
)

// Content is what bodies are filled with.
type Content uint8

// The contents. All but Binary are sent as text.
const (
	ASCII Content = iota
	// UTF8 has characters of every length, one in four of them beyond ASCII.
	UTF8
	Binary
	// JSON is records with the same names and varied values, which compress as an application's would.
	JSON
)

var contentNames = []string{ASCII: "ascii", UTF8: "utf8", Binary: "binary", JSON: "json"}

func (c Content) String() string { return contentNames[c] }

// UnmarshalText reads what String returns.
func (c *Content) UnmarshalText(text []byte) error {
	i := slices.Index(contentNames, string(text))
	if i < 0 {
		return fmt.Errorf("%q is not ascii, utf8, json or binary", text)
	}
	*c = Content(i)
	return nil
}

// A body is the tag of its number, the tag of its topic, filler, and the first tag
// again, which gives away a body that was joined from two.
const (
	tagSize      = 8
	smallestBody = 3 * tagSize
)

// tag spreads v over eight bytes from '@' to 'O'.
func tag(v uint32) uint64 {
	x := uint64(v)
	x = (x | x<<16) & 0x0000ffff0000ffff
	x = (x | x<<8) & 0x00ff00ff00ff00ff
	x = (x | x<<4) & 0x0f0f0f0f0f0f0f0f
	return x | 0x4040404040404040
}

func untag(x uint64) (v uint32, ok bool) {
	ok = x&0xf0f0f0f0f0f0f0f0 == tag(0)
	x &= 0x0f0f0f0f0f0f0f0f
	x = (x | x>>4) & 0x00ff00ff00ff00ff
	x = (x | x>>8) & 0x0000ffff0000ffff
	return uint32(x | x>>16), ok
}

// filler is the same in every run, and has no period in which a shift could hide.
func (c Content) filler(size int) []byte {
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // no secret
	wide := []rune("éñßжλ€語한😀")
	filler := make([]byte, 0, size)
	for len(filler) < size {
		switch {
		case c == Binary:
			filler = append(filler, byte(random.Uint32()))
		case c == JSON:
			filler = fmt.Appendf(filler, `{"id":%d,"user":"user%04d","status":%q,"price":%.2f,"updated_at":"2026-03-%02dT%02d:%02d:00Z"},`,
				random.IntN(1e6), random.IntN(1e4), []string{"open", "paid", "shipped"}[random.IntN(3)], 500*random.Float64(),
				1+random.IntN(28), random.IntN(24), random.IntN(60))
		case c == UTF8 && size-len(filler) >= utf8.UTFMax && random.IntN(4) == 0:
			filler = utf8.AppendRune(filler, wide[random.IntN(len(wide))])
		default:
			filler = append(filler, 'a'+byte(random.IntN(26)))
		}
	}
	return filler[:size]
}

// firstBody is message 0 of a topic.
func firstBody(topicTag uint64, filler []byte) []byte {
	body := binary.LittleEndian.AppendUint64(nil, tag(0))
	body = binary.LittleEndian.AppendUint64(body, topicTag)
	return binary.LittleEndian.AppendUint64(append(body, filler...), tag(0))
}
