package socket

import (
	"bytes"
	"compress/flate"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/gobwas/ws"

	"github.com/hermod-broker/hermod/internal/util/bufpool"
	"github.com/hermod-broker/hermod/internal/wire"
)

const fuzzLimit = 300

// transcript is a receiver that looks at messages as late as it may.
type transcript struct {
	events []string
	batch  []ws.Frame
	closed bool
}

func event(op ws.OpCode, payload []byte) string { return fmt.Sprintf("%#x %q", op, payload) }

func (r *transcript) message(payload []byte, isBinary bool) {
	op := ws.OpText
	if isBinary {
		op = ws.OpBinary
	}
	r.batch = append(r.batch, ws.NewFrame(op, true, payload))
}

func (r *transcript) control(op ws.OpCode, payload []byte) bool {
	r.batch = append(r.batch, ws.NewFrame(op, true, bytes.Clone(payload)))
	r.closed = op == ws.OpClose
	return !r.closed
}

func (*transcript) ignoresMessages() bool { return false }

func (r *transcript) endBatch() {
	for _, f := range r.batch {
		r.events = append(r.events, event(f.Header.OpCode, f.Payload))
	}
	r.batch = nil
}

// parse feeds the input in pieces of one more than each of the sizes, in rotation,
// and spoils each piece afterwards.
func parse(input, sizes []byte, compression Compression, pool *bufpool.Pool) ([]string, wire.CloseCode) {
	p, r := parser{limit: fuzzLimit, compression: compression, burst: fuzzLimit / 2}, transcript{}
	for i := 0; len(input) > 0 && !r.closed; i++ {
		n := len(input)
		if len(sizes) > 0 {
			n = min(n, int(sizes[i%len(sizes)])+1)
		}
		piece := bytes.Clone(input[:n])
		for unread := piece; len(unread) > 0; {
			if bad := p.feed(unread, &r, pool); bad != nil {
				return r.events, bad.code
			}
			if unread = nil; p.inflater != nil {
				_, unread = p.endInflating()
			}
		}
		clear(piece)
		input = input[n:]
	}
	return r.events, 0
}

// readIndependently decodes with gobwas/ws and compress/flate. It returns the events before the first
// fault and the code for that, and gives no verdict on a header that it cannot read.
func readIndependently(input []byte, compresses bool) (events []string, code wire.CloseCode, verdict bool) {
	source, state := bytes.NewReader(input), ws.StateServerSide
	var message []byte
	var op ws.OpCode
	deflated := false
	for source.Len() > 0 {
		before := source.Len()
		h, err := ws.ReadHeader(source)
		if compresses && h.Rsv == 4 && (h.OpCode == ws.OpText || h.OpCode == ws.OpBinary) {
			h.Rsv, deflated = 0, true
		}
		most := fuzzLimit
		if deflated {
			most = mostDeflated(fuzzLimit)
		}
		switch {
		case err != nil:
			return events, 0, false
		case ws.CheckHeader(h, state) != nil, before-source.Len() != ws.HeaderSize(h):
			return events, wire.CloseBadFrame, true
		case h.OpCode.IsData() && h.Length > int64(most-len(message)):
			return events, wire.CloseTooLarge, true
		case h.Length > int64(source.Len()):
			return events, 0, true
		}
		payload := make([]byte, h.Length)
		_, _ = io.ReadFull(source, payload) // it is all there
		ws.Cipher(payload, h.Mask, 0)
		switch {
		case h.OpCode == ws.OpClose:
			return append(events, event(h.OpCode, payload)), 0, true
		case h.OpCode.IsControl():
			events = append(events, event(h.OpCode, payload))
			continue
		case h.OpCode != ws.OpContinuation:
			op = h.OpCode
		}
		message, state = append(message, payload...), state.Set(ws.StateFragmented)
		if deflated && !h.Fin {
			continue
		}
		if deflated {
			if message, code = inflateIndependently(message); code != 0 {
				return events, code, code != wire.CloseBadText // libraries differ in how much they put out before a fault
			}
			deflated = false
		}
		if op == ws.OpText && !utf8.Valid(message) && (h.Fin || !canBecomeText(message)) {
			return events, wire.CloseBadText, true
		}
		if h.Fin {
			events, message, state = append(events, event(op, message)), nil, ws.StateServerSide
		}
	}
	return events, 0, true
}

func inflateIndependently(payload []byte) (message []byte, code wire.CloseCode) {
	source := bytes.NewBuffer(append(payload, streamEnd...))
	for starts := 0; source.Len() != 0 && source.Len() != len(streamEnd); starts++ {
		if source.Len() < len(streamEnd) {
			return nil, wire.CloseBadText
		}
		more, err := io.ReadAll(flate.NewReaderDict(source, message))
		if message = append(message, more...); err != nil || starts == 16 {
			return nil, wire.CloseBadText
		} else if len(message) > fuzzLimit {
			return nil, wire.CloseTooLarge
		}
	}
	return message, 0
}

