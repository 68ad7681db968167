package brokertest

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/pipes"
)

// bubblePatience outlasts every period of the broker, and still passes quickly.
const bubblePatience = 24 * time.Hour

// Bubble runs test in parallel, with a broker in a [synctest] bubble: the clock is
// fake, and [synctest.Wait] returns once the broker has done all that it can.
//
// Its connections have no buffers, so a socket that does not read stalls at once.
// Such a socket answers no pings either: set Options.Ping high to keep it through
// a long sleep.
func Bubble(t *testing.T, options hermod.Options, test func(*testing.T, *Broker)) {
	t.Helper()
	NeedFakeClock(t)
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, StartInBubble(t, options)) })
}

// StartInBubble runs a broker as [Bubble] does, in the caller's bubble.
func StartInBubble(t testing.TB, options hermod.Options) *Broker {
	t.Helper()
	listener := pipes.Listen()
	b := serve(t, options, &httptest.Server{Listener: listener, Config: &http.Server{ReadHeaderTimeout: bubblePatience}})
	b.client.Transport.(*http.Transport).DialContext = listener.Dial
	b.patience = bubblePatience
	return b
}

// Pipe opens a bare connection to a broker in a bubble. It is closed when the test
// ends.
func (b *Broker) Pipe() net.Conn {
	b.t.Helper()
	conn, err := b.client.Transport.(*http.Transport).DialContext(b.t.Context(), "pipe", b.Addr())
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(func() { _ = conn.Close() })
	return conn
}
