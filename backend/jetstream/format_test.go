package jetstream

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
)

// formats returns what a node of the first release goes by: the stream's metadata at its start,
// and then the version of each entry. It stops at any above 1.
func (e *engine) formats(name string) (label string, lastEntry byte) {
	stream := e.stream(name)
	last := must(stream.GetLastMsgForSubject(e.t.Context(), stream.CachedInfo().Config.Subjects[0]))
	return stream.CachedInfo().Config.Metadata["hermod_format"], last.Data[len("Hm")]
}

func (e *engine) expectFormat(want byte) {
	e.t.Helper()
	for _, name := range []string{logStream, jobsStream} {
		if label, entry := e.formats(name); label != string('0'+rune(want)) || entry != want {
			e.t.Errorf("%s has the format %s, and its last entry %d; want %d", name, label, entry, want)
		}
	}
}

// A node that has opened no table writes just what one of the first release does.
func TestRollingUpgrade(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	old := []*node{e.join(Options{}), e.join(Options{})}
	old[0].push(messages("q", "from before")...)
	old[0].stop()

	n := e.joinWithTable(Options{})
	n.set("a", "during the upgrade")
	n.send(messages("t", "from the new")...)
	old[1].expectLog(1, "from the new")
	n.Finish(n.pull("q", "from before")[0])
	if err := n.revoke(); !errors.Is(err, errMixed) {
		t.Fatalf("a revocation beside an old node: %v", err)
	}
	e.expectFormat(1)

	old[1].leave()
	last := e.joinWithTable(Options{})
	check(t, n.revoke())
	eventually(t, "the other node writes the new format", func() bool {
		return !slices.ContainsFunc(last.journals, func(j *journal.Journal) bool { return !j.Raised() })
	})
	last.expectValue("a", "during the upgrade")
	last.push(messages("r", "from another")...)
	last.send(messages("t", "from another")...)
	e.expectFormat(2)

	without := e.newNode(Options{})
	check(t, without.start())
	eventually(t, "a node without a table names what it lacks", func() bool { return errors.Is(without.Ready(), errTableNeeded) })
	eventually(t, "it stores nothing", func() bool {
		refusals := make(chan error, 1)
		without.Append(messages("t", "from a revoked token"), func(_ int, err error) { refusals <- err })
		return errors.Is(<-refusals, errTableNeeded)
	})
	without.mu.Lock()
	defer without.mu.Unlock()
	if without.reached {
		t.Error("it has served")
	}
}

func TestNoNodeOfTheFirstReleaseSeesADelayACancelOrARequeue(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	old, n := e.join(Options{}), e.joinWithTable(Options{})
	id := n.push(messages("q", "plain")...)
	attempts := map[string]func() error{
		"delay": func() error { return n.try(n.Push, []backend.Message{{Topic: "q", DelayMillis: 1 << 30}}) },
		"tries": func() error { return n.try(n.Push, []backend.Message{{Topic: "r", MostFailures: 1}}) },
		"cancel": func() error {
			result := make(chan error, 1)
			n.Cancel("another", id, "", func(_ bool, err error) { result <- err })
			return <-result
		},
		"requeue": func() error {
			_, err := n.Requeue(t.Context(), "q/dead", "q", backend.ID{})
			return err
		},
	}
	for name, attempt := range attempts {
		if err := attempt(); err == nil || !strings.Contains(err.Error(), "upgrade every node first") {
			t.Errorf("%s beside an old node: %v", name, err)
		}
	}
	n.push(messages("q", "behind the refusals")...)
	n.send(messages("t", "message")...)
	e.expectFormat(1)
	old.pull("q", "plain", "behind the refusals")

	old.leave()
	for _, attempt := range attempts {
		check(t, attempt())
	}
	e.expectFormat(2)
}

func TestBesideANodeOfTheFirstReleaseAJobWaitsForNoWorker(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	old, n := e.join(Options{}), e.joinWithTable(Options{})
	n.push(messages("q", "job")...)
	n.Settle(n.pull("q", "job")[0], backend.Verdict{Outcome: backend.Retry, Hold: backend.Hold{Worker: 1, Linger: time.Hour}}, func(error) {})
	old.pull("q", "job")
	n.send(messages("t", "message")...)
	e.expectFormat(1)
}

func TestANodeWithoutATableCountsUntilItHasLeftOrLongBeenSilent(t *testing.T) {
	const old, upgraded = 1, 2
	for name, farewell := range map[string][]byte{"silent": nil, "left": opLeave.writer()} {
		var c census
		r := newReplica()
		read := func(writer uint64, stamp int64, items ...[]byte) {
			e := entryOf(r.seq+1, writer, 0, items...)
			e.Time, e.Stamp = int64(e.Seq)*int64(time.Second), stamp
			r.apply(e)
			c.note(e, r.writers)
		}
		read(old, 0, farewell)
		read(old, 0)
		for silence := time.Second; silence < 2*goneAfter; silence += time.Second {
			read(upgraded, journal.TableFormat)
			if err, want := c.check(r), farewell == nil && silence < goneAfter; (err != nil) != want {
				t.Fatalf("%s for %v: got %v", name, silence, err)
			}
		}
	}
}

func TestARaiseThatWasCutShortIsFinished(t *testing.T) {
	t.Parallel()
	for name, steps := range map[string]func(*node){
		"one entry": func(n *node) {
			n.journal.Raise()
			must(n.await(t.Context(), nil))
		},
		"one label": func(n *node) { check(n.t, n.log.journal.Label(t.Context())) },
	} {
		t.Run(name, func(t *testing.T) {
			e := startEngine(t)
			n := e.joinWithTable(Options{})
			n.send(messages("t", "before")...)
			n.push(messages("q", "before")...)
			steps(n)
			n.crash()

			n = e.joinWithTable(Options{})
			check(t, n.revoke())
			e.expectFormat(2)
			n.expectLog(1, "before")
			n.pull("q", "before")
		})
	}
}

func TestARaiseThatIsRefusedStoresNothingAndHoldsUpNothing(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n := e.joinWithTable(Options{Raising: func(int) error { return errors.New("no marker") }})
	if err := n.revoke(); err == nil || !strings.Contains(err.Error(), "no marker") {
		t.Errorf("got %v, want the cause", err)
	}
	n.expectValue(revocation, "")
	n.set("a", "value")
	e.expectFormat(1)
}

func TestEntriesAloneKeepOutTheFirstReleaseIfNoStreamMayBeUpdated(t *testing.T) {
	t.Parallel()
	e := denying(t, "$JS.API.STREAM.UPDATE.*")
	check(t, e.joinWithTable(Options{}).revoke())
	for _, name := range []string{logStream, jobsStream} {
		if _, entry := e.formats(name); entry != 2 {
			t.Errorf("the last entry of %s has the format %d", name, entry)
		}
	}
}

// leave stops the node once the others can read that it has left. A mere stop waits only briefly for that.
func (n *node) leave() {
	must(n.await(n.t.Context(), opLeave.writer()))
	n.stop()
}
