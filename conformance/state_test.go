package conformance_test

import (
	"net/http"
	"testing"
)

func TestValueIsSetReadAndDeleted(t *testing.T) {
	forEachClient(t, func(w *world) {
		const topic = "a/100% ?#"
		c := w.connect()
		c.set(topic+"/below", "other").ok()
		c.get(topic).gives("none")
		id := c.set(topic, "1").gives("ok").ID
		c.set(topic, "2", options{IfID: c.get(topic).gives("1").ID}).ok()
		c.set(topic, "3", options{IfID: id}).gives("error conflict")
		c.delete(topic).ok()
		c.get(topic).gives("none")
	})
}

func TestConditionalSetThatIsRepeatedDoesNotConflictWithItself(t *testing.T) {
	forEachClient(t, func(w *world) {
		w.post("/set/a", "1")
		c := w.connect()
		id := c.get("a").gives("1").ID
		var set *handle
		w.unheard(func() {
			set = c.set("a", "2", options{IfID: id})
			w.brokerSays("/multi/sent")
		})
		set.ok()
	})
}

func TestWatchCatchesUpWithChangesAndDeletions(t *testing.T) {
	forEachClient(t, func(w *world) {
		w.post("/set/a/x", "1")
		w.post("/set/a/y", "2")
		c := w.connect()
		watch := c.watch("a")
		watch.want("[a/x=1 a/y=2]")
		w.away(func() {
			w.request(http.MethodDelete, "/set/a/x", "")
			w.post("/set/a/z", "3")
		})
		watch.reaches("[a/y=2 a/z=3]")
		c.watch("a").want("[a/y=2 a/z=3]")
	})
}

func TestWatchShowsNoMapThatIsHalfLoaded(t *testing.T) {
	forEachClient(t, func(w *world) {
		w.post("/set/a/old", "1")
		watch := w.connect().watch("a")
		watch.want("[a/old=1]")
		w.away(func() {
			w.crash()
			w.post("/set/a/x", "2")
			w.post("/set/a/y", "3")
		})
		watch.want("[a/x=2 a/y=3]")
	})
}

func TestListingThatIsCutStartsAnew(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, broker := w.connectToScript()
		watch := c.watch("a")
		broker.hear("/get/a")
		broker.say("/get/a?id=5&ts=1&topic=a/deleted 1")
		broker.reconnect()
		ref := broker.hear("/get/a")[0]
		broker.say("/get/a?id=3&ts=1&topic=a/x 2", "/multi/ok/get/a?id=9&ref="+ref)
		watch.want("[a/x=2]")
	})
}

func TestMemberDoesNotFlickerAndShowsItsNewestBody(t *testing.T) {
	forEachClient(t, func(w *world) {
		roster := w.connectDirectly().who("room")
		roster.want("[]")
		c := w.connect()
		member := c.join("room", "here")
		roster.want("[here]")
		w.away(func() {
			c.want("connecting")
			member.update("replaced")
			member.update("back")
			c.sync()
		})
		roster.want("[back]")
		member.stop()
		roster.want("[]")
	})
}

func TestRosterCatchesUpAndMembersReturnAfterARestart(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, other := w.connect(), w.connectDirectly()
		c.join("room", "ann")
		other.join("room", "bob")
		roster := c.who("room")
		roster.reaches("[ann bob]")
		w.away(func() {
			other.close().ok()
			w.crash()
		})
		roster.reaches("[ann]")
	})
}

func TestMemberLeavesAtOnceWithItsClient(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, roster := w.connect(), w.connectDirectly().who("room")
		c.join("room", "ann")
		roster.reaches("[ann]")
		c.close().ok()
		roster.want("[]")
	}, "--linger=1h")
}

func TestReadsWaitOutAnOutage(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		var value, page *handle
		w.away(func() {
			c.want("connecting")
			value, page = c.get("a"), c.history("/sub/a", options{Last: 1})
			w.post("/set/a", "1")
			w.post("/pub/a", "2")
		})
		value.gives("1")
		page.gives("[2]")
	})
}
