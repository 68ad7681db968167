package chaos

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// patience bounds every wait. Recovery takes a small part of it.
const patience = 90 * time.Second

// run is a deployment under load. Its methods are for the test's goroutine.
type run struct {
	deployment
	t      testing.TB
	crowd  *crowd
	random *rand.Rand
	// dismiss ends the clients, and waits for them.
	dismiss func()
	// uncaused has the reasons why faults could not be caused.
	uncaused []string
	names    int // given out so far
	// hasState is false for an older program that has no values, revocations, presence or calls.
	hasState bool
	revoked  []string // tokens
}

// begin starts the nodes and their clients. Senders rest that long between bursts.
func begin(t testing.TB, d deployment, seed uint64, rest time.Duration) *run {
	r := &run{deployment: d, t: t, crowd: newCrowd(d.nodes, rest), random: rand.New(rand.NewPCG(seed, 0))}
	ctx, cancel := context.WithCancel(t.Context())
	r.dismiss = func() {
		cancel()
		r.crowd.running.Wait()
	}
	r.startAll()
	r.awaitNodes()
	r.crowd.startReceivers(ctx, r.random)
	r.awaitRound(0)
	r.crowd.startSenders(ctx, r.random)
	if r.hasState = *program == "" || d.nodes[0].status(ctx, http.MethodPost, "/set/probe") != http.StatusNotFound; r.hasState {
		r.crowd.startState(ctx, r.random)
		r.crowd.startPresence(ctx, r.random)
		r.crowd.startCalls(ctx, r.random)
		r.crowd.startLogs(ctx, r.random)
	}
	r.settle()
	return r
}

func (r *run) startAll() {
	for _, n := range r.nodes {
		n.start()
	}
}

// await polls until nothing is amiss.
func (r *run) await(amiss func() string) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		what := amiss()
		if what == "" {
			return
		}
		for _, n := range r.nodes {
			if n.process != nil && n.process.Exited() {
				r.abort("node " + n.name + " has exited")
			}
		}
		if time.Now().After(deadline) {
			r.abort(fmt.Sprintf("after %v: %s", patience, what))
		}
	}
}

// newName is for a topic, a queue or a key that the run has not used.
func (r *run) newName(kind string) string {
	r.names++
	return fmt.Sprint(kind, r.names)
}

// post repeats a send until it is answered, and returns its id.
func (r *run) post(n *node, path, body string) (id string) {
	r.t.Helper()
	r.await(func() string {
		var status int
		if status, id = n.request(r.t.Context(), http.MethodPost, path, body); status != http.StatusOK {
			return fmt.Sprintf("POST %s on node %s gives %d", path, n.name, status)
		}
		return ""
	})
	return id
}

// visit gives use new connections to a node until it has no error.
func (r *run) visit(n *node, use func(context.Context, link) error) {
	r.t.Helper()
	r.await(func() string {
		l, err := dial(r.t.Context(), n, longestWait)
		if err == nil {
			defer l.drop()
			err = use(r.t.Context(), l)
		}
		if err != nil {
			return "on node " + n.name + ": " + err.Error()
		}
		return ""
	})
}

// cannot records that a fault could not be caused, so that the run does not count as passed.
func (r *run) cannot(format string, args ...any) {
	if why := fmt.Sprintf(format, args...); !slices.Contains(r.uncaused, why) {
		r.uncaused = append(r.uncaused, why)
	}
}

func (r *run) abort(why string) {
	r.t.Helper()
	r.t.Error(why)
	r.end()
	r.t.FailNow()
}

// end kills what is left, and shows the nodes' logs if the test has failed.
func (r *run) end() {
	const shown = 100
	r.dismiss()
	if r.crowd.book.breach != nil {
		r.t.Error(r.crowd.book.breach)
	}
	for _, n := range r.nodes {
		if n.process != nil {
			n.kill()
		}
		if r.t.Failed() {
			lines := withoutRepeats(n.log())
			r.t.Logf("node %s:\n%s", n.name, strings.Join(lines[max(len(lines)-shown, 0):], "\n"))
		}
	}
}

