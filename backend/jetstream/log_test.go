package jetstream

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
	"github.com/hermod-broker/hermod/internal/data/dedupe"
	"github.com/hermod-broker/hermod/internal/wire/codec"
)

func TestBreakInTheLogBeginsANewHistory(t *testing.T) {
	t.Parallel()
	regrow := func(e *engine) {
		other := e.join(Options{})
		for range 20 {
			check(e.t, other.catchUp())
		}
	}
	remove := func(e *engine) { check(e.t, e.admin.DeleteStream(e.t.Context(), logStream)) }
	for name, c := range map[string]struct {
		restore bool
		damage  func(*engine)
	}{
		"deleted":              {damage: remove},
		"deleted and regrown":  {damage: func(e *engine) { remove(e); regrow(e) }},
		"purged":               {damage: func(e *engine) { regrow(e); check(e.t, e.stream(logStream).Purge(e.t.Context())) }},
		"restored":             {restore: true, damage: func(*engine) {}},
		"restored and regrown": {restore: true, damage: regrow},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := startEngine(t)
			n := e.join(Options{})
			old, restore, survivors := n.send(messages("t", "old")...), func() {}, []string{}
			if c.restore {
				restore, survivors = e.backUp(), []string{"old"}
			}
			var lost []backend.ID
			for range 5 {
				lost = append(lost, n.send(messages("t", "lost")...))
			}

			mend := n.link.cut()
			restore()
			c.damage(e)
			mend()
			n.expectLog(2, survivors...)
			fresh := n.send(messages("t", "fresh")...)
			n.expectLog(2, append(survivors, "fresh")...)

			if c.restore {
				n.expectStanding(old, backend.Known)
			} else {
				lost = append(lost, old)
			}
			n.expectStanding(fresh, backend.Known)
			for _, id := range lost {
				n.expectStanding(id, backend.Foreign, backend.Forgotten)
			}
		})
	}
}

func TestEntriesDiscardedBeforeTheyAreReadAreABreak(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n, other := e.join(Options{}), e.join(Options{})
	before := n.send(messages("t", "before")...)
	mend := n.link.cut()
	other.send(messages("t", "first")...)
	missed := other.send(messages("t", "missed")...)
	other.send(messages("t", "last")...)
	check(t, e.stream(logStream).Purge(t.Context(), jetstream.WithPurgeSequence(missed.Seq>>placeBits+1)))
	mend()
	n.expectLog(2, "last")
	n.expectStanding(before, backend.Forgotten)
	other.expectLog(1, "before", "first", "missed", "last")
}

func TestEntryThatIsAcknowledgedAndLostFailsItsSenderPromptly(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n := e.join(Options{})
	n.stalled.Lock()
	n.CatchUp(func(error) {})
	// These are more than a stalled reader is sent, so the last is stored and unread.
	const count = 24
	outcome := make(chan error, 1)
	for i := range count {
		n.Append(messages("t", strings.Repeat("x", n.MaxMessage())), func(_ int, err error) {
			if i == count-1 {
				outcome <- err
			}
		})
	}
	eventually(t, "all is stored", func() bool { return e.state(logStream).Bytes > count*uint64(n.MaxMessage()) })
	last := e.state(logStream).LastSeq
	eventually(t, "a tick shows that the node has the acknowledgement", func() bool { return e.state(logStream).LastSeq > last })
	check(t, e.admin.DeleteStream(t.Context(), logStream))
	n.stalled.Unlock()
	eventually(t, "the sender is answered", func() bool { return len(outcome) > 0 })
	if <-outcome == nil {
		t.Error("a message that is in no history was accepted")
	}
	n.expectLog(2)
}

