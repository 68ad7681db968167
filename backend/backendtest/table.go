package backendtest

import (
	"bytes"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/table"
	"github.com/hermod-broker/hermod/internal/wire"
)

func tableRules() []rule {
	return rulesOf[backend.Table]([]rule{
		{"WritesAreAppliedInOrderBeforeDone", writesAreAppliedInOrder},
		{"CatchUpTableBringsEveryAnsweredWrite", catchUpBringsEveryWrite},
		{"ARefusedWriteHarmsNoOther", refusalHarmsNoOther},
		{"OneOfRacingWritesWins", oneOfRacingWritesWins},
		{"TheLargestValueCanBeReplacedOverAndOver", largestValueIsReplaced},
		{"ABindingWriteKeepsItsPlace", bindingWriteKeepsItsPlace},
	})
}

// write is a set, with a condition if one is given.
func write(topic, body string, condition ...backend.ID) backend.TableWrite {
	w := table.Write{Op: table.Set, Message: backend.Message{Topic: topic, Body: []byte(body), Time: time.Now().UnixMilli()}, Run: 1}
	if len(condition) > 0 {
		w.If = &condition[0]
	}
	return backend.TableWrite{Item: w.Item()}
}

// startWrite returns what waits for the outcomes. It overwrites the items as soon as the broker might.
func (n *node) startWrite(writes ...backend.TableWrite) (wait func() []backend.TableWrite) {
	var calls atomic.Int32
	done := make(chan struct{})
	n.table.WriteTable(writes, func() {
		if calls.Add(1) > 1 {
			n.t.Error("done was called twice")
			return
		}
		for _, w := range writes {
			if clear(w.Item); w.Err == nil && (w.ID.Seq == 0 || w.ID.Seq > n.replica.Position().Seq) {
				n.t.Errorf("done was called before %v was applied", w.ID)
			}
		}
		close(done)
	})
	return func() []backend.TableWrite {
		n.t.Helper()
		select {
		case <-done:
		case <-time.After(patience):
			n.t.Fatal("done was not called")
		}
		return writes
	}
}

// lastID checks that the writes were all applied, in their order and after the given one.
func lastID(t *testing.T, after backend.ID, writes []backend.TableWrite) backend.ID {
	t.Helper()
	for i, w := range writes {
		if w.Err != nil || w.ID.Seq <= after.Seq {
			t.Fatalf("write %d has the id %v after %v, and the error %v", i, w.ID, after, w.Err)
		}
		after = w.ID
	}
	return after
}

// expectValue catches up on every node.
func (d deployment) expectValue(t *testing.T, topic string, id backend.ID, body string) {
	t.Helper()
	for i, n := range d {
		seen := make(chan backend.Message, 1)
		n.table.CatchUpTable(func(err error) {
			if err != nil {
				t.Errorf("CatchUpTable: %v", err)
			}
			seen <- n.replica.value(topic)
		})
		select {
		case m := <-seen:
			if m.ID != id || !bytes.Equal(m.Body, []byte(body)) {
				t.Fatalf("node %d has %v %.20q for %s, want %v %.20q", i, m.ID, m.Body, topic, id, body)
			}
		case <-time.After(patience):
			t.Fatal("done was not called")
		}
	}
}

func writesAreAppliedInOrder(t *testing.T, d deployment) {
	var calls []func() []backend.TableWrite
	for i := range 200 {
		calls = append(calls, d.node(0).startWrite(write("a", fmt.Sprint(i)), write("b", fmt.Sprint(i))))
	}
	var last backend.ID
	for _, wait := range calls {
		last = lastID(t, last, wait())
	}
	d.expectValue(t, "b", last, "199")
}

func catchUpBringsEveryWrite(t *testing.T, d deployment) {
	var last backend.ID
	d.expectValue(t, "a", last, "")
	for i := range 12 {
		last = lastID(t, last, d.node(i).startWrite(write("a", fmt.Sprint(i)))())
		d.expectValue(t, "a", last, fmt.Sprint(i))
	}
}

func refusalHarmsNoOther(t *testing.T, d deployment) {
	writes := d.node(0).startWrite(write("a", "first"), write("a", "refused", backend.ID{}), write("b", "behind it"))()
	if err := writes[1].Err; err == nil || wire.AsError(err).Code != wire.Conflict {
		t.Errorf("the write has the error %v, want the replica's", err)
	}
	d.expectValue(t, "a", writes[0].ID, "first")
	d.expectValue(t, "b", writes[2].ID, "behind it")
}

func oneOfRacingWritesWins(t *testing.T, d deployment) {
	var current backend.ID
	for range 5 {
		var calls []func() []backend.TableWrite
		for i := range 6 {
			calls = append(calls, d.node(i).startWrite(write("lock", fmt.Sprint(i), current)))
		}
		var winners []string
		for i, wait := range calls {
			if w := wait()[0]; w.Err == nil {
				winners, current = append(winners, fmt.Sprint(i)), w.ID
			}
		}
		if len(winners) != 1 {
			t.Fatalf("the winners are %q, want one", winners)
		}
		d.expectValue(t, "lock", current, winners[0])
	}
}

// It writes enough for a back end to make a snapshot, if it makes any.
func largestValueIsReplaced(t *testing.T, d deployment) {
	small := lastID(t, backend.ID{}, d.node(0).startWrite(write("small", "stays"))())
	last, body := small, ""
	for i := range 12 {
		body = strings.Repeat(string(rune('a'+i)), d.node(i).MaxMessage())
		last = lastID(t, last, d.node(i).startWrite(write("large", body))())
	}
	d.expectValue(t, "large", last, body)
	d.expectValue(t, "small", small, "stays")
}

func bindingWriteKeepsItsPlace(t *testing.T, d deployment) {
	binding := write("a", "binding")
	binding.Binding = true
	first, second := d.node(0).startWrite(write("a", "before"), binding), d.node(0).startWrite(write("a", "after"))
	d.expectValue(t, "a", lastID(t, lastID(t, backend.ID{}, first()), second()), "after")
}