// packed is a payload as a client compresses it.
func packed(text string) string {
	var stream strings.Builder
	w, _ := flate.NewWriter(&stream, flate.BestCompression)
	_, _ = io.WriteString(w, text) // a Builder takes everything
	_ = w.Flush()
	return strings.TrimSuffix(stream.String(), syncMarker)
}

// canBecomeText tries endings that between them complete any started character.
func canBecomeText(start []byte) bool {
	endings := []string{"\x80", "\x80\x80", "\xbf\xbf", "\x80\x80\x80", "\xbf\xbf\xbf"}
	return slices.ContainsFunc(endings, func(ending string) bool { return utf8.ValidString(string(start) + ending) })
}

func FuzzParser(f *testing.F) {
	part := func(op ws.OpCode, fin bool, payload string) string {
		return string(ws.MustCompileFrame(ws.MaskFrameWith(ws.NewFrame(op, fin, []byte(payload)), [4]byte{0, 1, 0, 2})))
	}
	deflated := func(frame string) string { return string([]byte{frame[0] | deflatedBit}) + frame[1:] }
	long := strings.Repeat("é", 100)
	for _, seed := range []string{
		part(ws.OpText, true, "one") + part(ws.OpBinary, true, "\xff") + part(ws.OpText, true, "") + part(ws.OpText, true, long),
		part(ws.OpText, false, "\xf0\x9f") + part(ws.OpPing, true, "?") + part(ws.OpContinuation, true, "\x98\x80") + part(ws.OpPong, true, ""),
		part(ws.OpText, false, "a\xed\xa0") + part(ws.OpPing, true, ""),
		part(ws.OpBinary, false, long) + part(ws.OpContinuation, true, long),
		part(ws.OpText, true, "a") + part(ws.OpClose, true, "\x03\xe8") + part(ws.OpText, true, "b"),
		part(ws.OpText, false, "a") + part(ws.OpText, true, "b"),
		"\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xffmask",
		"\x81\xfe\x00\x01maskx",
		strings.Repeat(deflated(part(ws.OpText, true, packed(long)))+part(ws.OpText, true, "plain"), 3),
		deflated(part(ws.OpText, false, packed(long)[:3])) + part(ws.OpPing, true, "") + part(ws.OpContinuation, true, packed(long)[3:]),
		deflated(part(ws.OpBinary, true, packed(long+long))),
		deflated(part(ws.OpText, true, packed("\xff"))),
		deflated(part(ws.OpText, true, "\xf3\x48\xcd\xc9\xc9\x07\x00\x00")) + deflated(part(ws.OpText, true, "")),
		part(ws.OpText, false, "a") + deflated(part(ws.OpContinuation, true, packed("b"))),
		deflated(part(ws.OpPing, true, "")),
	} {
		f.Add([]byte(seed), []byte{2, 6, 0, 40})
	}
	var pool bufpool.Pool
	f.Fuzz(func(t *testing.T, input, sizes []byte) {
		for _, compression := range []Compression{{}, {windowBits: mostBits}} {
			events, code := parse(input, nil, compression, &pool)
			for _, sizes := range [][]byte{sizes, {0}} {
				if got, gotCode := parse(input, sizes, compression, &pool); !slices.Equal(got, events) || gotCode != code {
					t.Fatalf("split by %v: %v and %d; whole: %v and %d", sizes, got, gotCode, events, code)
				}
			}
			if want, wantCode, verdict := readIndependently(input, compression.On()); !slices.Equal(events, want) || verdict && code != wantCode {
				t.Fatalf("got %v and %d, want %v and %d", events, code, want, wantCode)
			}
		}
	})
}

// The check takes 32 bytes at a time, and has its own ways with ASCII and with the rest.
func TestTextIsJudgedAlikeAtEveryOffset(t *testing.T) {
	var pool bufpool.Pool
	for _, probe := range []string{
		"é", "€", "😀", "\ud7ff", "\U0010ffff", "\x80", "\xc3", "\xe2\x82", "\xf0\x9f\x98", "é\x80",
		"\xc0\x80", "\xe0\x9f\xbf", "\xf0\x8f\xbf\xbf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xff",
	} {
		for _, start := range []string{"", strings.Repeat("é", 16)} {
			for before := range 70 {
				for after := range 35 {
					text := []byte(start + strings.Repeat("x", before) + probe + strings.Repeat("x", after))
					input := ws.MustCompileFrame(ws.MaskFrame(ws.NewTextFrame(text)))
					if bad := (&parser{limit: 1 << 10}).feed(input, new(counter), &pool); (bad == nil) != utf8.Valid(text) {
						t.Fatalf("%q: %v", text, bad)
					}
				}
			}
		}
	}
}

func TestMemoryFollowsWhatArrivedNotWhatWasAnnounced(t *testing.T) {
	p := parser{limit: 16 << 20}
	if bad := p.feed([]byte("\x82\xff\x00\x00\x00\x00\x01\x00\x00\x00mask and a little"), new(transcript), new(bufpool.Pool)); bad != nil {
		t.Fatal(bad.reason)
	}
	if held := cap(p.partial) + cap(p.fragments); held == 0 || held > 1<<10 {
		t.Fatalf("%d bytes are held", held)
	}
}
