package e2e_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/internal/dev/brokertest"
)

// series maps a metric's name and labels, less "hermod_", to its value.
type series map[string]float64

// scrape must be called in a bubble. It also lints what it gets.
func scrape(t *testing.T, b *brokertest.Broker) series {
	t.Helper()
	synctest.Wait()
	return scrapeNow(t, b)
}

func scrapeNow(t *testing.T, b *brokertest.Broker) series {
	t.Helper()
	response := b.Do(http.MethodGet, "/metrics", "")
	problems, err := promlint.New(strings.NewReader(response.Body)).Lint()
	if response.Status != http.StatusOK || err != nil || len(problems) > 0 || strings.Contains(response.Body, "secret") {
		t.Fatalf("status %d, problems %v and error %v with:\n%s", response.Status, problems, err, response.Body)
	}
	got := series{}
	for line := range strings.Lines(response.Body) {
		if sample, ok := strings.CutPrefix(strings.TrimSpace(line), "hermod_"); ok {
			name, value, _ := strings.Cut(sample, " ")
			got[name], _ = strconv.ParseFloat(value, 64) // the linter has read it
		}
	}
	return got
}

func (got series) expect(t *testing.T, want series) {
	t.Helper()
	for name, value := range want {
		if actual, ok := got[name]; !ok || actual != value {
			t.Errorf("%s is %v (present: %t), want %v", name, actual, ok, value)
		}
	}
}

func TestMetricsStartAtZero(t *testing.T) {
	brokertest.Bubble(t, hermod.Options{}, func(t *testing.T, b *brokertest.Broker) {
		want := series{"ready": 1, "window_limit_bytes": 256 << 20, "window_retain_seconds": 300, "state_limit_bytes": 256 << 20, "presence_limit_bytes": 128 << 20}
		want[`log_limit_bytes{log=""}`], want[`log_retain_seconds{log=""}`] = 256<<20, 300
		got := scrape(t, b)
		for name, value := range got {
			if value != want[name] {
				t.Errorf("%s starts at %v", name, value)
			}
		}
		got.expect(t, want)
		got.expect(t, series{
			`connections{door="sse"}`: 0, `losses_total{reason="expired"}`: 0, `refusals_total{code="queue_full"}`: 0, `queue_jobs{state="taken"}`: 0,
		})
		if err := b.Shutdown(t.Context()); err != nil {
			t.Fatal(err)
		}
		scrape(t, b).expect(t, series{"ready": 0})
	})
}

func TestMetricsOfMessages(t *testing.T) {
	brokertest.Bubble(t, hermod.Options{Ping: time.Hour}, func(t *testing.T, b *brokertest.Broker) {
		b.Dial("/pub/secret")
		plain, multi, stream := b.Dial("/sub/secret"), b.Dial("/multi?meta=1"), b.Stream("/sub/secret")
		multi.Send("/sub/secret?after=unknown\r\n")
		for _, path := range []string{"/multi/hello", "/multi/lost/sub/secret", "/multi/ok/sub/secret"} {
			multi.ExpectEnvelope(path)
		}
		first := b.Post("/pub/other", "a")
		b.Post("/pub/other", "b")
		b.Post("/pub/secret", "four")
		plain.Expect("four")
		multi.ExpectEnvelope("/sub/secret")
		stream.ExpectType("ok")
		stream.ExpectType("message")
		time.Sleep(time.Minute)
		got := scrape(t, b)
		got.expect(t, series{
			`connections{door="socket"}`: 2, `connections{door="multi"}`: 1, `connections{door="sse"}`: 1, "subscriptions": 3,
			"received_messages_total": 3, "received_bytes_total": 6, "delivered_messages_total": 3, "delivered_bytes_total": 12,
			"replays_total": 1, `losses_total{reason="reset"}`: 1, `losses_total{reason="expired"}`: 0,
			"window_messages": 3, "window_topics": 2, "window_oldest_age_seconds": 60,
		})
		if bytes := got["window_bytes"]; bytes < 6 || bytes > 16<<10 {
			t.Errorf("three short messages take %v bytes of the window", bytes)
		}

		time.Sleep(10 * time.Minute)
		multi.Send("/sub/other?after=" + first + "\r\n")
		multi.ExpectEnvelope("/multi/lost/sub/other")
		multi.ExpectEnvelope("/multi/ok/sub/other")
		plain.Close()
		scrape(t, b).expect(t, series{
			`connections{door="socket"}`: 1, "subscriptions": 3, "replays_total": 2, `losses_total{reason="expired"}`: 1,
			"window_bytes": 0, "window_messages": 0, "window_topics": 0, "window_oldest_age_seconds": 0,
		})
	})
}

