package conformance_test

import "testing"

// running returns a worker behind the proxy that has started the job "a" of the queue q.
func running(w *world, o ...options) (user, worker) {
	w.t.Helper()
	c := w.connect()
	worker := c.work("q", o...)
	w.post("/push/q", "a")
	worker.want("a try 1")
	return c, worker
}

func TestAnswerWaitsOutAnOutage(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, worker := running(w)
		w.away(func() {
			c.want("connecting")
			worker.finish("a try 1", "")
		})
		w.jobsAre("q")
		worker.wantNothing()
	})
}

func TestWorkerKeepsItsJobThroughACutARestartAndACrash(t *testing.T) {
	forEachClient(t, func(w *world) {
		_, worker := running(w)
		for _, outage := range []func(){w.proxy.Cut, w.restart, w.crash} {
			outage()
			w.brokerSays("/multi/hello", "/multi/ok/multi/touch/pull/q") // by when the hold is stored
		}
		worker.finish("a try 1", "")
		w.jobsAre("q")
		worker.wantNothing()
	}, jobsOnDisk)
}

func TestJobThatTheBrokerHasForgottenIsAborted(t *testing.T) {
	forEachClient(t, func(w *world) {
		_, worker := running(w)
		w.crash()
		worker.want("aborted a try 1")
		w.post("/push/q", "b")
		worker.want("b try 1")
	})
}

func TestConcurrencyCountsAcrossAReconnect(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, worker := running(w, options{Concurrency: 2})
		w.post("/push/q", "b", "c")
		worker.want("b try 1")
		w.proxy.Cut()
		c.want("connecting", "open")
		c.send("/pub/a", "behind the pull").ok()
		worker.wantNothing()
		worker.finish("b try 1", "")
		worker.want("c try 1")
	})
}

func TestDrainWaitsForRunningJobsAndTakesNoMore(t *testing.T) {
	forEachClient(t, func(w *world) {
		_, worker := running(w, options{Concurrency: 2})
		drain := worker.drain()
		w.brokerSays("/multi/ok/multi/stop/pull/q")
		w.post("/push/q", "b")
		w.jobsAre("q", "a running", "b waiting")
		drain.wantNothing()
		worker.finish("a try 1", "")
		drain.ok()
		w.jobsAre("q", "b waiting")
		worker.wantNothing()
	})
}

func TestFailedJobIsTriedAgainOrDiesWithItsReason(t *testing.T) {
	forEachClient(t, func(w *world) {
		_, worker := running(w)
		worker.fail("a try 1", "not yet", options{Delay: 1})
		worker.want("a try 2")
		worker.fail("a try 2", "never", options{Final: true})
		w.jobsAre("q/dead", "a waiting never")
	})
}

func TestJobOfAClosedClientGoesToAnotherAtOnce(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, worker := running(w)
		c.close().ok()
		worker.want("aborted a try 1")
		w.connect().work("q").want("a try 2")
	}, "--linger=1h")
}

func TestDrainOutlastsAnOutage(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, worker := running(w)
		w.post("/push/q", "b")
		var drain *handle
		w.away(func() {
			c.want("connecting")
			drain = worker.drain()
		})
		w.brokerSays("/multi/ok/multi/touch/pull/q")
		c.send("/pub/a", "behind that answer").ok()
		w.unheard(func() {
			worker.finish("a try 1", "")
			w.jobsAre("q", "b waiting")
			drain.wantNothing()
		})
		drain.ok()
		w.jobsAre("q", "b waiting")
		worker.wantNothing()
	})
}

func TestJobThatNeverArrivedComesAgain(t *testing.T) {
	forEachClient(t, func(w *world) {
		worker := w.connect().work("q")
		w.brokerSays("/multi/ok/pull/q")
		w.unheard(func() { w.brokerSays(w.post("/push/q", "on its way")...) })
		worker.want("on its way try 2")
	}, "--linger=200ms")
}
