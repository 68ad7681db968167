package e2e_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hermod-broker/hermod/auth"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/internal/dev/brokertest"
)

// runStreams runs test in parallel over HTTP/1.1, as the command and as an embedded broker serve it, and over HTTP/2.
func runStreams(t *testing.T, options hermod.Options, test func(*testing.T, *brokertest.Broker)) {
	t.Helper()
	t.Parallel()
	for name, major := range map[string]int{"HTTP1": 1, "embedded": 1, "HTTP2": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			start := brokertest.Start
			if name == "embedded" {
				start = brokertest.StartPortable
			}
			b := start(t, options)
			if major == 2 {
				b = b.OverHTTP2()
			}
			if got := b.Open(http.MethodGet, "/healthz", ""); got.ProtoMajor != major { //nolint:bodyclose // closed when the test ends
				t.Fatalf("the client speaks %s", got.Proto)
			}
			test(t, b)
		})
	}
}

func okEvent(id string) brokertest.Event { return brokertest.Event{Type: "ok", ID: id, Data: id} }

// postEvent sends text and returns the event that it should become.
func postEvent(b *brokertest.Broker, path, text string) brokertest.Event {
	return brokertest.Event{Type: "message", ID: b.Post(path, text), Data: text}
}

func TestAStreamDeliversAtOnce(t *testing.T) {
	runStreams(t, hermod.Options{}, func(t *testing.T, b *brokertest.Broker) {
		for _, pattern := range eachPattern[:2] {
			head := b.Post(pattern.send, "before")
			stream := b.Stream(pattern.receive)
			expectHeaders(t, pattern.receive, stream.Response.Header,
				"Content-Type", "text/event-stream", "Cache-Control", "no-cache, no-transform", "X-Accel-Buffering", "no")
			stream.Expect(okEvent(head))
			for _, text := range []string{"one", "two"} {
				stream.Expect(postEvent(b, pattern.send, text))
			}
		}
	})
}

func TestTextCannotForgeEventFields(t *testing.T) {
	runStreams(t, hermod.Options{}, func(_ *testing.T, b *brokertest.Broker) {
		stream := b.Stream("/sub/a")
		stream.ExpectType("ok")
		for _, text := range []string{
			"", " leading space", ": no comment", "\ufeffé\x00\u2028", "\n", "\r", "\n\r", "a\r\nb\rc\nd\r\n",
			"x\n\nevent: lost\nid: forged\ndata: y\n\n", "x\r\revent: lost\rid: forged\rretry: 1\r\r",
			strings.Repeat("\n", 100_000),
		} {
			want := postEvent(b, "/pub/a", text)
			want.Data = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
			stream.Expect(want)
		}
	})
}

func TestABinaryEventIsBase64(t *testing.T) {
	runStreams(t, hermod.Options{}, func(_ *testing.T, b *brokertest.Broker) {
		stream := b.Stream("/sub/a")
		stream.ExpectType("ok")
		for _, data := range []string{"", "\xfb\xff\r\n", strings.Repeat("\x00\xff", 100_000)} {
			id := b.Post("/pub/a", data, "Content-Type", "application/octet-stream")
			stream.Expect(brokertest.Event{Type: "binary", ID: id, Data: base64.StdEncoding.EncodeToString([]byte(data))})
		}
		stream.Expect(postEvent(b, "/pub/a", "text again"))
	})
}

func TestMetaPutsTheEnvelopeInTheFirstDataLine(t *testing.T) {
	runStreams(t, hermod.Options{}, func(t *testing.T, b *brokertest.Broker) {
		stream := b.Stream("/sub/%61?meta=1")
		stream.ExpectType("ok")
		for _, c := range []struct{ body, kind, data string }{{"1\n2", "message", "1\n2"}, {"", "message", ""}, {"\xff", "binary", "/w=="}} {
			id := b.Post("/pub/a/b%20c", c.body)
			got := stream.ExpectType(c.kind)
			if !strings.HasPrefix(got.Data, "/sub/%61?id="+id+"&ts=") || !strings.HasSuffix(got.Data, "&topic=a/b%20c\n"+c.data) || got.ID != id {
				t.Errorf("%q with the id %s came as %q", c.body, id, got)
			}
		}
	})
}