// withoutRepeats splits a log, and drops the lines that are like a recent one but for their time.
// The retries of a node that is stuck would otherwise push out what led to them.
func withoutRepeats(log string) (lines []string) {
	const recent = 6
	for line := range strings.SplitSeq(log, "\n") {
		_, event, _ := strings.Cut(line, " ")
		if !slices.ContainsFunc(lines[max(len(lines)-recent, 0):], func(kept string) bool { return strings.HasSuffix(kept, " "+event) }) {
			lines = append(lines, line)
		}
	}
	return lines
}

// awaitCrowd is await with the crowd locked.
func (r *run) awaitCrowd(amiss func(*crowd) string) {
	r.t.Helper()
	r.await(func() (what string) {
		r.crowd.locked(func() { what = amiss(r.crowd) })
		return what
	})
}

// awaitNodes waits for each node that is up to be ready, and to take a message and a job.
func (r *run) awaitNodes() {
	r.t.Helper()
	for _, n := range r.nodes {
		if n.process != nil {
			r.awaitStatus(n, http.MethodGet, "/readyz", http.StatusOK)
			r.awaitStatus(n, http.MethodPost, "/pub/probe", http.StatusOK)
			r.awaitStatus(n, http.MethodPost, "/push/probe", http.StatusOK)
		}
	}
}

func (r *run) awaitStatus(n *node, method, path string, want int) {
	r.t.Helper()
	r.await(func() string {
		if got := n.status(r.t.Context(), method, path); got != want {
			return fmt.Sprintf("%s %s on node %s gives %d, want %d", method, path, n.name, got, want)
		}
		return ""
	})
}

func (r *run) nextRound() (round int) {
	r.crowd.locked(func() {
		r.crowd.round++
		round = r.crowd.round
	})
	return round
}

// awaitRound waits for the progress of all clients but those that are bound to a node away.
func (r *run) awaitRound(round int, away ...*node) {
	r.t.Helper()
	r.awaitCrowd(func(c *crowd) string {
		behind := maps.Clone(c.progress)
		maps.DeleteFunc(behind, func(_ string, progress int) bool { return progress >= round })
		for _, n := range away {
			delete(behind, subscriberName(slices.Index(r.nodes, n)))
		}
		if len(behind) > 0 {
			return fmt.Sprintf("these clients have not reached round %d: %v", round, behind)
		}
		return ""
	})
}

// carryOnWithout waits until the other nodes have served every client that may use them.
func (r *run) carryOnWithout(n *node) {
	r.t.Helper()
	r.awaitRound(r.nextRound(), n)
	r.revoke(r.nodes[(slices.Index(r.nodes, n)+1)%len(r.nodes)])
}

// settle waits until all nodes serve, and new messages have reached all subscribers.
func (r *run) settle() {
	r.t.Helper()
	r.awaitNodes()
	r.awaitRound(r.nextRound())
}

func (r *run) awaitJobs() {
	r.t.Helper()
	var sends []send
	r.crowd.locked(func() { sends = r.crowd.sends })
	r.awaitCrowd(func(c *crowd) string {
		if open := c.unfinished(sends); open != nil {
			return fmt.Sprintf("%d jobs are not finished, from %s", len(open), open[0])
		}
		return ""
	})
}

// endanger lets the next destruction take what is answered from now on.
func (r *run) endanger(what cargo) { r.crowd.locked(func() { r.crowd.endangered = what }) }

