package conformance_test

import (
	"testing"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/proxy"
)

func TestStatesFollowTheConnection(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		w.away(func() { c.want("connecting") })
		c.want("open")
		c.close().ok()
		c.want("closed")
		c.send("/pub/a", "late").gives("error closed")
	})
}

func TestSilentSocketIsGivenUp(t *testing.T) {
	forEachClient(t, func(w *world) {
		sub := w.connect().subscribe("/sub/a").ok()
		w.proxy.BlackHole(proxy.Both)
		sub.want(w.post("/pub/a", "1", "2")...)
	}, "--ping=500ms")
}

func TestFailsOverToTheNextURL(t *testing.T) {
	forEachClient(t, func(w *world) {
		sub := w.connect(options{URLs: []string{w.proxy.URL, w.url}}).subscribe("/sub/a").ok()
		w.away(func() { sub.want(w.post("/pub/a", "1", "2")...) })
	})
}

func TestCloseFailsWhatWaits(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		w.away(func() {
			waiting := c.send("/pub/a", "never")
			c.close().ok()
			waiting.gives("error closed")
		})
	})
}

func TestUnknownNoticesAndParametersArePassedOver(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, broker := w.connectToScript()
		sub := c.subscribe("/sub/a")
		broker.grant("/sub/a", "1")
		broker.say("/multi/novelty/sub/a?id=9", "/sub/a?id=2&ts=1&topic=a&novelty=1 known")
		sub.want("known")
	})
}
