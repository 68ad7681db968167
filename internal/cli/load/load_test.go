package load

import (
	"context"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/hermod-broker/hermod"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newBroker(t *testing.T, options hermod.Options) http.Handler {
	broker, err := hermod.New(options)
	must(t, err)
	t.Cleanup(func() { must(t, broker.Shutdown(context.Background())) })
	return broker
}

// serve returns the options for a short run against handler.
func serve(t *testing.T, handler http.Handler, secure bool) Options {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(server.Close)
	o := Options{Prefix: "t", Protocol: Bare{}, Duration: 30 * time.Millisecond, RootCAs: x509.NewCertPool()}
	if secure {
		server.StartTLS()
		o.RootCAs.AddCert(server.Certificate())
	} else {
		server.Start()
	}
	var err error
	o.URL, err = ParseURL(server.URL)
	must(t, err)
	return o
}

// onEachLink runs test in plain text and over TLS, on this system's network and on the portable one.
func onEachLink(t *testing.T, test func(t *testing.T, secure bool, start func(Options) *generator)) {
	for _, portable := range []bool{false, true} {
		for _, secure := range []bool{false, true} {
			t.Run(fmt.Sprintf("portable=%t,tls=%t", portable, secure), func(t *testing.T) {
				t.Parallel()
				test(t, secure, func(o Options) *generator {
					if portable {
						return newGenerator(o, newPortableNetwork())
					}
					network, err := newNetwork()
					must(t, err)
					return newGenerator(o, network)
				})
			})
		}
	}
}

func TestScenariosPassOnASoundBroker(t *testing.T) {
	cases := []struct {
		protocol Protocol
		scenario Scenario
		atLeast  int64
	}{
		{Bare{}, Scenario{Kind: Flood, N: 4, Topics: 2, Subscribers: 3, Size: smallestBody}, 24},
		{Bare{}, Scenario{Kind: Flood, N: 16, Topics: 1, Subscribers: 1, Size: 300_000, Content: Binary}, 16},
		{Events{}, Scenario{Kind: Flood, N: 32, Topics: 2, Subscribers: 3, Size: 999, Content: UTF8}, 192},
		{Multi{}, Scenario{Kind: Flood, N: 64, Topics: 2, Subscribers: 2, Size: 999, Content: UTF8, Children: 7, EachChild: true}, 256},
		{Multi{Meta: true}, Scenario{Kind: Paced, N: 100, Topics: 1, Subscribers: 3, Size: 128, Depth: 5, Children: 3}, 3},
		{Multi{Meta: true}, Scenario{Kind: Resume, N: 100, Topics: 1, Subscribers: 5, Size: 128}, 500},
		{Multi{}, Scenario{Kind: Churn, N: 2, Topics: 1, Subscribers: 5, Size: 128}, 4 * rejoinsAtOnce},
		{State{}, Scenario{Kind: Watch, N: 8, Topics: 2, Subscribers: 3, Size: 128, Children: 8}, 48},
		{State{}, Scenario{Kind: Fetch, N: 8, Topics: 2, Subscribers: 3, Size: 128, Children: 50}, 300},
		{Multi{}, Scenario{Kind: Flood, N: 8, Topics: 3, Subscribers: 2, Size: 2000, Content: JSON, Compress: true, FirstSegments: []string{"a", "b"}}, 48},
		{Bare{}, Scenario{Kind: Idle, Topics: 20, Subscribers: 1, Size: 128}, 0},
	}
	onEachLink(t, func(t *testing.T, secure bool, start func(Options) *generator) {
		o := serve(t, newBroker(t, hermod.Options{Compress: true}), secure)
		for _, c := range cases {
			o.Prefix += "t" // values stay
			o.Protocol, o.Scenario = c.protocol, c.scenario
			g := start(o)
			connections := 0
			g.OnEnd = func() { connections = g.connected }
			result, err := g.run(t.Context())
			exact := c.scenario.Kind == Resume || c.scenario.Kind == Fetch || c.scenario.Kind == Idle
			if err != nil || result.Faults != (Faults{}) || result.Operations < c.atLeast || exact && result.Operations != c.atLeast {
				t.Errorf("%+v: %+v, %v; want no fault and %d operations", c.scenario, result, err, c.atLeast)
			}
			if want := c.scenario.Connections(); connections != want {
				t.Errorf("%+v: %d connections, want %d", c.scenario, connections, want)
			}
		}
	})
}

