package conformance_test

import "testing"

// keepsNothing is a flag by which a message has left the window as soon as it is sent.
const keepsNothing = "--retain=0"

func TestLossComesInItsPlace(t *testing.T) {
	forEachClient(t, func(w *world) {
		sub := w.connect().subscribe("/sub/a").ok()
		sub.want(w.post("/pub/a", "before")...)
		w.away(func() { w.post("/pub/a", "missed") })
		sub.want("lost expired")
		sub.want(w.post("/pub/a", "after")...)
	}, keepsNothing)
}

func TestLossIsToldAfterARestartInMemory(t *testing.T) {
	forEachClient(t, func(w *world) {
		sub := w.connect().subscribe("/sub/a").ok()
		sub.want(w.post("/pub/a", "1", "2")...)
		w.away(func() {
			w.crash()
			w.post("/pub/a", "anew")
		})
		sub.want("lost reset", "anew")
	})
}

func TestLossInOneLogSparesTheOthers(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		chat, ticks := c.subscribe("/sub/chat").ok(), c.subscribe("/sub/ticks").ok()
		w.away(func() {
			w.post("/pub/ticks", "missed")
			w.post("/pub/chat", "held")
		})
		ticks.want("lost expired")
		chat.want("held")
	}, "--retain=ticks=0")
}

func TestShortBacklogSaysSo(t *testing.T) {
	forEachClient(t, func(w *world) {
		w.post("/pub/a", "gone")
		w.connect().subscribe("/sub/a", options{Last: 1}).gives("partial")
	}, keepsNothing)
}
