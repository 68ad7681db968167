package e2e_test

import (
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/hermod-broker/hermod"
	bt "github.com/hermod-broker/hermod/internal/dev/brokertest"
)

// take reads the next job, whatever its try.
func (w *ackWorker) take() (id string, try int) {
	w.t.Helper()
	job := w.ExpectEnvelope(w.path)
	try, _ = strconv.Atoi(job.Query.Get("try"))
	return job.Query.Get("id"), try
}

// suspect has a worker take count jobs and leave.
func suspect(t *testing.T, b *bt.Broker, count int) []string {
	t.Helper()
	ids := postJobs(b, 0, count)
	w := dialAckWorker(t, b, "q", "&prefetch="+strconv.Itoa(count))
	for _, id := range ids {
		w.expectJob(id, 1)
	}
	w.Close()
	awaitJobs(t, b, count, 0)
	return ids
}

// awaitJobs counts those of all queues.
func awaitJobs(t *testing.T, b *bt.Broker, waiting, taken int) {
	t.Helper()
	eventually(t, fmt.Sprint(waiting, taken), func() string { return countJobs(t, b) })
}

func countJobs(t *testing.T, b *bt.Broker) string {
	t.Helper()
	got := scrapeNow(t, b)
	return fmt.Sprint(got[`queue_jobs{state="waiting"}`], got[`queue_jobs{state="taken"}`])
}

func TestAWorkersOnlyJobFailsWithItsConnectionAndComesAgainAtOnce(t *testing.T) {
	bt.Bubble(t, withoutPings(), func(t *testing.T, b *bt.Broker) {
		id, w := b.Post("/push/q", "job"), dialAckWorker(t, b, "q", "&prefetch=2")
		for try := 1; try <= 5; try++ {
			w.expectJobAfter(0, id, try)
			next := dialAckWorker(t, b, "q", "&prefetch=2")
			if try%2 == 0 {
				w.Close()
			} else {
				_ = w.Conn.CloseNow()
			}
			w = next
		}
		b.Dial("/pull/q/dead").Expect("job")
		w.expectNothing()
	})
}

func TestOnlyTheJobThatKillsItsWorkersDies(t *testing.T) {
	bt.Run(t, hermod.Options{}, func(t *testing.T, b *bt.Broker) {
		ids := suspect(t, b, 4)
		for range 5 {
			w := dialAckWorker(t, b, "q", "&prefetch=4")
			if id, _ := w.take(); id != ids[0] {
				t.Fatalf("got %s, want the first of %v", id, ids)
			}
			w.expectNothing()
			w.Close()
			awaitJobs(t, b, 4, 0)
		}
		w := dialAckWorker(t, b, "q", "&prefetch=4")
		for _, id := range ids[1:] {
			w.expectJob(id, 2)
			w.answer("ack", id, 2)
		}
		dead := b.Dial("/pull/q/dead")
		dead.Expect("0")
		dead.Close()
		awaitJobs(t, b, 0, 0)
	})
}

func TestAWorkerHasOneSuspectAtATimeBesideOtherJobs(t *testing.T) {
	bt.Run(t, hermod.Options{}, func(t *testing.T, b *bt.Broker) {
		suspects, others := suspect(t, b, 3), postJobs(b, 3, 5)
		w := dialAckWorker(t, b, "q", "&prefetch=10")
		w.expectJob(suspects[0], 2)
		w.expectJob(others[0], 1)
		w.expectJob(others[1], 1)
		w.answer("touch", suspects[0], 2)
		w.expectNothing()

		second := dialAckWorker(t, b, "q", "&prefetch=10")
		tries := make(map[string]int) // in any order, as a node lets its suspects go and takes them again
		id, try := second.take()
		tries[id] = try
		second.stop()
		w.answer("nack", suspects[0], 2) // which clears it
		for range 2 {
			id, try = w.take()
			tries[id] = try
		}
		if want := map[string]int{suspects[0]: 3, suspects[1]: 2, suspects[2]: 2}; !maps.Equal(tries, want) {
			t.Errorf("got the tries %v, want %v", tries, want)
		}
	})
}

func TestSuspectsThatWaitAreCountedAndPurgedAsWaiting(t *testing.T) {
	bt.Run(t, hermod.Options{AdminKey: adminKey}, func(t *testing.T, b *bt.Broker) {
		suspects, behind := suspect(t, b, 3), postJobs(b, 3, 4)
		w := dialAckWorker(t, b, "q", "&prefetch=10")
		w.expectJob(suspects[0], 2)
		w.expectJob(behind[0], 1)
		awaitJobs(t, b, 2, 2)
		eventually(t, "0 2", func() string { // a purge misses one that is on its way from the back end
			askAdmin[any](t, b, http.MethodDelete, "/admin/queues/q")
			return countJobs(t, b)
		})
	})
}

// The drops must follow each other closely. A worker that takes seconds over each is like one that a job kills, and gets the same job again.
func TestAWorkerThatKeepsDroppingKillsNoJobOfAHealthyOne(t *testing.T) {
	bt.Bubble(t, withoutPings(), func(t *testing.T, b *bt.Broker) {
		const jobs = 100
		suspect(t, b, jobs)
		healthy := dialAckWorker(t, b, "q", "")
		for done := range jobs {
			id, try := healthy.take()
			for drops := 0; drops < 6 && done < 10; drops++ { // all while the healthy one is at one job
				dropper := dialAckWorker(t, b, "q", "&prefetch=100")
				dropper.take()
				dropper.Close()
			}
			healthy.answer("ack", id, try)
		}
		awaitJobs(t, b, 0, 0)
	})
}

func TestBackOffGrowsWithFailuresAndNotWithTries(t *testing.T) {
	bt.Bubble(t, withoutPings(), func(t *testing.T, b *bt.Broker) {
		id, w := b.Post("/push/q", "job"), dialAckWorker(t, b, "q", "")
		try, wait := 0, time.Duration(0)
		for failures := range 5 {
			for _, verb := range []string{"return", "return", "nack"} {
				try++
				w.expectJobAfter(wait, id, try)
				w.answer(verb, id, try)
				wait = 0
			}
			wait = time.Second << failures
		}
		b.Dial("/pull/q/dead").Expect("job")
	})
}

func TestAnOKToAnAnswerComesOnceTheQueuesShowIt(t *testing.T) {
	bt.Run(t, hermod.Options{}, func(t *testing.T, b *bt.Broker) {
		w := dialAckWorker(t, b, "q", "")
		for range 20 {
			id := b.Post("/push/q", "job")
			w.expectJob(id, 1)
			w.Send("/multi/ack/pull/q?try=1&ref=r&id=" + id + "\r\n")
			w.ExpectEnvelope("/multi/ok/multi/ack/pull/q", "ref", "r")
			if got := countJobs(t, b); got != "0 0" {
				t.Fatalf("the jobs that wait and are taken count %s", got)
			}
		}
	})
}