func TestResumeCountsWhatTheBrokerDidNotKeep(t *testing.T) {
	t.Parallel()
	o := serve(t, newBroker(t, hermod.Options{Retain: -1}), false)
	o.Protocol, o.Scenario = Multi{Meta: true}, Scenario{Kind: Resume, N: 10, Topics: 1, Subscribers: 3, Size: 128}
	g := newGenerator(o, newPortableNetwork())
	g.OnStart = func() { g.patience = 4 * time.Second }
	if result, err := g.run(t.Context()); err != nil || result.Faults != (Faults{Lost: 30}) {
		t.Errorf("got %q, %v; want 30 lost", result.Faults, err)
	}
}

// forgetful has a key's sets answered, and stored elsewhere.
type forgetful struct{ State }

func (f forgetful) Publish(key string, body []byte) []byte {
	return f.State.Publish(strings.Replace(key, "t0/7", "elsewhere", 1), body)
}

func TestSetCountsWhatTheStoreDidNotKeep(t *testing.T) {
	t.Parallel()
	o := serve(t, newBroker(t, hermod.Options{}), false)
	o.Protocol, o.Scenario = forgetful{}, Scenario{Kind: Set, N: 4, Topics: 1, Subscribers: 1, Size: 128, Children: 10}
	g := newGenerator(o, newPortableNetwork())
	g.OnEnd = func() { g.patience = 4 * time.Second }
	if result, err := g.run(t.Context()); err != nil || result.Operations < 4 || result.Faults != (Faults{Lost: 1}) {
		t.Errorf("got %+v, %v; want 1 lost", result, err)
	}
}

func TestServersThatDoNotServeAreNamed(t *testing.T) {
	const upgrade = "HTTP/1.1 101 Switching Protocols\r\n\r\n"
	answers := map[string]string{
		"":                                     "the server closed it",
		"SSH-2.0\r\n":                          "the server does not speak HTTP",
		"HTTP/1.1 200 OK\r\n\r\n":              "the server answered 200 OK",
		upgrade:                                "lost a connection",
		upgrade + "\x88\x06\x0f\xa8gone":       `code 4008: "gone"`,
		"HTTP/1.1 401 No\r\n\r\nwho?\x1b[2J\n": `401 Unauthorized: "who?\x1b[2J"`,
	}
	onEachLink(t, func(t *testing.T, secure bool, start func(Options) *generator) {
		for answer, want := range answers {
			o := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
					_, _ = io.WriteString(conn, answer)
					_ = conn.Close()
				}
			}), secure)
			o.Scenario, o.Duration = Scenario{Kind: Idle, Topics: 1, Subscribers: 1, Size: 128}, time.Minute
			if _, err := start(o).run(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("after %q: %v; want %q", answer, err, want)
			}
		}
	})
}

func TestSilentServerEndsTheRun(t *testing.T) {
	onEachLink(t, func(t *testing.T, secure bool, start func(Options) *generator) {
		o := serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }), secure)
		o.Scenario = Scenario{Kind: Idle, Topics: 1, Subscribers: 1, Size: 128}
		g := start(o)
		g.patience = 500 * time.Millisecond
		if _, err := g.run(t.Context()); err == nil || !strings.Contains(err.Error(), "no answer in 500ms") {
			t.Errorf("got %v", err)
		}
	})
}

func TestARunWithCompressionFailsIfThereIsNone(t *testing.T) {
	for cause, agrees := range map[string]bool{"does not agree": false, "compressed no message": true} {
		o := serve(t, newBroker(t, hermod.Options{Compress: agrees}), false)
		o.Scenario = Scenario{Kind: Flood, N: 1, Topics: 1, Subscribers: 1, Size: 2000, Content: Binary, Compress: true}
		if _, err := Run(t.Context(), o); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