func TestAStreamTakesEachKindOfBacklog(t *testing.T) {
	runStreams(t, hermod.Options{}, func(_ *testing.T, b *brokertest.Broker) {
		since := strconv.FormatInt(time.Now().UnixMilli(), 10)
		one, two, three := postEvent(b, "/pub/a/x", "1"), postEvent(b, "/pub/a/y", "2"), postEvent(b, "/pub/a/y", "3")
		for query, backlog := range map[string][]brokertest.Event{
			"": nil, "after=" + one.ID: {two, three}, "since=" + since: {one, two, three}, "last=2": {two, three}, "latest=1": {one, three},
		} {
			b.Stream("/sub/a?" + query).Expect(append(backlog, okEvent(three.ID))...)
			b.Stream("/sub/a?"+query, "Last-Event-ID", two.ID).Expect(three, okEvent(three.ID))
		}
		b.Stream("/sub/a", "Last-Event-ID", "from-another-history").
			Expect(brokertest.Event{Type: "lost", ID: "from-another-history", Data: "reset"}, one, two, three, okEvent(three.ID))
	})
}

func TestAStreamResumesFromItsOKAndIsToldOfLoss(t *testing.T) {
	runStreams(t, hermod.Options{Retain: -1}, func(_ *testing.T, b *brokertest.Broker) {
		first := b.Stream("/sub/a")
		position := first.ExpectType("ok").ID
		first.Close()
		missed := b.Post("/pub/a", "not kept")
		second := b.Stream("/sub/a", "Last-Event-ID", position)
		second.Expect(brokertest.Event{Type: "lost", ID: position, Data: "expired"}, okEvent(missed))
		second.Expect(postEvent(b, "/pub/a", "live"))
	})
}

func TestTicksMoveAQuietStreamsPosition(t *testing.T) {
	runStreams(t, hermod.Options{Ping: lenientPing}, func(t *testing.T, b *brokertest.Broker) {
		stream := b.Stream("/sub/quiet")
		stream.ExpectType("ok")
		id := b.Post("/pub/busy", "x")
		for range 3 { // for longer than a write may take
			stream.ExpectType("tick")
		}
		eventually(t, true, func() bool { // more may have come while the message was being stored
			got := stream.ExpectType("tick")
			return brokertest.Reached(got.ID, id) && got.Data == got.ID
		})
	})
}

func TestAStreamIsRefusedWithAStatus(t *testing.T) {
	runStreams(t, hermod.Options{}, func(t *testing.T, b *brokertest.Broker) {
		const accept = "text/html, Text/Event-Stream;q=0.9"
		for _, path := range []string{"/pull/a", "/pub/a", "/push/a", "/multi"} {
			expectRefusal(t, path, b.Do(http.MethodGet, path, "", "Accept", accept), http.StatusNotFound, "not_found", "WebSocket")
		}
		got := b.Do(http.MethodGet, "/sub/a?last=some", "", "Accept", accept)
		expectRefusal(t, "last=some", got, http.StatusBadRequest, "bad_request", "last")
		got = b.Do(http.MethodGet, "/sub/a", "", "Accept", accept, "Last-Event-ID", "not an id")
		expectRefusal(t, "a bad id", got, http.StatusBadRequest, "bad_request", "Last-Event-ID")
	})
}

func TestShutdownEndsAStreamAfterItsMessages(t *testing.T) {
	runStreams(t, hermod.Options{}, func(t *testing.T, b *brokertest.Broker) {
		stream := b.Stream("/sub/a")
		stream.ExpectType("ok")
		last := postEvent(b, "/pub/a", "last")
		if err := b.Shutdown(t.Context()); err != nil {
			t.Fatal(err)
		}
		stream.Expect(last)
		if got, err := stream.TryRead(); !errors.Is(err, io.EOF) {
			t.Errorf("got %q and %v, want the end of the stream", got, err)
		}
	})
}

func TestAStreamHasNoPlaceUntilItsRequestIsComplete(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, hermod.Options{MaxClients: 1})
	conn := sendRaw(t, b, "GET /sub/a HTTP/1.1\r\nHost: localhost\r\nAccept: text/event-stream\r\n"+
		"Content-Length: 4\r\nExpect: 100-continue\r\n\r\n")
	if got := readRawAnswer(t, conn).Status; got != http.StatusContinue {
		t.Fatalf("got %d, want 100", got)
	}
	b.Dial("/sub/a")
	_, _ = io.WriteString(conn, "body")
	if got := readRawAnswer(t, conn); got.Header.Get("Retry-After") == "" || !strings.Contains(got.Body, "limit") {
		t.Errorf("the stream got %+v, want to be told of the limit", got)
	}
}

