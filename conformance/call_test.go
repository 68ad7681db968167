package conformance_test

import (
	"strings"
	"testing"
)

const (
	callKey = "a-key-of-sixteen-or-more"
	// job is how a worker names the first try of the call that [calling] makes.
	job = "prompt try 1"
)

// calling returns a call whose first part, "one", has arrived.
func calling(w *world, caller, callee user) (*handle, worker) {
	w.t.Helper()
	call, worker := caller.call("q", "prompt", options{Key: callKey}), callee.work("q")
	worker.want(job)
	worker.write(job, "one")
	call.want("one try 1")
	return call, worker
}

func TestCallYieldsPartsAndAResult(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		call, worker := calling(w, c, c)
		worker.write(job, "two")
		worker.finish(job, "all")
		call.want("two try 1", "done all")
	})
}

func TestCallIsTriedAgainAndFailsWithItsReason(t *testing.T) {
	forEachClient(t, func(w *world) {
		call, worker := calling(w, w.connect(), w.connect())
		worker.fail(job, "not yet", options{Delay: 1})
		worker.want("prompt try 2")
		worker.write("prompt try 2", "anew")
		call.want("anew try 2")
		worker.fail("prompt try 2", "never", options{Final: true})
		call.want("error failed never")
	})
}

func TestCallFailsWithoutAWorker(t *testing.T) {
	forEachClient(t, func(w *world) {
		w.connect().call("q", "prompt", options{Wait: 1}).want("error failed no worker")
	})
}

func TestCallThatHadNoAnswerIsRepeatedAndRunsOnce(t *testing.T) {
	forEachClient(t, func(w *world) {
		c, worker := w.connect(), w.connectDirectly().work("q")
		var call *handle
		w.unheard(func() {
			call = c.call("q", "prompt")
			worker.want(job)
			worker.write(job, "one")
			worker.finish(job, "all")
			w.brokerSays("end=done")
		})
		call.want("one try 1", "done all")
		worker.wantNothing()
	})
}

func TestCallerResumesAfterItsLastPart(t *testing.T) {
	forEachClient(t, func(w *world) {
		call, worker := calling(w, w.connect(), w.connectDirectly())
		w.away(func() {
			worker.write(job, "two")
			worker.finish(job, "all")
			w.jobsAre("q")
		})
		call.want("two try 1", "done all")
	})
}

func TestPartsThatHadNoAnswerAreRepeatedAndComeOnce(t *testing.T) {
	forEachClient(t, func(w *world) {
		call, worker := calling(w, w.connectDirectly(), w.connect())
		w.unheard(func() {
			worker.write(job, "two")
			call.want("two try 1")
		})
		worker.write(job, "three")
		worker.finish(job, "all")
		call.want("three try 1", "done all")
	})
}

func TestCallIsResumedFromItsStartByAnotherClient(t *testing.T) {
	forEachClient(t, func(w *world) {
		first, reloaded := w.connect(), w.connect()
		_, worker := calling(w, first, w.connect())
		first.close().ok()
		call := reloaded.resume("q", callKey)
		call.want("one try 1")
		worker.finish(job, "all")
		call.want("done all")
		reloaded.resume("q", "an-unknown-key-of-sixteen").want("error not_found")
	})
}

func TestCallWhosePartsAreLostIsPartialAndHasItsResult(t *testing.T) {
	forEachClient(t, func(w *world) {
		call, worker := calling(w, w.connect(), w.connectDirectly())
		w.away(func() {
			worker.write(job, "missed")
			w.connectDirectly().resume("q", callKey).want("one try 1", "missed try 1")
			worker.finish(job, "all")
			w.jobsAre("q")
			w.restart()
		})
		call.want("done all partial")
	}, jobsOnDisk)
}

func TestCancelReachesTheWorkerAndFreesItsPlace(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		call, worker := calling(w, c, w.connect())
		call.cancel().ok()
		call.want("error cancelled")
		worker.want("aborted " + job)
		c.call("q", "next")
		worker.want("next try 1")
	})
}

func TestCancelWaitsOutAnOutageOfCallerAndWorker(t *testing.T) {
	forEachClient(t, func(w *world) {
		call, worker := calling(w, w.connect(), w.connect())
		var cancel *handle
		w.away(func() { cancel = call.cancel() })
		cancel.ok()
		call.want("error cancelled")
		worker.want("aborted " + job)
	})
}

func TestResultThatIsTooLargeFailsTheTryAndKeepsTheConnection(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		_, worker := calling(w, c, c)
		worker.finish(job, strings.Repeat("x", 50_000))
		worker.want("prompt try 2")
		c.wantNothing()
	}, "--max-message=10KiB")
}

func TestCallWithAKnownKeyDoesNotRunAgain(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect()
		call, worker := calling(w, c, c)
		worker.finish(job, "all")
		call.want("done all")
		c.call("q", "prompt", options{Key: callKey}).want("one try 1", "done all")
		worker.wantNothing()
	})
}
