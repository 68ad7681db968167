package e2e_test

import (
	"compress/flate"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/hermod-broker/hermod"
	bt "github.com/hermod-broker/hermod/internal/dev/brokertest"
)

const (
	extensionsHeader = "Sec-WebSocket-Extensions"
	rsv1             = 0x40
	syncMarker       = "\x00\x00\xff\xff"
)

var wordy = `[` + strings.Repeat(`{"name":"é","price":12.5},`, 100) + `0]`

func deflated(text string) string {
	var stream strings.Builder
	w, _ := flate.NewWriter(&stream, flate.BestCompression)
	_, _ = io.WriteString(w, text) // a Builder takes everything
	_ = w.Flush()
	return strings.TrimSuffix(stream.String(), syncMarker)
}

func deflatedText(text string) string { return bt.Frame(bt.Fin|rsv1|bt.Text, deflated(text)) }

func dialCompressed(b *bt.Broker, target string) *bt.RawSocket {
	return b.DialRaw(target, extensionsHeader, "permessage-deflate; client_max_window_bits")
}

// nextDeflated inflates the next compressed message, with nothing of the earlier ones to go by.
func nextDeflated(t *testing.T, s *bt.RawSocket) string {
	t.Helper()
	frame := s.Read()
	for frame.First&rsv1 == 0 {
		if frame = s.Read(); len(frame.Payload) >= len(wordy) {
			t.Fatalf("%.80q is not compressed", frame.Payload)
		}
	}
	text, err := io.ReadAll(flate.NewReader(strings.NewReader(frame.Payload + syncMarker + "\x01" + syncMarker)))
	if err != nil || len(frame.Payload) > len(text)/4 {
		t.Fatalf("%d bytes inflate to %d: %v", len(frame.Payload), len(text), err)
	}
	return string(text)
}

func noiseOf(size int) string {
	noise := make([]byte, size)
	rand.Read(noise)
	return string(noise)
}

func TestCompressionNeedsTheOptionAndAnOffer(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		compress bool
		offer    string
	}{{false, "permessage-deflate"}, {true, ""}, {true, "permessage-deflate; unknown"}} {
		b := bt.Start(t, hermod.Options{Compress: c.compress})
		s := b.Connect()
		s.Write(bt.Handshake("/bus/a", extensionsHeader, c.offer))
		expectHeaders(t, c.offer, s.ExpectResponse(http.StatusSwitchingProtocols).Header, extensionsHeader, "")
		b.Post("/bus/a", wordy)
		s.Expect(bt.Fin|bt.Text, wordy)
		s.Write(deflatedText(wordy))
		s.ExpectClose(1002)
	}
}

func TestEveryKindOfDeliveryIsCompressed(t *testing.T) {
	bt.Run(t, hermod.Options{Compress: true}, func(t *testing.T, b *bt.Broker) {
		var receivers []*bt.RawSocket
		dial := func(targets ...string) {
			for _, target := range targets {
				receivers = append(receivers, dialCompressed(b, target))
			}
		}
		dial("/sub/a", "/sub/a", "/sub/a?meta=1", "/bus/a", "/pull/a", "/get/a", "/who/a?meta=1")
		plain, multi := b.Dial("/sub/a"), dialCompressed(b, "/multi")
		multi.Write(deflatedText("/sub/a\r\n"))
		for _, path := range []string{"/pub/a", "/bus/a?join=0", "/push/a", "/set/a", "/join/a"} {
			multi.Write(deflatedText(path + "\r\n" + wordy))
		}
		plain.Expect(wordy)
		dial("/sub/a?last=1", "/sub/a?last=1", "/get/a")
		b.Dial("/sub/a?last=1").Expect(wordy)
		for i, s := range append(receivers, multi) {
			if got := nextDeflated(t, s); !strings.HasSuffix(got, wordy) {
				t.Errorf("receiver %d got %.80q", i, got)
			}
		}
	})
}

func TestMatsSocketIsCompressed(t *testing.T) {
	t.Parallel()
	b := bt.Start(t, hermod.Options{Compress: true})
	s := b.DialRaw("/matssocket", extensionsHeader, "permessage-deflate", "Sec-WebSocket-Protocol", "matssocket")
	s.Write(deflatedText(`[{"t":"HELLO","clv":"test","an":"test","av":"1","auth":"none"},{"t":"SUB","eid":"a"}]`))
	for !strings.Contains(s.Read().Payload, "SUB_OK") {
		continue
	}
	b.Post("/pub/a", wordy)
	if got := nextDeflated(t, s); !strings.HasSuffix(got, `"msg":`+wordy+"}]") {
		t.Errorf("got %.80q", got)
	}
}

func TestSmallAndIncompressibleMessagesGoAsTheyAre(t *testing.T) {
	t.Parallel()
	b := bt.Start(t, hermod.Options{Compress: true})
	s, small, noise := dialCompressed(b, "/sub/a"), strings.Repeat("x", 255), noiseOf(5000)
	b.Post("/pub/a", small)
	b.Post("/pub/a", noise)
	s.Expect(bt.Fin|bt.Text, small)
	s.Expect(bt.Fin|bt.Binary, noise)
}

