package cli

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/binary"
)

func TestMain(m *testing.M) { binary.Main(m) }

// peer is a client of one listener.
type peer struct {
	t      *testing.T
	ctx    context.Context
	url    string
	client *http.Client
	origin string
	host   string // in place of the URL's, for plain requests
}

// newPeer connects through transport, or directly if that is nil.
func newPeer(t *testing.T, url string, transport *http.Transport) *peer {
	if transport == nil {
		transport = new(http.Transport)
	}
	t.Cleanup(transport.CloseIdleConnections)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	return &peer{t: t, ctx: ctx, url: url, client: &http.Client{Transport: transport}}
}

// onceReady is for a broker with a disk, which listens before it has loaded if that takes long.
func (p *peer) onceReady() *peer {
	for p.status(http.MethodGet, "/readyz", "") != http.StatusOK {
		time.Sleep(10 * time.Millisecond)
	}
	return p
}

func (p *peer) header() http.Header {
	if p.origin == "" {
		return http.Header{}
	}
	return http.Header{"Origin": {p.origin}}
}

// tryDial also returns the handshake's status, or 0 if no answer came.
func (p *peer) tryDial(path string) (*websocket.Conn, int, error) {
	conn, response, err := websocket.Dial(p.ctx, p.url+path, &websocket.DialOptions{HTTPClient: p.client, HTTPHeader: p.header()})
	if response == nil {
		return nil, 0, err
	}
	if err == nil {
		conn.SetReadLimit(-1)
		p.t.Cleanup(func() { _ = conn.CloseNow() })
	}
	return conn, response.StatusCode, err
}

func (p *peer) dial(path string) *websocket.Conn {
	p.t.Helper()
	conn, _, err := p.tryDial(path)
	must(p.t, err)
	return conn
}

func (p *peer) request(method, path, body string, header http.Header) *http.Response {
	p.t.Helper()
	request, err := http.NewRequestWithContext(p.ctx, method, p.url+path, strings.NewReader(body))
	must(p.t, err)
	request.Header, request.Host = header, p.host
	response, err := p.client.Do(request)
	must(p.t, err)
	p.t.Cleanup(func() { response.Body.Close() })
	return response
}

func (p *peer) status(method, path, body string) int {
	p.t.Helper()
	response := p.request(method, path, body, p.header())
	_, _ = io.Copy(io.Discard, response.Body) // only so that the connection is reused
	return response.StatusCode
}

func (p *peer) wantStatus(method, path, body string, want int) {
	p.t.Helper()
	if got := p.status(method, path, body); got != want {
		p.t.Fatalf("%s %.40s with %d bytes from origin %q: status %d, want %d", method, path, len(body), p.origin, got, want)
	}
}

func (p *peer) events(path string) *http.Response {
	p.t.Helper()
	response := p.request(http.MethodGet, path, "", http.Header{"Accept": {"text/event-stream"}})
	if response.StatusCode != http.StatusOK {
		p.t.Fatalf("event stream %s: %s", path, response.Status)
	}
	return response
}

func (p *peer) wantMessage(conn *websocket.Conn, want string) {
	p.t.Helper()
	if _, got, err := conn.Read(p.ctx); err != nil || string(got) != want {
		p.t.Fatalf("received %.40q, %v; want %.40q", got, err, want)
	}
}

// wantDelivery has sender publish a message, which p must receive.
func (p *peer) wantDelivery(sender *peer) {
	p.t.Helper()
	conn := p.dial("/sub/news")
	sender.wantStatus(http.MethodPost, "/pub/news", "Good news", http.StatusOK)
	p.wantMessage(conn, "Good news")
	_ = conn.CloseNow()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// writeFiles makes a directory from pairs of a name and a content.
func writeFiles(t *testing.T, pairs ...string) string {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(pairs); i += 2 {
		must(t, os.WriteFile(filepath.Join(dir, pairs[i]), []byte(pairs[i+1]), 0o600))
	}
	return dir
}

func brokerOn(urls ...string) binary.Command {
	args := []string{"broker"}
	for _, url := range urls {
		args = append(args, "-l", url)
	}
	return binary.Command{Args: args}
}

// wantFailure runs a command that must end with status, saying each of parts.
func wantFailure(t *testing.T, command binary.Command, status int, parts ...string) {
	t.Helper()
	got, stdout, stderr := command.Run(t)
	if got != status || stdout != "" {
		t.Errorf("%v %v: status %d and output %q; want %d and none", command.Env, command.Args, got, stdout, status)
	}
	wantContains(t, stderr, parts...)
}