func TestRestartsKeepIDsAndKeys(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n := e.join(Options{})
	dropped := n.send(messages("t", "dropped")...)
	first, job := n.send(keyed("t", "a")), n.push(keyed("q", "j"))
	check(t, e.stream(logStream).Purge(t.Context(), jetstream.WithPurgeSequence(first.Seq>>placeBits)))
	e.stop()
	e.start()
	n.expectLog(1, "dropped", "a")
	n.stop()

	n = e.join(Options{})
	if again, jobAgain := n.send(keyed("t", "a")), n.push(keyed("q", "j")); again != first || jobAgain != job {
		t.Errorf("the repeats got %v and %v, want %v and %v", again, jobAgain, first, job)
	}
	n.expectLog(1, "a")
	n.expectStanding(first, backend.Known)
	n.expectStanding(dropped, backend.Forgotten)
	for _, id := range []backend.ID{{}, {Seq: first.Seq + 1, Mark: first.Mark}, {Seq: first.Seq, Mark: first.Mark + 1}, {Seq: 1 << 60, Mark: first.Mark}} {
		n.expectStanding(id, backend.Foreign)
	}
}

func TestStreamHoldsTheKeysFromBeforeTheWindow(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	must(e.admin.CreateStream(t.Context(), jetstream.StreamConfig{Name: logStream, Subjects: []string{"hermod.log"}, MaxAge: 2 * time.Minute}))
	n := e.join(Options{})
	if age := e.stream(logStream).CachedInfo().Config.MaxAge; age < n.node.Retain+dedupe.Lifetime {
		t.Errorf("the stream keeps entries for %v, with a window of %v", age, n.node.Retain)
	}
}

func TestPositionOutlivesItsEntry(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n := e.join(Options{})
	id := n.send(messages("t", "quiet")...)
	n.until("a tick moves the head", func() bool { return n.head.Seq > id.Seq })
	check(t, e.stream(logStream).Purge(t.Context(), jetstream.WithPurgeSequence(id.Seq>>placeBits+1)))
	n.expectLog(1, "quiet")
	n.expectStanding(id, backend.Known)
}

func TestMalformedEntryIsABreakInTheLogAndPassedOverAmongJobs(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n := e.join(Options{})
	for i, junk := range []string{"", "junk", "Hm\x01writer..\x01\x00\x09short", "Hm\x01writer..\x01\x00\x02\xff\xff"} {
		before := n.send(messages("t", "before")...)
		n.push(messages("q", "before")...)
		must(e.admin.Publish(t.Context(), "hermod.log", []byte(junk)))
		must(e.admin.Publish(t.Context(), "hermod.jobs", []byte(junk)))
		n.push(messages("q", "after")...)
		n.expectLog(i + 2)
		n.expectStanding(before, backend.Forgotten)
		n.pull("q", "before", "after")
	}
}

func TestHolesAreBreaksInTheLogAndPassedOverAmongJobs(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	first := e.join(Options{})
	first.push(messages("q", "before")...)
	for range 2 {
		message, job := first.send(messages("t", "deleted")...), first.push(messages("q", "deleted")...)
		first.send(messages("t", "after")...)
		first.push(messages("q", "after")...)
		check(t, e.stream(logStream).DeleteMsg(t.Context(), message.Seq>>placeBits))
		check(t, e.stream(jobsStream).DeleteMsg(t.Context(), job.Seq>>placeBits))
	}
	first.stop()
	n := e.join(Options{})
	n.expectLog(3, "after")
	n.pull("q", "before", "after", "after")
}

func TestMessageThatCannotBeReadBackIsNotAccepted(t *testing.T) {
	t.Parallel()
	n := startEngine(t).join(Options{})
	if n.try(n.Append, messages("", "no topic")) == nil || n.try(n.Push, messages("", "no queue")) == nil {
		t.Error("it was accepted")
	}
}

