package cli

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/pipes"
)

const testKeepAlive = 3 * time.Second

// pipeTo returns a connection to a server for handler, and the server's log.
func pipeTo(t *testing.T, handler http.HandlerFunc, config *tls.Config) (net.Conn, *bytes.Buffer) {
	near, far := net.Pipe()
	if config != nil {
		far = tls.Server(far, config)
	}
	log := new(bytes.Buffer)
	s := newServer(handler, testKeepAlive, slog.New(slog.NewTextHandler(log, nil)))
	go func() { _ = s.Serve(pipes.Listen(far)) }()
	t.Cleanup(func() {
		near.Close()
		stopServing(t.Context(), s)
	})
	return near, log
}

func teapot(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }

func TestSlowClientsAreDropped(t *testing.T) {
	for name, c := range map[string]struct {
		tls          *tls.Config
		first, drips string
		late, want   time.Duration
	}{
		"silent":             {want: headerTimeout},
		"trickled headers":   {first: "GET / HTTP/1.1\r\n", drips: "A: b\r\n", want: headerTimeout},
		"late headers":       {late: headerTimeout - time.Second, first: "GET / HTTP/1.1\r\n", drips: "A: b\r\n", want: headerTimeout},
		"idle after a send":  {first: "POST /pub/a HTTP/1.1\r\nHost: localhost\r\n\r\n", want: testKeepAlive},
		"trickled handshake": {tls: &tls.Config{}, first: "\x16\x03\x01\x10\x00", drips: "\x01", want: headerTimeout},
		"idle":               {first: "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", want: testKeepAlive},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				conn, log := pipeTo(t, teapot, c.tls)
				start := time.Now()
				var sender sync.WaitGroup
				sender.Go(func() {
					time.Sleep(c.late)
					for text := c.first; text != "" && time.Since(start) < time.Minute; text = c.drips {
						_, _ = io.WriteString(conn, text) // fails once the client is dropped
						time.Sleep(700 * time.Millisecond)
					}
				})
				_, _ = io.Copy(io.Discard, conn)
				if got := time.Since(start); got != c.want {
					t.Errorf("dropped after %v, want %v", got, c.want)
				}
				sender.Wait()
				if log.Len() > 0 {
					t.Errorf("logged %s", log)
				}
			})
		})
	}
}

func exchange(t *testing.T, conn net.Conn, requestLine string) (*http.Response, error) {
	t.Helper()
	go fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\n\r\n", requestLine)
	return http.ReadResponse(bufio.NewReader(conn), nil)
}

func TestWhatReachesTheHandler(t *testing.T) {
	for line, want := range map[string]int{
		"OPTIONS *":                           http.StatusTeapot,
		"GET //pub/../a":                      http.StatusTeapot,
		"GET /" + strings.Repeat("a", 9<<10):  http.StatusTeapot,
		"GET /" + strings.Repeat("a", 40<<10): http.StatusRequestHeaderFieldsTooLarge,
	} {
		conn, _ := pipeTo(t, teapot, nil)
		response, err := exchange(t, conn, line)
		must(t, err)
		if response.StatusCode != want {
			t.Errorf("%.20s (%d bytes): status %d, want %d", line, len(line), response.StatusCode, want)
		}
	}
}

func TestStreamsHaveNoTimeLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, _ := pipeTo(t, func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-time.After(24 * time.Hour):
				teapot(w, r)
			case <-r.Context().Done():
			}
		}, nil)
		if response, err := exchange(t, conn, "GET /"); err != nil || response.StatusCode != http.StatusTeapot {
			t.Errorf("after a day: %v, %v", response, err)
		}
	})
}

func TestPanicsAreLoggedAsErrors(t *testing.T) {
	for _, line := range []string{"GET /", "POST /pub/a"} {
		synctest.Test(t, func(t *testing.T) {
			conn, log := pipeTo(t, func(http.ResponseWriter, *http.Request) { panic("out of tea") }, nil)
			if _, err := exchange(t, conn, line); err == nil {
				t.Error("the request was answered")
			}
			wantContains(t, log.String(), "level=ERROR", "out of tea")
		})
	}
}