func TestCompressedInput(t *testing.T) {
	const limit = 4000
	bt.Run(t, hermod.Options{Compress: true, MaxMessage: limit}, func(t *testing.T, b *bt.Broker) {
		subscriber, s, packed, noise := b.Dial("/sub/a"), dialCompressed(b, "/pub/a"), deflated(wordy), noiseOf(limit)
		s.Write(bt.Frame(rsv1|bt.Text, packed[:7]), bt.Frame(bt.Fin|bt.Ping, "?"), bt.Frame(bt.Continuation, ""), bt.Frame(bt.Fin, packed[7:]))
		s.Expect(bt.Fin|bt.Pong, "?")
		s.Write(bt.Frame(bt.Text, "pl"), bt.Frame(bt.Fin, "ain"), deflatedText(""), bt.Frame(bt.Fin|rsv1|bt.Binary, deflated(noise)))
		subscriber.Expect(wordy, "plain", "")
		if got := subscriber.Read(); got.Data != noise || !got.Binary {
			t.Error("noise at the limit, which is longer once it is compressed, did not arrive as it was")
		}
		const final = "\xf3\x48\xcd\xc9\xc9\x07\x00" // these are the examples of RFC 7692
		for payload, want := range map[string]string{
			"\xf2\x48\xcd\xc9\xc9\x07\x00": "Hello", "\x00\x05\x00\xfa\xffHello\x00": "Hello", "\xf2\x48\x05\x00\x00\x00\xff\xff\xca\xc9\xc9\x07\x00": "Hello",
			final + "\x00": "Hello", final: "Hello", final + "\xf2\x00\x11\x00\x00": "HelloHello",
		} {
			s.Write(bt.Frame(bt.Fin|rsv1|bt.Text, payload))
			subscriber.Expect(want)
		}
	})
}

func TestBadCompressedInputClosesOnlyItsSocket(t *testing.T) {
	const limit = 4000
	bt.Run(t, hermod.Options{Compress: true, MaxMessage: limit}, func(t *testing.T, b *bt.Broker) {
		subscriber := b.Dial("/sub/a")
		for _, c := range []struct {
			input  string
			code   uint16
			reason string
		}{
			{deflatedText(strings.Repeat("x", limit+1)), 1009, "4000"},
			{deflatedText(strings.Repeat("x", 4<<20)), 1009, "4000"},
			{bt.Frame(rsv1|bt.Text, "") + strings.Repeat(bt.Frame(bt.Continuation, strings.Repeat("\x00"+syncMarker, 200)), 6), 1009, "4000"},
			{deflatedText(wordy + "\xff"), 1007, "UTF-8"},
			{bt.Frame(bt.Fin|rsv1|bt.Text, "\xff\xff\xff"), 1007, "deflate"},
			{bt.Frame(bt.Fin|rsv1|bt.Text, deflated(wordy)[:20]), 1007, "deflate"},
			{bt.Frame(bt.Fin|rsv1|bt.Text, "\xf2\x00\x11\x00\x00"), 1007, "deflate"}, // it refers to the message before
			{bt.Frame(rsv1|bt.Text, "") + bt.Frame(bt.Fin|rsv1, deflated("x")), 1002, "RSV1"},
			{bt.Frame(bt.Fin|rsv1|bt.Ping, ""), 1002, "RSV1"},
			{bt.Frame(bt.Fin|rsv1|0x20|bt.Text, deflated("x")), 1002, "rsv"},
		} {
			s := dialCompressed(b, "/pub/a")
			s.Write(deflatedText("before"), c.input, deflatedText("after"))
			if reason := s.ExpectClose(c.code); !strings.Contains(reason, c.reason) {
				t.Errorf("%.40q: got the reason %q, want %q", c.input, reason, c.reason)
			}
			b.Post("/pub/a", "marker")
			subscriber.Expect("before", "marker")
		}
	})
}

func TestOneWriteThatInflatesToMegabytesArrivesBeforeItsClose(t *testing.T) {
	bt.Run(t, hermod.Options{Compress: true}, func(_ *testing.T, b *bt.Broker) {
		subscriber, s := b.Dial("/sub/a"), dialCompressed(b, "/pub/a")
		var bodies, frames []string
		for i := range 80 {
			bodies = append(bodies, fmt.Sprintf("%30000d", i))
			frames = append(frames, deflatedText(bodies[i]))
		}
		s.Write(append(frames, bt.CloseFrame(1000, ""))...)
		subscriber.Expect(bodies...)
		s.ExpectClose(1000)
	})
}

func TestCompressionWithAnotherLibrary(t *testing.T) {
	t.Parallel()
	b := bt.Start(t, hermod.Options{Compress: true})
	for _, mode := range []websocket.CompressionMode{websocket.CompressionContextTakeover, websocket.CompressionNoContextTakeover} {
		conn, answer, err := websocket.Dial(t.Context(), "ws://"+b.Addr()+"/bus/a?echo=1", &websocket.DialOptions{CompressionMode: mode}) //nolint:bodyclose // it has none
		if err != nil || !strings.HasPrefix(answer.Header.Get(extensionsHeader), "permessage-deflate") {
			t.Fatalf("got %+v, %v", answer, err)
		}
		conn.SetReadLimit(-1)
		for _, body := range []string{wordy, wordy, "", "small", noiseOf(100_000), strings.Repeat(wordy, 300)} {
			w, err := conn.Writer(t.Context(), websocket.MessageBinary) // which sends fragments
			if err != nil {
				t.Fatal(err)
			}
			_, _ = io.WriteString(w, body[:len(body)/2]) // a failure shows in the read
			_, _ = io.WriteString(w, body[len(body)/2:])
			_ = w.Close()
			if _, got, err := conn.Read(t.Context()); err != nil || string(got) != body {
				t.Fatalf("got %.40q and %v, want %.40q", got, err, body)
			}
		}
		_ = conn.CloseNow()
	}
}
