package chaos

import (
	"errors"
	"flag"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"
)

var (
	duration = flag.Duration("duration", 0, "for how long TestRandomFaults runs")
	seed     = flag.Uint64("seed", 0, "picks the faults and their victims; random by default")
	only     = flag.String("faults", "", "a regular expression for the names of the faults to cause; all by default")
	program  = flag.String("program", "", "the absolute path of another build of hermod to test")
)

// How long senders rest between bursts.
const (
	lightLoad = 100 * time.Millisecond
	heavyLoad = 10 * time.Millisecond
)

type scenario struct {
	name   string
	deploy func(testing.TB) deployment
	faults []fault
}

// together runs so many scenarios at once, whatever -parallel says. They mostly wait for timers, but their
// clients, proxies and NATS share this process, which a busy machine would starve if it had them all.
func together(t *testing.T, atOnce int, scenarios []scenario, test func(*testing.T, scenario, uint64)) {
	seed := *seed
	if seed == 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	t.Log("seed", seed)
	wanted, err := regexp.Compile(*only)
	must(t, err)
	var running sync.WaitGroup
	defer running.Wait()
	matched, places := false, make(chan struct{}, atOnce)
	for i, s := range scenarios {
		if s.faults = slices.DeleteFunc(s.faults, func(f fault) bool { return !wanted.MatchString(f.name) }); len(s.faults) > 0 {
			matched = true
			places <- struct{}{}
			running.Go(func() {
				defer func() { <-places }()
				t.Run(s.name, func(t *testing.T) { test(t, s, seed+uint64(i)<<32) })
			})
		}
	}
	if !matched {
		t.Errorf("no fault matches %q", *only)
	}
}

func TestEachFault(t *testing.T) {
	together(t, 3, []scenario{
		{"cluster loses a node", inCluster, []fault{killLeader, killFollower, freezeLeader, cutOffLeader}},
		{"cluster restarts", inCluster, []fault{restartInTurn, killAll, restore}},
		{"cluster's disks", inCluster, []fault{slowDisks, fillDisk, flapWorkers}},
		{"nats", onNATS, []fault{deleteLog, deleteJobs, killNode, restartNATS, cutOffNode}},
		{"data", onDisk, []fault{killAll, restartInTurn, restore, killAll, fillDisk, repeatAtOnce}},
		{"default", byDefault, []fault{killAll, restartInTurn, flapWorkers, fillDisk, repeatAtOnce}},
		{"memory", inMemory, []fault{killInMemory, stopInMemory}},
		{"links", linked, []fault{breakLinks, killUpstream, swallowLink, restartInTurn}},
		{"logs on nats", onNATS, []fault{changeLogs, changeLogs}},
		{"logs across links", linked, []fault{changeLogs, breakLinks, changeLogs}},
		{"slow link", linked, []fault{slowLink}},
	}, func(t *testing.T, s scenario, seed uint64) {
		r := begin(t, s.deploy(t), seed, lightLoad)
		for _, f := range s.faults {
			t.Logf("%s: %v", f.name, r.inflict(f))
		}
		r.judge()
	})
}

func TestRandomFaults(t *testing.T) {
	if *duration == 0 {
		t.Skip("`make chaos` runs this")
	}
	together(t, 6, []scenario{
		{"cluster", inCluster, []fault{
			killLeader, killFollower, stopLeader, freezeLeader, freezeFollower, cutOffLeader, cutOffFollower, restartInTurn, killAll, restore,
			slowDisks, fillDisk, repeatAfterBytes, flapWorkers, floodValues, changeLogs,
		}},
		{"nats", onNATS, []fault{
			killNode, freezeNode, cutOffNode, restartInTurn, killAll, restartNATS, deleteLog, deleteJobs, repeatAfterBytes, flapWorkers, floodValues, changeLogs,
		}},
		{"data", onDisk, []fault{killAll, restartInTurn, restore, fillDisk, repeatAfterBytes, flapWorkers, floodValues, changeLogs}},
		{"default", byDefault, []fault{killAll, restartInTurn, fillDisk, repeatAfterBytes, flapWorkers, floodValues, changeLogs}},
		{"links", linked, []fault{
			killEdge, freezeEdge, cutOffEdge, killUpstream, breakLinks, swallowLink, restartInTurn, killAll, restore,
			slowLink, fillDisk, repeatAfterBytes, repeatAfterMessages, flapWorkers, floodValues, changeLogs,
		}},
		{"memory", inMemory, []fault{killInMemory, stopInMemory, flapWorkers, floodValues}},
	}, func(t *testing.T, s scenario, seed uint64) {
		r := begin(t, s.deploy(t), seed, heavyLoad)
		counts, worst := make(map[string]int), make(map[string]impact)
		// Faults are dealt like cards, so that each has its turn before any has another.
		var deck []int
		for end := time.Now().Add(*duration); time.Now().Before(end) && !t.Failed(); deck = deck[1:] {
			if len(deck) == 0 {
				deck = r.random.Perm(len(s.faults))
			}
			time.Sleep(time.Duration(r.random.Int64N(int64(2 * time.Second))))
			f := s.faults[deck[0]]
			i, w := r.inflict(f), worst[f.name]
			t.Logf("%s: %v", f.name, i)
			if r.random.IntN(3) == 0 { // not always, or no fault would meet the ghosts of the last
				r.judgePresence()
			}
			counts[f.name]++
			worst[f.name] = impact{messagePause: max(w.messagePause, i.messagePause), jobPause: max(w.jobPause, i.jobPause)}
		}
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			t.Logf("%-24s %3d times, longest pause %5.2f s for messages and %5.2f s for jobs",
				name, counts[name], worst[name].messagePause.Seconds(), worst[name].jobPause.Seconds())
		}
		r.judge()
	})
}

// A broker without a disk cannot keep the promise that these tests hold the others to.
func TestBrokerThatForgetsIsCaught(t *testing.T) {
	r := begin(t, inMemory(t), 1, lightLoad)
	r.inflict(killAll)
	r.stopSenders()
	r.markEnd()
	r.dismiss()
	if err := r.crowd.check(); !errors.Is(err, errFalseLoss) {
		t.Errorf("got %v, want %v", err, errFalseLoss)
	}
	if r.crowd.book.breach == nil {
		t.Error("no client noticed that the values are gone")
	}
	r.crowd.book.breach = nil
	r.end()
}

// BenchmarkLeaderPause reports for how long a cluster of three answers no message when the
// leader of its log goes. Elections are random, so give it -benchtime 10x.
func BenchmarkLeaderPause(b *testing.B) {
	for _, f := range []fault{{"killed", killLeader.do}, {"stopped", stopLeader.do}} {
		b.Run(f.name, func(b *testing.B) {
			r := begin(b, inCluster(b), 1, heavyLoad)
			var pauses []time.Duration
			for b.Loop() {
				pauses = append(pauses, r.inflict(f).messagePause)
			}
			r.judge()
			slices.Sort(pauses)
			b.ReportMetric(0, "ns/op")
			for unit, i := range map[string]int{"min-ms": 0, "median-ms": len(pauses) / 2, "max-ms": len(pauses) - 1} {
				b.ReportMetric(float64(pauses[i].Milliseconds()), unit)
			}
		})
	}
}
