package outbox_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/hermod-broker/hermod/internal/data/outbox"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	unit  = 256 // the smallest buffer
	limit = 4 * unit
)

type receipt struct{ written, returned atomic.Int32 }

func (r *receipt) Done(written bool) {
	if written {
		r.written.Add(1)
	} else {
		r.returned.Add(1)
	}
}

func (r *receipt) expect(t *testing.T, written, returned int32) {
	t.Helper()
	if r.written.Load() != written || r.returned.Load() != returned {
		t.Fatalf("written %d times and returned %d, want %d and %d", r.written.Load(), r.returned.Load(), written, returned)
	}
}

// box is an outbox whose transport is the test.
type box struct {
	outbox.Outbox
	group   *outbox.Group
	vector  outbox.Vector
	refills int
}

func newGroup() *outbox.Group { return outbox.NewGroup(limit, 1<<30, func() {}) }

func newBox(g *outbox.Group) *box {
	b := &box{group: g}
	b.Init(g)
	b.SetSource(b)
	b.Start(b)
	return b
}

func (b *box) Refill() { b.refills++ }

func (*box) Flush(*outbox.Vector) {}

func (b *box) offer(text string, r outbox.Receipt) bool {
	buffer := b.group.NewBuffer(len(text))
	defer b.group.Recycle(buffer)
	buffer.Bytes, buffer.Receipt = append(buffer.Bytes, text...), r
	return b.Offer(buffer)
}

func (b *box) expectNext(t *testing.T, withReceipts bool, want string) {
	t.Helper()
	if got := bytes.Join(b.Next(&b.vector, 1<<20, withReceipts), nil); string(got) != want {
		t.Fatalf("next is %q, want %q", got, want)
	}
}

func expectUsed(t *testing.T, g *outbox.Group, want int64) {
	t.Helper()
	if got := g.Used(); got != want {
		t.Fatalf("%d bytes are in use, want %d", got, want)
	}
}

func TestOutputKeepsItsOrderAcrossShortWrites(t *testing.T) {
	b := newBox(newGroup())
	b.offer("one ", nil)
	b.Answer([]byte("two "))
	b.expectNext(t, true, "one two ")
	b.Answer([]byte("three ")) // joins a buffer that is being written
	b.Wrote(8)
	b.Seal([]byte("end"))
	b.Answer([]byte("late"))
	if b.offer("late", nil) {
		t.Fatal("a sealed outbox took a buffer")
	}
	b.expectNext(t, true, "three end")
	if state := b.Wrote(9); state != outbox.Finished {
		t.Fatalf("the state is %d", state)
	}
	expectUsed(t, b.group, 0)
}

func TestAFullOutboxDeclinesAndAsksForMoreAtHalf(t *testing.T) {
	b := newBox(newGroup())
	for i := range 5 {
		if b.offer("x", nil) != (i < 4) {
			t.Fatalf("offer %d was judged wrongly", i)
		}
	}
	b.RequestRefill()
	for i, want := range []int{0, 0, 1, 1} {
		b.expectNext(t, true, "xxxx"[i:])
		if b.Wrote(1); b.refills != want {
			t.Fatalf("%d refills with %d buffers left, want %d", b.refills, 4-i, want)
		}
	}
	if !b.offer(strings.Repeat("x", 10*limit), nil) || b.Fits(1) {
		t.Fatal("an empty outbox must take one buffer of any size, and then no more")
	}
}

func TestAnswersClogUntilTheyAreWritten(t *testing.T) {
	b := newBox(newGroup())
	size := 0
	for ; !b.Clogged(); size++ {
		if b.Answer([]byte("x")); size > limit {
			t.Fatal("not clogged past the limit")
		}
	}
	b.expectNext(t, true, strings.Repeat("x", size))
	if b.Wrote(size); b.Clogged() {
		t.Fatal("still clogged")
	}
}

func TestASharedBufferCountsOnceAndOutlivesItsFirstReader(t *testing.T) {
	g := newGroup()
	first, second := newBox(g), newBox(g)
	buffer := g.NewBuffer(6)
	buffer.Bytes = append(buffer.Bytes, "shared"...)
	first.Offer(buffer)
	second.Offer(buffer)
	g.Recycle(buffer)
	expectUsed(t, g, unit)
	first.Abandon()
	second.expectNext(t, true, "shared")
	second.Wrote(6)
	expectUsed(t, g, 0)
}

