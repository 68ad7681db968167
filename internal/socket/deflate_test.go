package socket

import (
	"bytes"
	"compress/flate"
	"crypto/rand"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/gobwas/ws"

	"github.com/hermod-broker/hermod/internal/util/bufpool"
	"github.com/hermod-broker/hermod/internal/wire"
)

func TestNegotiation(t *testing.T) {
	const name, declined = "permessage-deflate", "declined"
	for offers, want := range map[string]string{
		name:                              "",
		name + "; client_max_window_bits": "",
		name + ";client_max_window_bits=8 ;server_no_context_takeover; client_no_context_takeover": "",
		name + "; server_max_window_bits=15":                             "; server_max_window_bits=15",
		name + `; server_max_window_bits="8"`:                            "; server_max_window_bits=8",
		name + "; server_max_window_bits=10, " + name:                    "; server_max_window_bits=10",
		name + "; server_max_window_bits=10; odd, " + name:               "",
		"x-webkit-deflate-frame, " + name + "; server_max_window_bits=9": "; server_max_window_bits=9",
		name + "; odd\n" + name:                                          "",

		"":                                      declined,
		name + "2":                              declined,
		`other; note="a, ` + name + `"`:         declined,
		name + "; odd=1":                        declined,
		name + "; server_max_window_bits":       declined,
		name + "; server_max_window_bits=7":     declined,
		name + "; server_max_window_bits=16":    declined,
		name + "; server_max_window_bits=09":    declined,
		name + "; server_max_window_bits=265":   declined,
		name + "; client_max_window_bits=x":     declined,
		name + "; client_no_context_takeover=1": declined,
		name + "; client_max_window_bits; client_max_window_bits": declined,
		name + "; client_max_window_bits; =":                      declined,
	} {
		answer := negotiate(http.Header{extensionsHeader: strings.Split(offers, "\n")}).appendAnswer(nil)
		got, agreed := strings.CutPrefix(string(answer), "\r\nSec-WebSocket-Extensions: "+name+"; server_no_context_takeover; client_no_context_takeover")
		if agreed && got != want || !agreed && (want != declined || got != "") {
			t.Errorf("%s: got %q, want %q", offers, answer, want)
		}
	}
}

func FuzzDeflate(f *testing.F) {
	for _, size := range []int{0, smallestDeflated - 1, smallestDeflated, 1 << 16, 200_000} {
		f.Add([]byte(strings.Repeat("a few words ", size)[:size]), uint8(size))
	}
	f.Fuzz(func(t *testing.T, body []byte, bits uint8) {
		const before = "an earlier frame"
		plain := append(AppendHeader([]byte(before), len(body), true), body...)
		got := Compression{windowBits: fewestBits + bits%8}.Deflate(bytes.Clone(plain), len(before))
		source := bytes.NewBuffer(bytes.TrimPrefix(got, []byte(before)))
		h, err := ws.ReadHeader(source)
		payload := source.Bytes()
		if err != nil || h.Length != int64(len(payload)) || len(got) > len(plain) || !h.Fin || h.OpCode != ws.OpBinary {
			t.Fatalf("got %+v in %d bytes, from %d: %v", h, len(got), len(plain), err)
		}
		if h.Rsv1() {
			payload, err = io.ReadAll(flate.NewReader(bytes.NewReader(append(payload, streamEnd...))))
		}
		if err != nil || !bytes.Equal(payload, body) {
			t.Fatalf("got %.40q, %v", payload, err)
		}
	})
}

func TestDeflateReachesNoFurtherBackThanTheWindow(t *testing.T) {
	for bits := uint8(fewestBits); bits <= mostBits; bits++ {
		for distance, shrinks := range map[int]bool{1 << bits / 2: true, 1<<bits + 1: false} {
			noise := make([]byte, distance)
			rand.Read(noise)
			body := bytes.Repeat(noise, 4)
			frame := Compression{windowBits: bits}.Deflate(append(AppendHeader(nil, len(body), true), body...), 0)
			if (len(frame) < len(body)*3/4) != shrinks {
				t.Errorf("with %d bits, %d bytes that repeat after %d became %d", bits, len(body), distance, len(frame))
			}
		}
	}
}

func deflatedFrame(payload string) ws.Frame {
	f := ws.NewBinaryFrame([]byte(payload))
	f.Header.Rsv = ws.Rsv(true, false, false)
	return ws.MaskFrame(f)
}

func TestABombIsInflatedOnlyUpToTheLimit(t *testing.T) {
	const limit = 256 << 10
	megabyte := packed(strings.Repeat("0", 1<<20))
	input := ws.MustCompileFrame(deflatedFrame(strings.Repeat(megabyte+syncMarker, 200) + megabyte))
	p := parser{limit: limit, compression: Compression{windowBits: mostBits}}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	bad := p.feed(input, new(counter), new(bufpool.Pool))
	runtime.ReadMemStats(&after)
	if size, _ := p.endInflating(); bad == nil || bad.code != wire.CloseTooLarge || size != limit+1 {
		t.Errorf("got %v after %d bytes", bad, size)
	}
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 16*limit {
		t.Errorf("%d bytes were allocated", allocated)
	}
}

// gate is a handler that pauses at each message, or waits in it.
type gate struct {
	*rig
	messages atomic.Int32
	hold     func()
}

func (g *gate) Message([]byte, bool) {
	if g.messages.Add(1) > 1 && g.hold != nil {
		g.hold()
	} else {
		g.Pause(true)
	}
}

// newGate's peer has sent three messages in one write, each of which inflates to a burst.
func newGate(t *testing.T, hold func()) *gate {
	g := &gate{rig: newRig(t, 0, nil), hold: hold}
	synctest.Wait()
	g.handler, g.parser.compression, g.parser.burst = g, Compression{windowBits: mostBits}, 1000
	if _, err := g.peer.Write(bytes.Repeat(ws.MustCompileFrame(deflatedFrame(packed(strings.Repeat("0", 1000)))), 3)); err != nil {
		t.Fatal(err)
	}
	return g
}

func TestAPauseHoldsBackWhatOneReadWouldInflateTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(t, nil)
		for want := int32(1); want <= 4; want++ {
			if want == 4 {
				g.send(ws.NewTextFrame([]byte("reading goes on")))
			}
			if synctest.Wait(); g.messages.Load() != want {
				t.Fatalf("got %d messages, want %d", g.messages.Load(), want)
			}
			g.Pause(false)
		}
	})
}

func TestClosedWaitsForAPostponedMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		g := newGate(t, func() { <-release })
		synctest.Wait()
		g.Pause(false)
		synctest.Wait()
		g.Drop()
		if synctest.Wait(); g.closed.Load() {
			t.Error("Closed came during Message")
		}
		close(release)
		if synctest.Wait(); !g.closed.Load() || g.messages.Load() != 2 {
			t.Errorf("closed: %t, after %d messages", g.closed.Load(), g.messages.Load())
		}
	})
}
