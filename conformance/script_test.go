package conformance_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"

	"github.com/coder/websocket"
)

// script stands in for the broker where a scenario needs frames in an exact order, or the client's very requests.
type script struct {
	w       *world
	sockets chan *websocket.Conn
	socket  *websocket.Conn
}

func (w *world) connectToScript() (user, *script) {
	s := &script{w: w, sockets: make(chan *websocket.Conn, 16)}
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if socket, err := websocket.Accept(rw, r, nil); err == nil {
			_ = socket.Write(w.t.Context(), websocket.MessageText, []byte("/multi/hello?tick=3600000&max_body=1000\r\n"))
			s.sockets <- socket
			<-w.t.Context().Done()
			_ = socket.CloseNow()
		}
	}))
	w.t.Cleanup(server.Close)
	c := w.connect(options{URLs: []string{server.URL}})
	s.accept()
	return c, s
}

func (s *script) accept() {
	s.w.t.Helper()
	s.w.until("the client connects", func() bool { return len(s.sockets) > 0 })
	s.socket = <-s.sockets
}

// reconnect closes the socket behind what was said, and waits for the next.
func (s *script) reconnect() {
	s.w.t.Helper()
	_ = s.socket.Close(websocket.StatusGoingAway, "") // a client need not answer that
	s.accept()
}

// say writes frames, each with a space in place of the end of its first line.
func (s *script) say(frames ...string) {
	s.w.t.Helper()
	for _, frame := range frames {
		line, body, _ := strings.Cut(frame, " ")
		must(s.w.t, s.socket.Write(s.w.t.Context(), websocket.MessageText, []byte(line+"\r\n"+body)))
	}
}

// hear waits for subscriptions to these paths, in any order, and returns their refs. Each is like "/sub/a", or "/sub/a after 7".
func (s *script) hear(wanted ...string) (refs []string) {
	s.w.t.Helper()
	ctx, cancel := context.WithTimeout(s.w.t.Context(), patience)
	defer cancel()
	heard := make(map[string]string)
	for range wanted {
		_, message, err := s.socket.Read(ctx)
		must(s.w.t, err)
		line, _, _ := strings.Cut(string(message), "\r\n")
		u, err := url.Parse(line)
		must(s.w.t, err)
		if after := u.Query().Get("after"); after != "" {
			u.Path += " after " + after
		}
		heard[u.Path] = u.Query().Get("ref")
	}
	for _, request := range wanted {
		if heard[request] == "" {
			s.w.t.Fatalf("the client asked for %q; want %q", heard, wanted)
		}
		refs = append(refs, heard[request])
	}
	return refs
}

// grant waits for a new subscription, and accepts it at a position.
func (s *script) grant(path, position string) {
	s.w.t.Helper()
	s.say("/multi/ok" + path + "?ref=" + s.hear(path)[0] + "&id=" + position)
}