func TestBatchLargerThanAnEntry(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n, other := e.join(Options{}), e.join(Options{})
	var bodies []string
	for i := range 30 {
		bodies = append(bodies, fmt.Sprint(i, strings.Repeat("x", 100<<10)))
	}
	last := n.send(messages("t", bodies...)...)
	other.expectLog(1, bodies...)
	other.expectStanding(last, backend.Known)
	n.push(messages("q", bodies...)...)

	// The small jobs would fit, but are behind one that does not.
	accepted := make(chan int, 1)
	n.Push(messages("q", append(bodies, "small", "small")...), func(count int, _ error) { accepted <- count })
	bodies = append(bodies, bodies[:<-accepted]...)
	if len(bodies) != 40 {
		t.Fatalf("a queue of 4 MiB holds %d jobs of 100 KiB", len(bodies))
	}
	n.push(messages("q", "marker")...)
	other.pull("q", append(bodies, "marker")...)
}

func TestLogIsUnmovedByTimestampsThatStepBackOrLeap(t *testing.T) {
	n, l := &node{t: t}, new(log)
	l.init(backend.Node{Follower: n, Logger: discard()}, journal.Config{})
	for i, hours := range []int64{100, 1, 5000, 5000, 2} {
		var item codec.Writer
		item.Message(new(keyed("t", "repeated")), nil)
		item.Message(&messages("t", "plain")[0], nil)
		(*logReader)(l).Apply(&journal.Entry{Seq: uint64(i + 1), Time: hours * int64(time.Hour), Items: []journal.Item{{Data: item}}})
	}
	if n.histories != 1 || len(n.recorded) != 6 {
		t.Fatalf("%d messages in history %d, want the repeated one once and five others in the first", len(n.recorded), n.histories)
	}
	for i, m := range n.recorded {
		if l.Locate(m.ID) != backend.Known || i > 0 && m.ID.Seq <= n.recorded[i-1].ID.Seq {
			t.Errorf("%v is unknown or out of order", m.ID)
		}
	}
}

// A node with a fast clock sends, another writes before it has read that, and the stream
// is cut between the two.
func TestHistoryBeginsAfterEveryTimeThatIsMissing(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	fast, unaware := e.join(Options{}), e.join(Options{})
	unaware.stalled.Lock()
	fast.send(messages("t", "stalls the other's reader")...)
	ahead := backend.Message{Topic: "t", Time: time.Now().Add(time.Hour).UnixMilli()}
	fast.send(ahead)

	cut := e.state(logStream).LastSeq + 1
	unaware.CatchUp(func(error) {})
	eventually(t, "the other node has written", func() bool { return e.state(logStream).LastSeq >= cut })
	unaware.stalled.Unlock()
	fast.send(messages("t", "kept")...)
	check(t, e.stream(logStream).Purge(t.Context(), jetstream.WithPurgeSequence(cut)))

	fresh := e.join(Options{})
	fresh.expectLog(1, "kept")
	fresh.locked(func() {
		if fresh.began.UnixMilli() <= ahead.Time {
			t.Errorf("the history begins at %v, though a message from %v is missing", fresh.began, time.UnixMilli(ahead.Time))
		}
	})
}

func TestNodeThatDoesNotReadKnowsSinceWhenItIsBehind(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n, other := e.join(Options{}), e.join(Options{})
	n.stalled.Lock()
	other.send(messages("t", "late")...)
	n.until("it is well behind", func() bool { return !n.behind.IsZero() && time.Since(n.behind) > 2*journal.TickPeriod })
	n.stalled.Unlock()
	n.until("it has caught up", func() bool { return n.behind.IsZero() })
	n.expectLog(1, "late")
}

func TestTrailForgetsItsOldest(t *testing.T) {
	id := func(seq uint64) backend.ID { return idAt(&journal.Entry{Seq: seq, Time: int64(seq)}, 0) }
	tr := trail{limit: 2, first: 1}
	for seq := range uint64(3) {
		tr.add(id(seq + 1))
	}
	for seq, want := range []backend.Standing{backend.Foreign, backend.Forgotten, backend.Known, backend.Known, backend.Foreign} {
		if got := tr.locate(id(uint64(seq))); got != want {
			t.Errorf("entry %d: got %d, want %d", seq, got, want)
		}
	}
}
