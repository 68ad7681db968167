package e2e_test

import (
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/internal/dev/brokertest"
)

func TestTheOriginCheckGuardsEveryDoor(t *testing.T) {
	brokertest.Run(t, hermod.Options{AllowOrigin: []string{"https://app.test"}}, func(t *testing.T, b *brokertest.Broker) {
		subscriber := b.Dial("/sub/a", "Origin", "https://app.test")
		for _, headers := range [][]string{
			nil, {"Origin", ""}, {"Origin", "null"}, {"Origin", "http://app.test"}, {"Origin", "https://app.test:8443"},
			{"Origin", "https://app.test.other.test"}, {"Origin", "https://notapp.test"},
		} {
			var refusals []brokertest.Response
			for _, path := range []string{"/pub/a", "/sub/a", "/bus/a", "/push/a", "/pull/a", "/multi"} {
				_, refusal := b.TryDial(path, headers...)
				refusals = append(refusals, refusal)
			}
			for _, pattern := range eachPattern {
				refusals = append(refusals, b.Do(http.MethodPost, pattern.send, "refused", headers...))
			}
			refusals = append(refusals,
				b.Do(http.MethodPost, "/multi", `[{"to":"/pub/a","body":"refused"}]`, headers...),
				b.Do(http.MethodOptions, "/multi", "", append(headers, "Access-Control-Request-Method", "POST")...),
				b.Do(http.MethodGet, "/sub/a", "", append(headers, "Accept", "text/event-stream")...),
				b.Do(http.MethodOptions, "/pub/a", "", append(headers, "Access-Control-Request-Method", "POST")...))
			for i, got := range refusals {
				if got.Status != http.StatusUnauthorized || got.Body != "Origin check failed" || got.Header.Get(allowOriginHeader) != "" {
					t.Errorf("request %d with %q: got %+v", i, headers, got)
				}
			}
			expectRefusal(t, "404 comes first", b.Do(http.MethodPost, "/sub/a", "", headers...), http.StatusNotFound, "not_found", "")
		}
		b.Dial("/multi", "Origin", "HTTPS://APP.TEST").Send("/pub/a\r\nmarker")
		subscriber.Expect("marker")
	})
}

func TestOriginListsAsMercuryReadsThem(t *testing.T) {
	t.Parallel()
	const www = "http://www.example.com:3000"
	for _, c := range []struct{ patterns, admitted, refused []string }{
		{nil, []string{"", "null", www}, nil},
		{[]string{}, nil, []string{"", www}},
		{[]string{"*"}, []string{"null", www}, []string{""}},
		{[]string{"example.com"}, []string{www, "http://EXAMPLE.COM"}, []string{"http://example.com.evil.test", "http://notexample.com"}},
		{[]string{"*.example.com"}, []string{www}, []string{"http://example.com", "http://www.example.com.evil.test"}},
		{[]string{"*://www.example.com"}, []string{www}, []string{"http://example.com", "http://www.example.com.evil.test"}},
		{[]string{"a.test", "http://www.example.com:*"}, []string{www, "https://a.test"}, []string{"http://www.example.com"}},
	} {
		b := brokertest.Start(t, hermod.Options{Open: true, AllowOrigin: c.patterns})
		for status, origins := range map[int][]string{http.StatusOK: c.admitted, http.StatusUnauthorized: c.refused} {
			for _, origin := range origins {
				if got := b.Do(http.MethodPost, "/pub/a", "", "Origin", origin); got.Status != status {
					t.Errorf("%q with %q allowed: got %d, want %d", origin, c.patterns, got.Status, status)
				}
			}
		}
	}
}

const allowOriginHeader = "Access-Control-Allow-Origin"

func expectHeaders(t *testing.T, what string, header http.Header, pairs ...string) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := header.Get(pairs[i]); got != pairs[i+1] {
			t.Errorf("%s: %s is %q, want %q", what, pairs[i], got, pairs[i+1])
		}
	}
}

