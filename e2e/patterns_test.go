package e2e_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/internal/dev/brokertest"
)

// eachPattern has, for each pattern, a path to send on and one that receives from it.
var eachPattern = []struct{ send, receive string }{{"/pub/a/b", "/sub/a"}, {"/bus/a", "/bus/a"}, {"/push/a", "/pull/a"}}

func TestEachPatternDelivers(t *testing.T) {
	brokertest.Run(t, hermod.Options{}, func(_ *testing.T, b *brokertest.Broker) {
		for _, pattern := range eachPattern {
			receiver := b.Dial(pattern.receive)
			b.Dial(pattern.send).Send("by socket")
			receiver.Expect("by socket")
			b.Post(pattern.send, "by POST")
			receiver.Expect("by POST")
			receiver.Close()
		}
	})
}

func TestBodiesAreKeptThroughEveryDoor(t *testing.T) {
	bodies := []brokertest.Message{
		{Data: ""},
		{Data: "é \uffff \U0001F30D \x00"},
		{Data: "\r\n/sub/other\r\nforged\r\n"},
		{Data: strings.Repeat("long", 20_000)},
		{Data: "", Binary: true},
		{Data: "valid UTF-8", Binary: true},
		{Data: "\x00\xff\x80\r\n", Binary: true},
	}
	brokertest.Run(t, hermod.Options{}, func(t *testing.T, b *brokertest.Broker) {
		for _, pattern := range eachPattern {
			socket, multi := b.Dial(pattern.send), b.Dial("/multi")
			for _, receiver := range receiversOf(b, pattern.receive) {
				read := receiver()
				for _, body := range bodies {
					send, sendMulti, contentType := socket.Send, multi.Send, "text/plain"
					if body.Binary {
						send, sendMulti, contentType = socket.SendBinary, multi.SendBinary, "application/octet-stream"
					}
					for door, send := range map[string]func(string){
						"socket": send,
						"multi":  func(data string) { sendMulti(pattern.send + "?join=0\r\n" + data) },
						"POST":   func(data string) { b.Post(pattern.send, data, "Content-Type", contentType) },
					} {
						send(body.Data)
						if got := read.next(); got != body {
							t.Fatalf("%s by %s: got %.40q (binary: %t), want %.40q (%t)",
								pattern.send, door, got.Data, got.Binary, body.Data, body.Binary)
						}
					}
				}
				read.socket.Close()
			}
		}
	})
}

// bodyReader takes deliveries out of their envelopes, if they come in any.
type bodyReader struct {
	socket *brokertest.Socket
	path   string
}

func (r bodyReader) next() brokertest.Message {
	if r.path == "" {
		return r.socket.Read()
	}
	envelope := r.socket.ExpectEnvelope(r.path)
	return brokertest.Message{Data: envelope.Body, Binary: envelope.Binary}
}

// receiversOf returns each way to receive from a path on a socket.
func receiversOf(b *brokertest.Broker, path string) []func() bodyReader {
	return []func() bodyReader{
		func() bodyReader { return bodyReader{socket: b.Dial(path)} },
		func() bodyReader { return bodyReader{multiOn(b, path), path} },
		func() bodyReader {
			socket := b.Dial(path + "?meta=1")
			socket.ExpectEnvelope("/multi/hello")
			socket.ExpectEnvelope("/multi/ok" + path)
			return bodyReader{socket, path}
		},
	}
}

func TestPatternsHaveSeparateNameSpaces(t *testing.T) {
	brokertest.Run(t, hermod.Options{}, func(_ *testing.T, b *brokertest.Broker) {
		receivers := map[string]*brokertest.Socket{"/pub/a": b.Dial("/sub/a"), "/bus/a": b.Dial("/bus/a"), "/push/a": b.Dial("/pull/a")}
		b.Post("/bus/a/child", "only pub/sub has parents")
		b.Post("/push/a/child", "only pub/sub has parents")
		for _, round := range []string{"first ", "second "} {
			for path := range receivers {
				b.Post(path, round+path)
			}
		}
		for path, receiver := range receivers {
			receiver.Expect("first "+path, "second "+path)
		}
	})
}

func TestBusEchoTakesMercurysForms(t *testing.T) {
	brokertest.Run(t, hermod.Options{}, func(_ *testing.T, b *brokertest.Broker) {
		for query, echoes := range map[string]bool{
			"": false, "?echo": false, "?echo=": false, "?echo=0": false, "?ECHO=1": false, "?echo=1&echo=0": false,
			"?echo=1": true, "?echo=true": true, "?echo=false": true, "?echo=no": true, "?echo=00": true, "?echo=0&echo=1": true,
		} {
			sender, peer := b.Dial("/bus/a"+query), b.Dial("/bus/a")
			sender.Send("from " + query)
			peer.Expect("from " + query)
			b.Post("/bus/a", "marker")
			if echoes {
				sender.Expect("from " + query)
			}
			sender.Expect("marker")
			peer.Expect("marker")
			sender.Close()
			peer.Close()
		}
	})
}

