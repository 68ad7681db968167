package conformance_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hermod-broker/hermod/auth"
	"github.com/hermod-broker/hermod/auth/jwt"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/binary"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/freeport"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/proxy"
)

const (
	// patience is reached only by a scenario that fails.
	patience = time.Minute

	secret   = "a secret of the conformance tests, long enough"
	adminKey = "the admin key of the conformance tests"

	// Flags for [forEachClient]. Without one of the last two, the broker keeps everything in memory.
	withTokens = "--jwt-secret=" + secret
	onDisk     = "--data=data"
	jobsOnDisk = "--home=."
)

var everything = []string{"/pub", "/sub", "/bus", "/push", "/pull", "/set", "/get", "/join", "/who", "/call"}

// world is the broker and the network of one scenario.
type world struct {
	t       *testing.T
	driver  *driver
	url     string // of the broker itself
	proxy   *proxy.Proxy
	command binary.Command
	broker  *binary.Process

	mu     sync.Mutex
	said   []byte // by the broker to the proxy
	passed int    // how much of that brokerSays has
}

func newWorld(t *testing.T, d *driver, flags []string) *world {
	address := freeport.Reserve(t)
	w := &world{t: t, driver: d, url: "http://" + address}
	w.command = binary.Command{
		Args: append([]string{"broker", "--listen", w.url, "--admin-key", adminKey, "--linger", patience.String()}, flags...),
		Dir:  t.TempDir(),
	}
	if !slices.Contains(flags, onDisk) && !slices.Contains(flags, jobsOnDisk) {
		w.command.Args = append(w.command.Args, "--memory")
	}
	w.broker = w.command.Start(t)
	w.proxy = proxy.Start(t, address)
	w.proxy.Redirect(func() net.Conn {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			conn, _ = net.Pipe()
			_ = conn.Close()
		}
		return tap{conn, w}
	})
	t.Cleanup(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if t.Failed() {
			t.Logf("the broker's last words: %q", w.said[max(len(w.said)-1500, 0):])
		}
	})
	return w
}

// tap records what the broker says, whether or not it reaches the client.
type tap struct {
	net.Conn
	w *world
}

func (t tap) Read(p []byte) (int, error) {
	n, err := t.Conn.Read(p)
	t.w.mu.Lock()
	defer t.w.mu.Unlock()
	t.w.said = append(t.w.said, p[:n]...)
	return n, err
}

func (w *world) until(what string, holds func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); {
		select {
		case <-w.driver.ended:
			w.t.Fatalf("the driver has ended: %v", w.driver.err)
		case now := <-time.After(3 * time.Millisecond):
			if now.After(deadline) {
				w.t.Fatalf("waited in vain until %s", what)
			}
		}
	}
}

// brokerSays waits until the broker has written each text in turn to the proxy, after that of the last call.
func (w *world) brokerSays(texts ...string) {
	w.t.Helper()
	for _, text := range texts {
		w.until("the broker says "+text, func() bool {
			w.mu.Lock()
			defer w.mu.Unlock()
			i := bytes.Index(w.said[w.passed:], []byte(text))
			if i >= 0 {
				w.passed += i + len(text)
			}
			return i >= 0
		})
	}
}

// away keeps the clients of the proxy disconnected while meanwhile runs.
func (w *world) away(meanwhile func()) {
	w.proxy.Refuse(true)
	w.proxy.Cut()
	meanwhile()
	w.proxy.Refuse(false)
}

// unheard loses what the broker says while meanwhile runs, and then cuts.
func (w *world) unheard(meanwhile func()) {
	w.proxy.BlackHole(proxy.ToClient)
	meanwhile()
	w.proxy.Cut()
}

// restart shuts the broker down, and starts it again.
func (w *world) restart() {
	w.broker.Signal(syscall.SIGTERM)
	w.broker.Wait()
	w.broker = w.command.Start(w.t)
}

// crash kills the broker, and starts it again.
func (w *world) crash() {
	w.broker.Kill()
	w.broker = w.command.Start(w.t)
}

func (w *world) token(user string, paths ...string) string {
	return w.tokenFor(time.Hour, user, paths...)
}

func (w *world) tokenFor(lifetime time.Duration, user string, paths ...string) string {
	token, err := jwt.Sign(jwt.Options{Secret: []byte(secret)}, auth.Grant{User: user, Allow: paths, Expires: time.Now().Add(lifetime)})
	if err != nil {
		w.t.Error(err)
	}
	return token
}

// request goes straight to the broker, with every right.
func (w *world) request(method, path, body string) []byte {
	w.t.Helper()
	req, err := http.NewRequestWithContext(w.t.Context(), method, w.url+path, strings.NewReader(body))
	must(w.t, err)
	req.Close = true
	if strings.HasPrefix(path, "/admin/") {
		req.Header.Set("Authorization", "Bearer "+adminKey)
	} else if slices.Contains(w.command.Args, withTokens) {
		req.Header.Set("Authorization", "Bearer "+w.token("back end", everything...))
	}
	response, err := http.DefaultClient.Do(req)
	must(w.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode >= http.StatusMultipleChoices {
		w.t.Fatalf("%s %s: %s %s, %v", method, path, response.Status, answer, err)
	}
	return answer
}

// post sends each body, and returns them.
func (w *world) post(path string, bodies ...string) []string {
	w.t.Helper()
	for _, body := range bodies {
		w.request(http.MethodPost, path, body)
	}
	return bodies
}

// jobsAre waits until a queue holds these jobs, each like "BODY STATE" or "BODY STATE REASON".
func (w *world) jobsAre(queue string, want ...string) {
	w.t.Helper()
	w.until(fmt.Sprintf("%s holds %q", queue, want), func() bool {
		var page struct {
			Jobs []struct{ Body, State, Reason string }
		}
		must(w.t, json.Unmarshal(w.request(http.MethodGet, "/admin/jobs/"+queue, ""), &page))
		var got []string
		for _, j := range page.Jobs {
			got = append(got, strings.TrimSpace(j.Body+" "+j.State+" "+j.Reason))
		}
		return slices.Equal(got, want)
	})
}

// numbers returns n bodies, from "1" on.
func numbers(n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, fmt.Sprint(i+1))
	}
	return bodies
}