func TestTheTotalFirstTightensAndThenOverflows(t *testing.T) {
	overflows := 0
	g := outbox.NewGroup(limit, 3*unit, func() { overflows++ })
	for i, want := range []int{0, 0, 0, 1} {
		b := newBox(g)
		if !b.offer("x", nil) || b.Fits(1) != (i == 0) || overflows != want {
			t.Fatalf("with %d buffers: room for another is %t, after %d overflows", i+1, b.Fits(1), overflows)
		}
	}
}

func TestRecallTakesBackOnlyJobsNotBegun(t *testing.T) {
	b := newBox(newGroup())
	var begun, waiting receipt
	b.offer("begun ", &begun)
	b.offer("waiting ", &waiting)
	b.offer("plain", nil)
	b.expectNext(t, false, "")
	b.Wrote(0)
	b.expectNext(t, true, "begun waiting plain")
	b.Wrote(2)
	b.Recall()
	waiting.expect(t, 0, 1)
	b.expectNext(t, true, "gun plain")
	b.Wrote(9)
	begun.expect(t, 1, 0)
	expectUsed(t, b.group, 0)
}

func TestRecallSparesWhatIsBegunThoughNotWritten(t *testing.T) {
	b := newBox(newGroup())
	var first, second, third, fourth receipt
	b.offer("first ", &first)
	b.offer("second ", &second)
	b.offer("third ", &third)
	b.expectNext(t, true, "first second third ")
	b.Wrote(len("fir"))
	b.expectNext(t, true, "st second third ")
	b.Began(len("st s"))
	b.Wrote(0)
	b.Recall()
	third.expect(t, 0, 1)
	b.expectNext(t, true, "st second ")

	b.Wrote(len("st second "))
	first.expect(t, 1, 0)
	second.expect(t, 1, 0)
	b.offer("fourth", &fourth)
	b.Recall()
	fourth.expect(t, 0, 1)
	expectUsed(t, b.group, 0)
}

func TestAbandonLeavesAWriteUnderWayToDecide(t *testing.T) {
	b := newBox(newGroup())
	var whole, cut, later receipt
	b.offer("whole ", &whole)
	b.offer("cut", &cut)
	b.expectNext(t, true, "whole cut")
	b.offer("later", &later)
	b.Abandon()
	cut.expect(t, 0, 0)
	b.Wrote(7)
	whole.expect(t, 1, 0)
	cut.expect(t, 0, 1)
	later.expect(t, 0, 1)
	expectUsed(t, b.group, 0)
}

// brittleWriter fails once it has taken so many bytes.
type brittleWriter struct {
	room int
	got  []byte
}

func (w *brittleWriter) Write(p []byte) (int, error) {
	runtime.Gosched()
	n := min(len(p), w.room-len(w.got))
	if w.got = append(w.got, p[:n]...); n < len(p) {
		return n, errors.New("broken")
	}
	return n, nil
}

func (*brittleWriter) Pumped(outbox.State) {}

func TestEveryReceiptIsSettledOnceAndTruly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup()
		var checks []func()
		for i := range 300 {
			checks = append(checks, churn(t, g, rand.New(rand.NewPCG(1, uint64(i)))))
		}
		synctest.Wait()
		for _, check := range checks {
			check()
		}
		expectUsed(t, g, 0)
	})
}

// churn uses one outbox from several goroutines. The check is for when all is quiet.
func churn(t *testing.T, g *outbox.Group, random *rand.Rand) (check func()) {
	t.Helper()
	const jobs = 24
	b, w := &box{group: g}, &brittleWriter{room: random.IntN(200)}
	b.Init(g)
	b.Start(&outbox.Pump{Outbox: &b.Outbox, Writer: w})
	upset := []func(){b.Recall, b.Abandon, func() { b.Seal([]byte("end")) }, func() { b.Answer([]byte("!")) }}[random.IntN(4)]
	upsetAt := random.IntN(jobs)
	var receipts [jobs]receipt
	var taken [jobs]bool
	var senders sync.WaitGroup
	for sender := range 3 {
		senders.Go(func() {
			for i := sender; i < jobs; i += 3 {
				g.Cork()
				taken[i] = b.offer(fmt.Sprintf("<%d>", i), &receipts[i])
				g.Uncork()
				if i == upsetAt {
					upset()
				}
			}
		})
	}
	return func() {
		senders.Wait()
		for i := range receipts {
			written, returned := int32(bytes.Count(w.got, fmt.Appendf(nil, "<%d>", i))), int32(0)
			if taken[i] {
				returned = 1 - written
			}
			receipts[i].expect(t, written, returned)
		}
	}
}
