package engine

import (
	"net/http"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/client"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/binary"
)

func connectJetStream(t *testing.T, s *server.Server) jetstream.JetStream {
	conn, err := nats.Connect("", nats.InProcessServer(s), nats.Timeout(patience))
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(patience))
	must(t, err)
	return js
}

func TestALogThatCannotBeWrittenStallsNoOther(t *testing.T) {
	t.Parallel()
	const linkSecret = "--link-secret=the secret of a link that has two logs"
	s := startNATS(t, &server.Options{JetStream: true})
	hub := startBroker(t, "--nats", s.ClientURL(), "--retain", "ai=1h", linkSecret)
	edge := startBroker(t, "--upstream", hub.URL, linkSecret)
	ai := edge.subscribe("/sub/ai", client.SubscribeOptions{})
	edge.expect(ai, edge.send("/pub/ai", "before"), "before")

	js := connectJetStream(t, s)
	stream, err := js.Stream(t.Context(), "hermod_log_ai")
	must(t, err)
	usual, full := stream.CachedInfo().Config, stream.CachedInfo().Config
	full.Discard, full.MaxMsgs = jetstream.DiscardNew, int64(stream.CachedInfo().State.Msgs)
	_, err = js.UpdateStream(t.Context(), full)
	must(t, err)
	if status, _ := hub.request(http.MethodPost, "/pub/ai", "refused"); status != http.StatusServiceUnavailable {
		t.Fatalf("a send to the full log gets status %d", status)
	}
	stuck := make(chan string, 1)
	sender := edge.dial()
	go func() {
		id, _ := sender.Send(edge.ctx, "/pub/ai", []byte("stuck")) // without an id, the test fails below
		stuck <- id
	}()
	hub.AwaitLog("sending subscribers elsewhere")

	for _, b := range []*broker{hub, edge} {
		news := b.subscribe("/sub/news", client.SubscribeOptions{})
		b.expect(news, b.send("/pub/news", "Good news"), "Good news")
		if status, _ := b.request(http.MethodGet, "/readyz", ""); status != http.StatusOK {
			t.Errorf("/readyz gives %d", status)
		}
	}
	_, err = js.UpdateStream(t.Context(), usual)
	must(t, err)
	edge.expect(ai, <-stuck, "stuck")
}

func TestALogWhoseStreamIsDeletedBeginsAnew(t *testing.T) {
	t.Parallel()
	s := startNATS(t, &server.Options{JetStream: true})
	b := startBroker(t, "--nats", s.ClientURL(), "--retain", "ai=1h")
	first := b.send("/pub/ai", "first")
	must(t, connectJetStream(t, s).DeleteStream(t.Context(), "hermod_log_ai"))
	second, err := b.dial().Send(b.ctx, "/pub/ai", []byte("second")) // which repeats it
	must(t, err)
	if _, _, page := b.get("/sub/ai?after=" + first); !strings.Contains(page, `"lost":"reset"`) || !strings.Contains(page, second) {
		t.Errorf("the history is %s", page)
	}
}

func TestANATSThatForbidsANamedLogIsNamed(t *testing.T) {
	t.Parallel()
	for _, denied := range []string{"$JS.API.STREAM.NAMES", "$JS.API.STREAM.CREATE.hermod_log_ai", "hermod.log.ai"} {
		user := &server.User{Username: "u", Password: "p", Permissions: &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{denied}}}}
		url := "nats://u:p@" + startNATS(t, &server.Options{JetStream: true, Users: []*server.User{user}}).Addr().String()
		var p *binary.Process
		for range 3 { // a broker starts without the answer of a NATS that is slow
			p = binary.Command{Args: []string{"broker", "-l", "http://127.0.0.1:0", "--nats", url, "--retain", "ai=1h"}}.Launch(t)
			if eventually(t, "the broker has ended or listens", func() bool { return p.Exited() || p.Stdout() != "" }); p.Stdout() == "" {
				break
			}
			p.Kill()
		}
		status, stderr := p.Wait(), p.Stderr()
		if lines := strings.Split(strings.TrimSpace(stderr), "\n"); status != 1 || !strings.Contains(lines[len(lines)-1], denied) {
			t.Errorf("without %s, the status is %d:\n%s", denied, status, stderr)
		}
		startBroker(t, "--nats", url).send("/pub/news", "Good news")
	}
}