func TestMetricsOfASlowReader(t *testing.T) {
	brokertest.Bubble(t, hermod.Options{MaxPending: 64 << 10}, func(t *testing.T, b *brokertest.Broker) {
		reader, body := b.Dial("/sub/secret"), strings.Repeat("x", 60<<10)
		for range 3 {
			b.Post("/pub/secret", body)
		}
		scrape(t, b).expect(t, series{"subscriptions_behind": 1, "pending_bytes": 64 << 10})
		reader.Expect(body, body, body)
		scrape(t, b).expect(t, series{"subscriptions_behind": 0, "pending_bytes": 0, "delivered_messages_total": 3})
	})
}

func TestMetricsOfJobs(t *testing.T) {
	brokertest.Bubble(t, hermod.Options{}, func(t *testing.T, b *brokertest.Broker) {
		for _, target := range []string{"/push/secret", "/push/secret", "/push/other", "/push/other"} {
			b.Post(target, strings.Repeat("x", 4096))
		}
		for range 2 {
			worker := b.Dial("/multi?meta=1")
			worker.Send("/pull/secret?ack=1\r\n")
			for _, path := range []string{"/multi/hello", "/multi/ok/pull/secret", "/pull/secret"} {
				worker.ExpectEnvelope(path)
			}
			scrape(t, b).expect(t, series{"queues": 2, `queue_jobs{state="waiting"}`: 3, `queue_jobs{state="taken"}`: 1})
			worker.Close()
			time.Sleep(10 * time.Second)
		}
		got := scrape(t, b)
		got.expect(t, series{"received_messages_total": 4, "delivered_messages_total": 2, "redeliveries_total": 1, `queue_jobs{state="waiting"}`: 4})
		if bytes := got["queue_waiting_bytes"]; bytes < 4*4096 || bytes > 5*4096 {
			t.Errorf("four jobs of 4 KiB take %v bytes", bytes)
		}
	})
}

func TestMetricsOfRefusals(t *testing.T) {
	options := hermod.Options{
		Authorizer: plainTokens, Public: []string{"/metrics", "/sub", "/push"},
		MaxMessage: 1000, QueueBytes: 1000, MaxSubscriptions: 1, MaxClients: 1,
	}
	brokertest.Bubble(t, options, func(t *testing.T, b *brokertest.Broker) {
		multi := b.Dial("/multi?meta=1")
		multi.ExpectEnvelope("/multi/hello")
		b.Post("/push/secret", strings.Repeat("x", 1000))
		ask := func(request string) {
			multi.Send(request + "\r\n")
			multi.Read()
		}
		ask("/sub/secret?ref=1")
		for code, cause := range map[string]func(){
			"bad_request":  func() { ask("/sub/secret?since=never") },
			"conflict":     func() { ask("/sub/secret?after=unknown&ref=2") },
			"too_many":     func() { ask("/sub/other") },
			"unauthorized": func() { b.Do(http.MethodPost, "/pub/secret", "") },
			"forbidden":    func() { b.Do(http.MethodPost, "/pub/secret", "", "Authorization", "Bearer fry /bus") },
			"not_found":    func() { b.Do(http.MethodGet, "/secret", "") },
			"too_large":    func() { b.Do(http.MethodPost, "/push/secret", strings.Repeat("x", 1001)) },
			"queue_full":   func() { b.Do(http.MethodPost, "/push/secret", "x") },
			"unavailable":  func() { b.TryDial("/sub/secret") },
		} {
			name := `refusals_total{code="` + code + `"}`
			scrape(t, b).expect(t, series{name: 0})
			cause()
			scrape(t, b).expect(t, series{name: 1})
		}
	})
}

func TestMetricsNeedAGrantOnceTokensAreOn(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, hermod.Options{Authorizer: plainTokens, AdminKey: adminKey})
	for token, want := range map[string]int{
		"": http.StatusUnauthorized, "bad": http.StatusUnauthorized, "fry /sub": http.StatusForbidden,
		"prometheus /metrics": http.StatusOK, adminKey: http.StatusOK,
	} {
		if got := b.Do(http.MethodGet, "/metrics", "", "Authorization", "Bearer "+token); got.Status != want {
			t.Errorf("with %q: status %d, want %d", token, got.Status, want)
		}
	}
}