func TestShutdownDropsAStreamThatNeverTookItsHeaders(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, hermod.Options{})
	client, served := net.Pipe() // has no buffer, like a connection whose buffers are full
	server := &http.Server{Handler: b, ReadHeaderTimeout: brokertest.Patience}
	go func() { _ = server.Serve(&onePipe{served}) }()
	defer time.AfterFunc(brokertest.Patience, func() { t.Error("Shutdown waits for the client"); _ = client.Close() }).Stop()
	defer func() { _ = client.Close() }()

	_, _ = io.WriteString(client, "GET /sub/a HTTP/1.1\r\nHost: localhost\r\nAccept: text/event-stream\r\n\r\n")
	if _, err := client.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	now, cancel := context.WithCancel(t.Context())
	cancel()
	if err := b.Shutdown(now); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want to hear that a client was dropped", err)
	}
}

// onePipe is a listener that accepts one connection.
type onePipe struct{ conn net.Conn }

func (l *onePipe) Accept() (conn net.Conn, err error) {
	if conn, l.conn = l.conn, nil; conn == nil {
		err = net.ErrClosed
	}
	return conn, err
}

func (*onePipe) Close() error   { return nil }
func (*onePipe) Addr() net.Addr { return &net.UnixAddr{} }

func TestAStreamThatFallsBehindCatchesUp(t *testing.T) {
	runStreams(t, hermod.Options{MaxPending: 64 << 10}, func(_ *testing.T, b *brokertest.Broker) {
		stream := b.Stream("/sub/a")
		stream.ExpectType("ok")
		var events []brokertest.Event
		for range 32 { // more than the connection buffers
			events = append(events, postEvent(b, "/pub/a", strings.Repeat("x", 256<<10)))
		}
		stream.Expect(events...)
		stream.Expect(postEvent(b, "/pub/a", "live"))
	})
}

// expectStreamDeferred wants an answer after which an EventSource tries again. A blank line
// in it would clear the position that the EventSource has.
func expectStreamDeferred(t *testing.T, b *brokertest.Broker, target, cause string) {
	t.Helper()
	got := b.Do(http.MethodGet, target, "", "Accept", "text/event-stream")
	expectHeaders(t, target, got.Header, "Content-Type", "text/event-stream", allowOriginHeader, "*", "Cache-Control", "no-store")
	if got.Status != http.StatusOK || !regexp.MustCompile(`^retry: \d+\n: unavailable: .*`+cause+`.*\n$`).MatchString(got.Body) {
		t.Errorf("%s: got %d %q, want 200, a pause and a comment with %q", target, got.Status, got.Body, cause)
	}
}

func TestAStreamIsToldToComeBackAfterAPassingFault(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, hermod.Options{Authorizer: auth.AuthorizerFunc(func(context.Context, auth.Credentials) (auth.Grant, error) {
		return auth.Grant{}, fmt.Errorf("%w\r\n\ndata: no event", auth.ErrUnavailable)
	})})
	expectStreamDeferred(t, b, "/sub/a?token=t", "cannot be checked now")

	b = brokertest.Start(t, hermod.Options{})
	if err := b.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
	expectStreamDeferred(t, b, "/bus/a", "shutting down")
}

func TestAStreamThatIsNotReadIsDropped(t *testing.T) {
	runStreams(t, hermod.Options{MaxClients: 1, Ping: hastyPing, Retain: -1}, func(t *testing.T, b *brokertest.Broker) {
		b.Stream("/sub/a")
		eventually(t, "", func() string {
			b.Post("/pub/a", strings.Repeat("x", 256<<10))
			next := b.Open(http.MethodGet, "/sub/b", "", "Accept", "text/event-stream")
			_ = next.Body.Close()
			return next.Header.Get("Retry-After")
		})
	})
}

func TestAStreamThatCannotBeFlushedIsRefused(t *testing.T) {
	t.Parallel()
	answer, request := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/sub/a", nil)
	request.Header.Set("Accept", "text/event-stream")
	brokertest.Start(t, hermod.Options{Open: true}).ServeHTTP(struct{ http.ResponseWriter }{answer}, request)
	got := brokertest.Response{Status: answer.Code, Body: answer.Body.String()}
	expectRefusal(t, "the stream", got, http.StatusServiceUnavailable, "unavailable", "Flush")
}