// destroy excuses the losses that come of do, and no others. Every subscriber must be
// told if messages are among them.
func (r *run) destroy(what cargo, do func()) {
	r.t.Helper()
	r.endanger(what)
	r.settle()
	if what&jobs != 0 {
		r.awaitJobs()
	}
	r.crowd.locked(func() {
		if r.crowd.destroyed, r.crowd.ledger.suspended = what, what&jobs != 0; what&jobs != 0 {
			r.crowd.lastJobsDoom = r.crowd.doom
		}
	})
	do()
	r.settle()
	r.crowd.locked(func() {
		for name, events := range r.crowd.transcripts {
			told := slices.ContainsFunc(events, func(e event) bool { return e.lost == "reset" && e.doom == r.crowd.doom })
			if what&messages != 0 && !told {
				r.t.Errorf("%s was not told of the reset", name)
			}
		}
		r.crowd.ledger.resume()
		r.crowd.doom, r.crowd.endangered, r.crowd.destroyed, r.crowd.spared = r.crowd.doom+1, 0, 0, false
	})
}

// impact is what a fault looked like to the clients.
type impact struct {
	// The longest time in which no message, or no job, was answered to any sender.
	messagePause, jobPause time.Duration
	symptoms               map[string]int
}

func (i impact) String() string {
	return fmt.Sprintf("messages paused %v, jobs %v; clients saw %v",
		i.messagePause.Round(time.Millisecond), i.jobPause.Round(time.Millisecond), i.symptoms)
}

// inflict returns once the deployment has recovered from the fault.
func (r *run) inflict(f fault) (i impact) {
	r.t.Helper()
	r.revoke(r.anyNode())
	c := r.crowd
	c.locked(func() {
		now := time.Now()
		c.answers, c.symptoms = map[cargo][]time.Time{messages: {now}, jobs: {now}}, make(map[string]int)
	})
	f.do(r)
	r.settle()
	c.locked(func() {
		i = impact{longestPause(c.answers[messages]), longestPause(c.answers[jobs]), maps.Clone(c.symptoms)}
	})
	return i
}

func longestPause(times []time.Time) (longest time.Duration) {
	for i := 1; i < len(times); i++ {
		longest = max(longest, times[i].Sub(times[i-1]))
	}
	return longest
}

// stopSenders waits until all that they have sent is answered.
func (r *run) stopSenders() {
	r.t.Helper()
	r.crowd.locked(func() { r.crowd.resting = true })
	r.awaitCrowd(func(c *crowd) string {
		if c.sending > 0 {
			return fmt.Sprint(c.sending, " senders have no answer")
		}
		return ""
	})
}

// markEnd publishes one more message, and waits for it to reach every subscriber.
func (r *run) markEnd() {
	r.t.Helper()
	round := r.nextRound()
	marker := &sender{crowd: r.crowd, name: "marker", kind: messages, began: round}
	marker.burst = []send{{sender: marker.name, body: fmt.Sprint("marker.r", round)}}
	r.visit(r.nodes[0], func(ctx context.Context, l link) error {
		return marker.visit(ctx, l, func() bool { return marker.burst != nil })
	})
	r.crowd.locked(func() {
		maps.DeleteFunc(r.crowd.progress, func(name string, _ int) bool { return r.crowd.transcripts[name] == nil })
	})
	r.awaitRound(round)
}

// judge ends the run, and fails the test if the promise was broken. A fault that could not be
// caused makes it a skip, or with CI=true a failure.
func (r *run) judge() {
	r.t.Helper()
	r.stopSenders()
	r.awaitJobs()
	if r.hasState {
		r.judgeState()
		r.judgePresence()
		r.judgeCalls()
		r.judgeLogs()
	}
	r.markEnd()
	r.dismiss()
	r.t.Log(&r.crowd.history)
	if err := r.crowd.check(); err != nil {
		r.t.Error(err)
	}
	if r.crowd.surprise != nil {
		r.t.Errorf("a client got what no fault explains: %v", r.crowd.surprise)
	}
	if r.crowd.ledger.confirmed == 0 {
		r.t.Error("no ack was confirmed")
	}
	r.end()
	if why := strings.Join(r.uncaused, "; "); why != "" && os.Getenv("CI") == "true" {
		r.t.Error("not every fault was caused:", why)
	} else if why != "" {
		r.t.Skip("not every fault was caused:", why)
	}
}
