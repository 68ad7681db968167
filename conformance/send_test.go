package conformance_test

import (
	"strings"
	"testing"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/proxy"
)

func sendAll(c user, endpoint string, bodies []string) (sends []*handle) {
	for _, body := range bodies {
		sends = append(sends, c.send(endpoint, body))
	}
	return sends
}

func TestUnansweredSendsAreRepeatedInOrderAndCountOnce(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, sub := w.connect(), w.connectDirectly().subscribe("/sub/a").ok()
		var (
			sends []*handle
			first report
		)
		w.unheard(func() {
			sends = sendAll(c, "/pub/a", []string{"1", "2"})
			first = sub.want("1")
			sub.want("2")
			w.proxy.BlackHole(proxy.Both)
			c.send("/pub/a", "swallowed")
			c.sync()
		})
		c.send("/pub/a", "marker")
		sub.want("swallowed", "marker")
		if id := sends[0].gives("ok").ID; id != first.ID {
			w.t.Errorf("the repeat has the id %s, and the message %s", id, first.ID)
		}
	})
}

func TestSendsWithOneKeyCountOnce(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		sub := c.subscribe("/sub/a").ok()
		c.send("/pub/a", "first", options{Key: "k"}).ok()
		c.send("/pub/a", "again", options{Key: "k"}).ok()
		c.send("/pub/a", "marker")
		sub.want("first", "marker")
	})
}

func TestEveryMessageComesOnceAndInOrderThroughCuts(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, bodies := w.connect(), numbers(300)
		sub := c.subscribe("/sub/a").ok()
		for i := 0; i < len(bodies); i += 100 {
			w.proxy.CutAfter(1000 + 10*i)
			sendAll(c, "/pub/a", bodies[i:i+100])
			sub.want(bodies[i : i+100]...)
		}
		sub.want(w.post("/pub/a", "marker")...)
	})
}

func TestSendsOverTheRateKeepTheirOrder(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, sub := w.connect(), w.connectDirectly().subscribe("/sub/a").ok()
		w.away(func() { sendAll(c, "/pub/a", numbers(130)) })
		sub.want(numbers(130)...)
	}, "--max-rate=100")
}

func TestRefusedSendHoldsUpNoOther(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		sub := c.subscribe("/sub/a").ok()
		large, misdirected := c.send("/pub/a", strings.Repeat("x", 50_000)), c.send("/sub/a", "x")
		c.send("/pub/a", "fits").ok()
		large.gives("error too_large")
		misdirected.gives("error bad_request")
		sub.want("fits")
		c.wantNothing()
	}, "--max-message=10KiB")
}

func TestSendThatMeetsAnUnavailableNodeGoesToTheNextConnection(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, broker := w.connectToScript()
		send := c.send("/pub/a", "1")
		broker.say("/multi/error/pub/a?code=unavailable&ref=" + broker.hear("/pub/a")[0])
		_ = broker.socket.CloseRead(w.t.Context()) // which answers the client's close
		broker.accept()
		broker.say("/multi/sent/pub/a?id=7&ref=" + broker.hear("/pub/a")[0])
		send.ok()
	})
}
