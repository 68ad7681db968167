package express_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/hermod-broker/hermod/internal/cli/express"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/pipes"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func serverOf(handler http.HandlerFunc) *http.Server {
	return &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0),
		BaseContext: func(net.Listener) context.Context { return context.Background() },
	}
}

func isPost(r *http.Request) bool { return r.Method == http.MethodPost }

// inLane tells by the context, which only the server can end.
func inLane(r *http.Request) bool { return r.Context().Done() == nil }

func describe(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	w.Header().Set("Content-Type", "text/plain")
	w.Header().Set("In-Lane", fmt.Sprint(inLane(r)))
	w.WriteHeader(http.StatusAccepted)
	fmt.Fprintf(w, "%s %q %q %q %q %t %t %v", r.Method, r.URL, r.Host, r.Header, body, err == nil, r.TLS != nil, r.Context().Value(http.LocalAddrContextKey))
}

// converse writes the pieces, each once the server has dealt with the last, and returns all answers.
func converse(conn net.Conn, pieces []string) (answers, lanes []string) {
	var reading sync.WaitGroup
	reading.Go(func() {
		defer conn.Close()
		for in := bufio.NewReader(conn); ; {
			response, err := http.ReadResponse(in, nil)
			if err != nil {
				return
			}
			body, _ := io.ReadAll(response.Body)
			answers = append(answers, fmt.Sprintf("%s %s dated:%t %s", response.Status, response.Header["Content-Type"], response.Header["Date"] != nil, body))
			lanes = append(lanes, response.Header.Get("In-Lane"))
		}
	})
	for _, piece := range pieces {
		if piece == "pause" {
			time.Sleep(time.Second)
		} else if piece != "" {
			_, _ = io.WriteString(conn, piece) // the server may have closed
		}
		synctest.Wait()
	}
	time.Sleep(2 * time.Minute)
	conn.Close()
	reading.Wait()
	return answers, lanes
}

// compare fails unless the lane answers as a bare server does. It returns which requests stayed in the lane.
func compare(t *testing.T, config *tls.Config, pieces ...string) (stayed string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		talkTo := func(serve func(net.Listener) error) (answers, lanes []string) {
			near, far := net.Pipe()
			if config != nil {
				near, far = tls.Client(near, &tls.Config{InsecureSkipVerify: true}), tls.Server(far, config)
			}
			go func() { _ = serve(pipes.Listen(far)) }()
			return converse(near, pieces)
		}
		bare, lane := serverOf(describe), express.New(serverOf(describe), isPost)
		defer bare.Close()
		defer lane.Shutdown(t.Context())
		want, _ := talkTo(bare.Serve)
		got, lanes := talkTo(lane.Serve)
		// To a request that breaks off within four bytes, the server says nothing if it has served the one before.
		if n := len(want); len(got) == n+1 && n > 0 && strings.HasPrefix(got[n], "400") {
			got, lanes = got[:n], lanes[:n]
		}
		if stayed = strings.Join(lanes, " "); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("for %.300q\nthe lane answers   %.300q\nthe server answers %.300q", pieces, got, want)
		}
	})
	return stayed
}

const (
	head = "POST /a?b HTTP/1.1\r\nHost: localhost:80\r\nContent-Length: 4\r\n"
	post = head + "\r\nbody"
	get  = "GET /a HTTP/1.1\r\nHost: localhost\r\n\r\n"
)

