package brokertest

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/socket"
)

// Storage gives the back ends of a new deployment's nodes, if a TestMain sets it. A
// broker outside a bubble whose options name no back end then runs on the first, and
// idle brokers run on the others. [Run] then takes only the plain socket path.
var Storage func(testing.TB, hermod.Options) []backend.Backend

// StartNodes runs a broker on each back end, and returns once all are ready.
func StartNodes(t testing.TB, options hermod.Options, backends ...backend.Backend) []*Broker {
	t.Helper()
	return startNodes(t, options, backends, plain)
}

func startNodes(t testing.TB, options hermod.Options, backends []backend.Backend, wrap wrapper) (nodes []*Broker) {
	t.Helper()
	// On a busy machine any test may last until a tick, which only those that ask for it expect.
	options.Ping = cmp.Or(options.Ping, time.Hour)
	for _, options.Backend = range backends {
		server := httptest.NewUnstartedServer(nil)
		server.Listener = wrap(server.Listener)
		if _, portable := server.Listener.(wrappingListener); !portable { // as in the command; the other path is that of an embedded broker
			server.Config.BaseContext = func(net.Listener) context.Context { return socket.WithStreams(context.Background()) }
		}
		nodes = append(nodes, serve(t, options, server))
		options.Logger = nil
	}
	for _, node := range nodes {
		node.AwaitReadiness(http.StatusOK)
	}
	return nodes
}

// AwaitReadiness waits until /readyz has the status. It opens no connection.
func (b *Broker) AwaitReadiness(status int) {
	b.t.Helper()
	for deadline := time.Now().Add(b.patience); ; time.Sleep(5 * time.Millisecond) {
		answer := httptest.NewRecorder()
		if b.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/readyz", nil)); answer.Code == status {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("/readyz is still %d %s, want %d", answer.Code, answer.Body, status)
		}
	}
}

// wrapper changes the connections that a broker accepts.
type wrapper func(net.Listener) net.Listener

func plain(l net.Listener) net.Listener { return l }

func runOnPaths(t *testing.T, options hermod.Options, base wrapper, test func(*testing.T, *Broker)) {
	t.Helper()
	t.Parallel()
	paths := map[string]wrapper{"plain": base}
	if Storage == nil {
		paths["portable"] = func(l net.Listener) net.Listener { return wrappingListener{base(l)} }
	}
	for name, wrap := range paths {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t, options, wrap))
		})
	}
}

// NeedFakeClock skips the test if there is a [Storage]. It must precede the bubble.
func NeedFakeClock(t testing.TB) {
	t.Helper()
	if Storage != nil {
		t.Skip("only in memory mode: it needs a fake clock, which NATS cannot run on")
	}
}

// Reached reports whether position is that of a subscription that has had the message
// id, the log's last. A [Storage] has positions past it, as nodes write entries of
// their own.
func Reached(position, id string) bool {
	got, valid := backend.ParseID(position)
	last, _ := backend.ParseID(id)
	return position == id || Storage != nil && valid && got.Seq > last.Seq
}