func TestCORSForAnAllowedOrigin(t *testing.T) {
	t.Parallel()
	const page = "https://app.test"
	b := brokertest.Start(t, hermod.Options{AllowOrigin: []string{"app.test"}})
	for what, header := range map[string]http.Header{
		"a POST":    b.Do(http.MethodPost, "/pub/a", "", "Origin", page).Header,
		"a refusal": b.Do(http.MethodPost, "/pub/%00", "", "Origin", page).Header,
		"a stream":  b.Stream("/sub/a", "Origin", page).Response.Header,
	} {
		expectHeaders(t, what, header, allowOriginHeader, page, "Vary", "Origin", "Access-Control-Expose-Headers", "Hermod-Id, Hermod-Key")
	}
	for request, needed := range map[string]string{
		"POST /pub/a": "Content-Type", "POST /bus/a": "Authorization", "POST /push/a": "Idempotency-Key",
		"GET /sub/a": "Last-Event-ID", "GET /bus/a": "Cache-Control", "POST /multi": "Content-Type",
	} {
		method, path, _ := strings.Cut(request, " ")
		got := b.Do(http.MethodOptions, path, "", "Origin", page, "Access-Control-Request-Method", method)
		expectHeaders(t, request, got.Header, allowOriginHeader, page, "Access-Control-Allow-Methods", method)
		if got.Status != http.StatusNoContent || !strings.Contains(got.Header.Get("Access-Control-Allow-Headers"), needed) {
			t.Errorf("the preflight of %s: got %+v, want 204 and leave to send %s", request, got, needed)
		}
	}
	got := b.Do(http.MethodOptions, "/sub/a", "", "Origin", page, "Access-Control-Request-Method", "POST")
	expectRefusal(t, "the preflight of POST /sub/a", got, http.StatusNotFound, "not_found", "")
}

func TestAPreflightAllowsTheHeadersThatItAsksFor(t *testing.T) {
	t.Parallel()
	const page, asked = "https://app.test", "baggage,traceparent"
	b := brokertest.Start(t, hermod.Options{AllowOrigin: []string{"app.test"}})
	for path, method := range map[string]string{"/pub/a": "POST", "/sub/a": "GET", "/matssocket": "GET"} {
		got := b.Do(http.MethodOptions, path, "", "Origin", page, "Access-Control-Request-Method", method, "Access-Control-Request-Headers", asked).Header
		if !strings.HasSuffix(got.Get("Access-Control-Allow-Headers"), ", "+asked) {
			t.Errorf("%s %s: got %v", method, path, got)
		}
	}
}

func TestCORSWithNoListOpensOnlyStreams(t *testing.T) {
	t.Parallel()
	const page = "https://app.test"
	b := brokertest.Start(t, hermod.Options{Open: true})
	expectHeaders(t, "a stream", b.Stream("/sub/a", "Origin", page).Response.Header, allowOriginHeader, "*")
	expectHeaders(t, "a POST", b.Do(http.MethodPost, "/pub/a", "", "Origin", page).Header, allowOriginHeader, "")
	for method, want := range map[string]string{"GET": "*", "POST": ""} {
		got := b.Do(http.MethodOptions, "/bus/a", "", "Origin", page, "Access-Control-Request-Method", method)
		expectHeaders(t, "the preflight of a "+method, got.Header, allowOriginHeader, want)
	}
}

type originLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *originLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func TestARefusedOriginIsLoggedWithTheSetting(t *testing.T) {
	t.Parallel()
	var log originLog
	b := brokertest.Start(t, hermod.Options{AllowOrigin: []string{"app.test"}, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	b.Do(http.MethodPost, "/pub/secret?token=secret", "", "Origin", "https://other.test")
	log.mu.Lock()
	defer log.mu.Unlock()
	got := log.text.String()
	if !strings.Contains(got, "--allow-origin") || !strings.Contains(got, "https://other.test") || strings.Contains(got, "secret") {
		t.Errorf("got the log %q, want the setting and the origin, and nothing of the URL", got)
	}
}