var conversations = []struct {
	pieces []string
	stayed string
}{
	{[]string{post, post}, "true true"},
	{[]string{head + "\r\n", "body", post}, "true true"},
	{[]string{head + "\r\nbo", "pause", "dy"}, "false"},
	{[]string{head, "\r\nbody"}, "false"},
	{[]string{post, get, post}, "true false false"},
	{[]string{post, "P"}, "true"},
	{[]string{post + post}, "false false"},
	{[]string{head + "\r\n", "body" + post}, "false false"},
	{[]string{post, "\r\n" + post}, "true true"},
	{[]string{post, "\r\n", post}, "true true"},
	{[]string{head + "Connection: close\r\n\r\nbody", post}, "false"},
	{[]string{head + "Expect: 100-continue\r\n\r\n", "body"}, " false"},
	{[]string{head + "Transfer-Encoding: chunked\r\n\r\n", "1\r\nx\r\n0\r\n\r\n"}, "false"},
	{[]string{"POST /a HTTP/1.1\r\nHost: a\r\nContent-Length: 20000\r\n\r\n" + strings.Repeat("x", 20000)}, "false"},
	{[]string{"POST /a HTTP/1.0\r\nHost: a\r\nConnection: keep-alive\r\n\r\n"}, "false"},
	{[]string{"POST http://a/b HTTP/1.1\r\nHost: c\r\n\r\n"}, "false"},
	{[]string{"CONNECT  HTTP/1.1\r\nHost: a\r\n\r\n"}, "false"},
	{[]string{head + "Content-Length: 5\r\n\r\nbody"}, ""},
	{[]string{head + "Transfer-Encoding : chunked\r\n\r\nbody"}, ""},
	{[]string{head + "A: \x00\r\n\r\nbody"}, ""},
	{[]string{head + "Host: twice\r\n\r\nbody"}, ""},
	{[]string{"POST /a HTTP/1.1\r\n\r\n"}, ""},
	{[]string{"POST /a HTTP/1.1\r\nHost: a b\r\n\r\n"}, ""},
}

func TestTheLaneAnswersAsTheServerDoes(t *testing.T) {
	withCertificate := httptest.NewTLSServer(nil)
	withCertificate.Close()
	for _, config := range []*tls.Config{nil, {Certificates: withCertificate.TLS.Certificates, SessionTicketsDisabled: true}} {
		for _, c := range conversations {
			if stayed := compare(t, config, c.pieces...); stayed != c.stayed {
				t.Errorf("%.100q: served in the lane: %q, want %q", c.pieces, stayed, c.stayed)
			}
		}
	}
}

// FuzzRequests has bars between the pieces.
func FuzzRequests(f *testing.F) {
	for _, c := range conversations {
		f.Add(strings.Join(c.pieces, "|"))
	}
	f.Fuzz(func(t *testing.T, text string) {
		pieces := strings.Split(strings.ReplaceAll(text, "pause", ""), "|")
		for i := range pieces { // both forgive one empty line between requests, but differ over other stray line ends
			pieces[i] = strings.TrimLeft(pieces[i], "\r\n")
		}
		compare(t, nil, pieces...)
	})
}

func TestAShutdownWaitsForAnAnswerUntilItsTimeIsUp(t *testing.T) {
	const grace = 5 * time.Second
	for takes, want := range map[time.Duration]int{time.Second: 1, time.Minute: 0} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			lane := express.New(serverOf(func(w http.ResponseWriter, r *http.Request) {
				time.Sleep(takes)
				describe(w, r)
			}), isPost)
			go func() { _ = lane.Serve(pipes.Listen(far)) }()
			time.AfterFunc(time.Millisecond, func() {
				ctx, cancel := context.WithTimeout(t.Context(), grace)
				defer cancel()
				began := time.Now()
				if lane.Shutdown(ctx); time.Since(began) != min(takes-time.Millisecond, grace) {
					t.Errorf("an answer that takes %v held up the shutdown for %v", takes, time.Since(began))
				}
			})
			if answers, _ := converse(near, []string{post, post}); len(answers) != want {
				t.Errorf("got %q, want %d answers", answers, want)
			}
		})
	}
}

func TestAPanicClosesTheConnectionUnlessItWasHijacked(t *testing.T) {
	for _, hijacks := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var logged strings.Builder
			server := serverOf(func(w http.ResponseWriter, _ *http.Request) {
				if hijacks {
					_, _, _ = http.NewResponseController(w).Hijack()
				}
				panic("on purpose")
			})
			server.ErrorLog.SetOutput(&logged)
			near, far := net.Pipe()
			lane := express.New(server, isPost)
			go func() { _ = lane.Serve(pipes.Listen(far)) }()
			_, _ = io.WriteString(near, post)
			synctest.Wait()
			lane.Shutdown(t.Context())
			if open := far.SetDeadline(time.Time{}) == nil; open != hijacks || !strings.Contains(logged.String(), "on purpose") {
				t.Errorf("hijacked: %t, still open: %t, logged: %q", hijacks, open, &logged)
			}
		})
	}
}
