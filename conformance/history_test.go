package conformance_test

import "testing"

func TestHistoryIsReadForwardsAndBackwards(t *testing.T) {
	forEachClient(t, func(w *world) {
		const sub, pub = "/sub/a%20%3F", "/pub/a%20%3F"
		c := w.connect(options{Token: w.token("ann", everything...)})
		w.post(pub, numbers(5)...)
		page := c.history(sub, options{Last: 2}).gives("[4 5] more")
		page = c.history(sub, options{Last: 2, Before: page.ID}).gives("[2 3] more")
		page = c.history(sub, options{Last: 2, Before: page.ID}).gives("[1]")

		page = c.history(sub, options{After: page.ID, Limit: 3}).gives("[2 3 4] more")
		page = c.history(sub, options{After: page.Next}).gives("[5]")
		c.send(pub, "6", options{Binary: true}).ok()
		c.history(sub, options{Latest: true}).gives("[binary 6]")
		c.subscribe(sub, options{After: page.Next}).want("binary 6")
	}, withTokens)
}

func TestHistoryTellsOfLoss(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		id := c.send("/pub/a", "1").gives("ok").ID
		w.post("/pub/a", "2")
		c.history("/sub/a", options{After: id}).gives("[] lost expired")
		c.history("/sub/a", options{Last: 1}).gives("[] partial")
	}, keepsNothing)
}

func TestHistoryIsRefusedWithTheCause(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect(options{Token: w.token("ann", "/sub/a")})
		c.history("/sub/b", options{Last: 1}).gives("error forbidden")
		c.history("/sub/a", options{Last: 1001}).gives("error bad_request")
		c.history("/pull/a", options{Last: 1}).gives("error bad_request")
	}, withTokens)
}

func TestLaterListenerGetsItsOwnBacklog(t *testing.T) {
	forEachClient(t, func(w *world) {
		w.post("/pub/a", "1", "2")
		c := w.connect()
		first := c.subscribe("/sub/a").ok()
		third := first.want(w.post("/pub/a", "3")...)
		first.want(w.post("/pub/a", "4")...)
		last, after := c.subscribe("/sub/a", options{Last: 3}).ok(), c.subscribe("/sub/a", options{After: third.ID}).ok()
		w.post("/pub/a", "5")
		first.want("5")
		last.want("2", "3", "4", "5")
		after.want("4", "5")

		first.stop()
		w.away(func() { w.post("/pub/a", "6") })
		last.want("6")
		after.want("6")
		first.wantNothing()
	})
}

func TestLaterListenerHasNoGapOrRepeatUnderTrafficAndACut(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, sender, bodies := w.connect(), w.connectDirectly(), numbers(600)
		first := c.subscribe("/sub/a").ok()
		sendAll(sender, "/pub/a", bodies[:300])
		start := first.want(bodies[0])
		first.want(bodies[1:300]...)
		later := c.subscribe("/sub/a", options{After: start.ID})
		sendAll(sender, "/pub/a", bodies[300:450])
		w.proxy.CutAfter(2000)
		sendAll(sender, "/pub/a", append(bodies[450:], "marker"))
		first.want(append(bodies[300:], "marker")...)
		later.want(append(bodies[1:], "marker")...)
	})
}

func TestLaterListenerIsToldOfItsOwnLoss(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		first := c.subscribe("/sub/a").ok()
		id := first.want(w.post("/pub/a", "1")...).ID
		first.want(w.post("/pub/a", "2")...)
		later := c.subscribe("/sub/a", options{After: id}).ok()
		w.post("/pub/a", "3")
		later.want("lost expired", "3")
		first.want("3")
	}, keepsNothing)
}

func TestLaterListenerOfABusIsSparedItsOwnMessages(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		first := c.subscribe("/bus/a").ok()
		id := first.want(w.post("/bus/a", "1")...).ID
		c.send("/bus/a", "own").ok()
		w.post("/bus/a", "2")
		c.subscribe("/bus/a", options{After: id}).want("2")
	})
}

func TestLaterListenerThatStartsInAnOutageOutlastsTheFirst(t *testing.T) {
	forEachClient(t, func(w *world) {
		w.post("/pub/a/x", "replaced", "x")
		c := w.connect()
		first := c.subscribe("/sub/a").ok()
		var later *handle
		w.away(func() {
			c.want("connecting")
			later = c.subscribe("/sub/a", options{Latest: true})
			w.post("/pub/a/y", "y")
			first.stop()
		})
		later.ok().want("x", "y")
		later.want(w.post("/pub/a", "live")...)
	})
}
