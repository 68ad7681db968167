package jetstream

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/jobset"
)

// churn passes jobs through until the stream has been trimmed beyond all that it has now.
func (n *node) churn(e *engine) {
	n.t.Helper()
	const slack = 16 << 20
	last, body := e.state(jobsStream).LastSeq, strings.Repeat("x", 512<<10)
	for written := 0; e.state(jobsStream).FirstSeq <= last; written += len(body) {
		if written > 4*slack {
			n.t.Fatalf("the stream is not trimmed after %d bytes of finished jobs", written)
		}
		n.push(messages("churn", body)...)
		n.Finish(n.pull("churn", body)[0])
	}
	if size := e.state(jobsStream).Bytes; size > slack {
		n.t.Fatalf("the stream has %d bytes after a trim", size)
	}
}

// expectQueue waits until the node lists the queue like this.
func (n *node) expectQueue(name string, waiting, taken int) {
	n.t.Helper()
	eventually(n.t, "the queue is listed as expected", func() bool {
		list, err := n.List(n.t.Context())
		var found backend.QueueInfo
		if i := slices.IndexFunc(list, func(q backend.QueueInfo) bool { return q.Name == name }); i >= 0 {
			found = list[i]
		}
		return err == nil && found.Waiting == waiting && found.Taken == taken
	})
}

func TestJobsAndKeysSurviveTrimmingAndARestart(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n := e.join(Options{Alone: true})
	done := n.push(keyed("q", "done"))
	n.Finish(n.pull("q", "done")[0])
	largest := strings.Repeat("x", n.MaxMessage())
	n.push(messages("q", "taken", "delayed", "buried", largest, "waiting")...)
	jobs := n.pull("q", "taken", "delayed", "buried")
	n.Retry(jobs[1], time.Hour)
	n.Bury(jobs[2], "q/dead")
	n.churn(e)
	n.churn(e)
	n.crash()
	e.stop()
	e.start()

	n = e.join(Options{Alone: true})
	if again := n.push(keyed("q", "done")); again != done {
		t.Errorf("the repeat got %v, want %v", again, done)
	}
	if taken := n.pull("q", "taken", largest, "waiting")[0]; taken.ID != jobs[0].ID || taken.Tries != 1 {
		t.Errorf("the job came back as %v with %d tries, want %v with one", taken.ID, taken.Tries, jobs[0].ID)
	}
	if !n.pull("q/dead", "buried")[0].Buried {
		t.Error("the job is no longer buried")
	}
	n.expectQueue("q", 1, 3)
}

func TestNodeThatLagsBehindATrimReloadsAndStillFinishesItsJobs(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n, laggard := e.join(Options{}), e.join(Options{})
	n.push(messages("q", "held")...)
	began := time.Now()
	held := laggard.pull("q", "held")[0]

	mend := laggard.link.cut()
	n.push(messages("later", "unseen")...)
	laggard.want("later", 1)
	laggard.want("q", 1) // room for the held job, should it be handed over again
	n.churn(e)
	mend()
	if laggard.expectQueue("later", 0, 1); time.Since(began) > deadAfter {
		t.Skip("the machine is so slow that the node may have counted as dead")
	}
	if tries := laggard.expectJobs("unseen")[0].Tries; tries != 0 {
		t.Errorf("the job has %d tries", tries)
	}
	laggard.Finish(held)
	for _, n := range []*node{n, laggard} {
		n.expectQueue("q", 0, 0)
		n.expectQueue("later", 0, 1)
	}
}

func TestJobsOfADeadNodeAreOfferedAgain(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n, dead, quiet := e.join(Options{}), e.join(Options{}), e.join(Options{})
	n.push(messages("q", "with a quiet node", "a", "b")...)
	quiet.pull("q", "with a quiet node")
	dead.pull("q", "a", "b")
	dead.crash()
	for _, job := range n.pull("q", "a", "b") {
		if job.Tries != 1 {
			t.Errorf("%q has %d tries, want one", job.Body, job.Tries)
		}
	}
	n.expectQueue("q", 0, 3)
}

func TestANodeThatReadsLateOffersNoJobThatIsDoneElsewhere(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n, late := e.join(Options{}), e.join(Options{})
	late.push(messages("q", "first")...)
	late.want("q", 3)
	late.Finish(late.expectJobs("first")[0])
	n.expectQueue("q", 0, 0)

	late.stalled.Lock()
	n.push(messages("q", "done elsewhere")...)
	mend := late.link.cut()
	n.Finish(n.pull("q", "done elsewhere")[0])
	n.expectQueue("q", 0, 0)
	mend()
	late.stalled.Unlock()
	n.push(messages("q", "fresh")...)
	late.expectJobs("fresh")
}

