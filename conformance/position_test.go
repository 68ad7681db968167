package conformance_test

import (
	"fmt"
	"testing"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/proxy"
)

func TestMessageKeepsItsFacts(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect(options{Token: w.token("ann", everything...)})
		sub := c.subscribe("/sub/a b+%3F").ok()
		sent := c.send("/pub/a%20b+%3F/é", "x\r\né").gives("ok")
		if m := sub.want("x\r\né"); m.ID != sent.ID || m.Topic != "a b+?/é" || m.From != "ann" {
			w.t.Errorf("sent %+v, and received %+v", sent, m)
		}
		c.send("/pub/a b+%3F", "text", options{Binary: true})
		sub.want("binary text")
	}, withTokens)
}

func TestResumesWithoutHavingReceived(t *testing.T) {
	forEachClient(t, func(w *world) {
		sub := w.connect().subscribe("/sub/a").ok()
		w.away(func() { w.post("/pub/a", "1", "2") })
		sub.want("1", "2")
	})
}

func TestResumesFromTheLastMessageThatArrived(t *testing.T) {
	forEachClient(t, func(w *world) {
		sub := w.connect().subscribe("/sub/a").ok()
		sub.want(w.post("/pub/a", "arrived")...)
		w.unheard(func() { w.brokerSays(w.post("/pub/a", "dropped")...) })
		w.post("/pub/a", "marker")
		sub.want("dropped", "marker")
	})
}

func TestResumesThroughACrashOfABrokerWithADisk(t *testing.T) {
	forEachClient(t, func(w *world) {
		sub := w.connect().subscribe("/sub/a").ok()
		sub.want(w.post("/pub/a", "1")...)
		w.away(func() {
			w.post("/pub/a", "2")
			w.crash()
			w.post("/pub/a", "3")
		})
		sub.want("2", "3")
	}, onDisk)
}

func TestBacklogThatIsCutGoesOnAndCountsAsPartial(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		bodies := w.post("/pub/a", numbers(30)...)
		w.proxy.CutAfter(500)
		sub := c.subscribe("/sub/a", options{Last: 29})
		sub.gives("partial")
		sub.want(append(bodies[1:], w.post("/pub/a", "marker")...)...)
	})
}

func TestOwnBusMessagesStayOutOfAResume(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		quiet, echoing := c.subscribe("/bus/a").ok(), c.subscribe("/bus/b", options{Echo: true}).ok()
		c.send("/bus/a", "own").ok()
		w.away(func() { w.post("/bus/a", "other") })
		c.send("/bus/b", "echo")
		quiet.want("other")
		echoing.want("echo")
	})
}

func TestTickMovesEveryPositionUnlessItHasNoID(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, broker := w.connectToScript()
		c.subscribe("/sub/a")
		broker.grant("/sub/a", "1")
		c.subscribe("/bus/b")
		broker.grant("/bus/b", "2")
		c.watch("c")
		broker.grant("/get/c", "v1")
		broker.say("/multi/tick?id=7", "/multi/tick")
		broker.reconnect()
		broker.hear("/sub/a after 7", "/bus/b after 7", "/get/c after v1")
	})
}

func TestAtMovesOnePosition(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, broker := w.connectToScript()
		c.subscribe("/sub/a")
		broker.grant("/sub/a", "1")
		c.subscribe("/bus/a")
		broker.grant("/bus/a", "2")
		broker.say("/multi/at/bus/a?id=7", "/multi/at/sub/other?id=8", "/multi/tick")
		broker.reconnect()
		broker.hear("/sub/a after 1", "/bus/a after 7")
	})
}

func TestNoPositionSkipsABacklogThatIsUnderWay(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, broker := w.connectToScript()
		c.subscribe("/sub/a", options{After: "1"})
		broker.hear("/sub/a after 1")
		broker.say("/sub/a?id=2&ts=1&topic=a backlog", "/multi/tick?id=8", "/multi/at/sub/a?id=9")
		broker.reconnect()
		broker.hear("/sub/a after 2")
	})
}

func TestResumesInSeveralLogs(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		chat, ai := c.subscribe("/sub/chat").ok(), c.subscribe("/sub/ai").ok()
		for round := range 2 {
			w.post("/pub/other", "moves the default log on")
			w.post("/pub/ai/x", "heard")
			ai.want("heard")
			w.brokerSays("heard", "/multi/at/sub/", "/multi/tick")
			w.away(func() {
				w.post("/pub/chat", fmt.Sprint("chat ", round))
				w.post("/pub/ai", fmt.Sprint("ai ", round))
			})
			chat.want(fmt.Sprint("chat ", round))
			ai.want(fmt.Sprint("ai ", round))
		}
	}, "--retain=ai=1h", "--ping=300ms")
}

func TestOverlappingSubscriptionsEachGetAMessage(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		parent, child := c.subscribe("/sub/a").ok(), c.subscribe("/sub/a/b").ok()
		w.post("/pub/a/b", "live")
		w.away(func() { w.post("/pub/a/b", "resumed") })
		parent.want("live", "resumed")
		child.want("live", "resumed")
	})
}

func TestSubscribingAgainAtOnceGetsNothingOfTheFirst(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		first := c.subscribe("/sub/a").ok()
		w.proxy.Stall(proxy.ToClient)
		w.brokerSays(w.post("/pub/a", "for the first")...)
		first.stop()
		second := c.subscribe("/sub/a")
		c.sync()
		w.proxy.Stall(0)
		second.ok().want(w.post("/pub/a", "for the second")...)
	})
}