func TestOneWaySocketsStayOneWay(t *testing.T) {
	brokertest.Run(t, hermod.Options{}, func(t *testing.T, b *brokertest.Broker) {
		for send, receive := range map[string]string{"/pub/a": "/sub/a", "/push/a": "/pull/a"} {
			receiver, sender := b.Dial(receive), b.Dial(send)
			receiver.Send("dropped")
			sender.Send("kept")
			receiver.Expect("kept")
			b.Post(send, "marker")
			receiver.Expect("marker")
			expectNothingArrived(t, sender)
		}
	})
}

func TestAnythingElseIsNotFound(t *testing.T) {
	brokertest.Run(t, hermod.Options{}, func(t *testing.T, b *brokertest.Broker) {
		for _, request := range []string{
			"GET /pub/a", "GET /sub/a", "GET /bus/a", "GET /push/a", "GET /pull/a", "GET /multi", "PUT /multi",
			"PUT /pub/a", "DELETE /pub/a", "OPTIONS /pub/a", "POST /sub/a", "POST /pull/a", "POST /nowhere", "POST /healthz",
			"POST /pub", "POST /pub/", "POST /PUB/a", "POST //pub/a", "POST /x/../pub/a", "POST /multi/stop/sub/a",
		} {
			method, target, _ := strings.Cut(request, " ")
			expectRefusal(t, request, b.Do(method, target, ""), http.StatusNotFound, "not_found", "")
		}
		if got := b.Do(http.MethodHead, "/sub/a", "", "Accept", "text/event-stream"); got.Status != http.StatusNotFound {
			t.Errorf("HEAD: got %d, want 404", got.Status)
		}
		for _, target := range []string{"/sub", "/sub/", "/SUB/a", "/multi/", "/multi/sub/a"} {
			_, refusal := b.TryDial(target)
			expectRefusal(t, target, refusal, http.StatusNotFound, "not_found", "")
		}
	})
}

// expectRefusal checks for the status, and a body of the code and a sentence with cause in it.
func expectRefusal(t *testing.T, request string, got brokertest.Response, status int, code, cause string) {
	t.Helper()
	sentence, hasCode := strings.CutPrefix(got.Body, code+": ")
	if got.Status != status || !hasCode || !strings.Contains(sentence, " ") || !strings.Contains(sentence, cause) {
		t.Errorf("%.80s: got %d %q, want %d, %s and a sentence with %q", request, got.Status, got.Body, status, code, cause)
	}
}

func TestHealthRoutes(t *testing.T) {
	brokertest.Run(t, hermod.Options{AllowOrigin: []string{}}, func(t *testing.T, b *brokertest.Broker) {
		expectOK := func(path string) {
			got, head := b.Do(http.MethodGet, path, ""), b.Do(http.MethodHead, path, "")
			if got.Status != http.StatusOK || got.Body != "ok\n" || head.Status != http.StatusOK {
				t.Errorf("%s: got %d %q, and %d for HEAD", path, got.Status, got.Body, head.Status)
			}
		}
		expectOK("/healthz")
		expectOK("/readyz")
		if err := b.Shutdown(t.Context()); err != nil {
			t.Fatal(err)
		}
		expectOK("/healthz")
		expectRefusal(t, "/readyz", b.Do(http.MethodGet, "/readyz", ""), http.StatusServiceUnavailable, "unavailable", "shutting down")
	})
}

func TestABusSocketWithJoinOffOnlySends(t *testing.T) {
	brokertest.Run(t, hermod.Options{}, func(t *testing.T, b *brokertest.Broker) {
		peer, sender := b.Dial("/bus/a"), b.Dial("/bus/a?join=0&echo=1&key=not-for-each-send")
		sender.Send("one")
		sender.Send("two")
		peer.Expect("one", "two")
		b.Post("/bus/a", "not for the sender")
		expectNothingArrived(t, sender)
	})
}

// expectNothingArrived is for a socket that can be sent no marker: a pong stands in.
func expectNothingArrived(t *testing.T, socket *brokertest.Socket) {
	t.Helper()
	if err := socket.Conn.Ping(socket.Conn.CloseRead(t.Context())); err != nil {
		t.Errorf("a message came before the pong: %v", err)
	}
}