func TestJobsOfANodeThatLeavesAreNotTried(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n, leaver := e.join(Options{}), e.join(Options{})
	n.push(messages("q", "a")...)
	leaver.pull("q", "a")
	began := time.Now()
	if leaver.stop(); time.Since(began) >= 2*time.Second {
		t.Skip("NATS was so slow that the node left without a word")
	}
	if tries := n.pull("q", "a")[0].Tries; tries != 0 {
		t.Errorf("it has %d tries", tries)
	}
}

func TestPullersGoOnAfterTheStreamOfJobsIsDeleted(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n := e.join(Options{})
	n.want("q", 2)
	n.push(messages("q", "old")...)
	old := n.expectJobs("old")[0]
	check(t, e.admin.DeleteStream(t.Context(), jobsStream))
	n.expectQueue("q", 0, 0)
	n.push(messages("q", "new")...)
	n.expectJobs("new")
	n.Finish(old)
	n.push(messages("q", "marker")...)
	n.expectQueue("q", 1, 1)
}

func TestNewNodeGetsTheQueuesFromTheOthersIfTheStreamWasPurged(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n := e.join(Options{})
	n.push(messages("q", "a")...)
	check(t, e.stream(jobsStream).Purge(t.Context()))
	n.push(messages("q", "b")...)

	newcomer := e.join(Options{})
	if list := must(newcomer.List(t.Context())); len(list) != 1 || list[0].Waiting != 2 {
		t.Fatalf("the node is ready with %+v", list)
	}
	newcomer.pull("q", "a", "b")
	n.expectQueue("q", 0, 2)
}

func TestWithNoSnapshotAndNobodyToAskWhatIsLeftIsKept(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n := e.join(Options{})
	n.push(messages("q", "lost")...)
	check(t, e.stream(jobsStream).Purge(t.Context()))
	n.push(messages("q", "left")...)
	n.stop()
	e.join(Options{}).pull("q", "left")
}

func TestTryingAFullQueueDoesNotFillTheStream(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n, other := e.join(Options{}), e.join(Options{})
	bulky := func(key string) []backend.Message {
		m := keyed("q", key)
		m.Body = make([]byte, 900<<10)
		return []backend.Message{m}
	}
	for _, key := range []string{"a", "b", "c", "d"} {
		n.push(bulky(key)...)
	}
	before := e.state(jobsStream).Bytes
	for _, key := range []string{"", "e", "e", "f"} {
		if err := n.try(n.Push, bulky(key)); !errors.Is(err, backend.ErrQueueFull) {
			t.Fatalf("the key %q got %v, want ErrQueueFull", key, err)
		}
	}
	if grown := e.state(jobsStream).Bytes - before; grown > 10<<10 {
		t.Errorf("refused jobs added %d bytes to the stream", grown)
	}

	// A repeat is known for one, even to a node that has yet to read the first.
	n.stalled.Lock()
	first, repeat, outcome := other.push(keyed("q", "small")), bulky("small"), make(chan error, 1)
	n.Push(repeat, func(_ int, err error) { outcome <- err })
	n.stalled.Unlock()
	if err := <-outcome; err != nil || repeat[0].ID != first {
		t.Errorf("a repeat got %v and %v, want %v", repeat[0].ID, err, first)
	}
}

func TestJobsThatOutrunTheirWorkerAreRefusedUnwritten(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n, body := e.join(Options{}), strings.Repeat("x", 100<<10)
	var accepted atomic.Int64
	for range 10 {
		var answered sync.WaitGroup
		for range 50 { // all at once, and while an answer to a job is on its way
			answered.Add(1)
			n.Push(messages("q", body, body, body), func(count int, err error) {
				defer answered.Done()
				if accepted.Add(int64(count)); err != nil && !errors.Is(err, backend.ErrQueueFull) {
					t.Error(err)
				}
			})
		}
		answered.Wait()
		n.Finish(n.pull("q", body)[0])
	}
	fits := n.limits.QueueBytes / jobset.Cost(messages("q", body))
	if stored := int64(e.state(jobsStream).Bytes); accepted.Load() != fits+9 || stored > (accepted.Load()+1)*int64(len(body)) {
		t.Errorf("%d jobs were accepted, want %d, and the stream has %d bytes", accepted.Load(), fits+9, stored)
	}
}
