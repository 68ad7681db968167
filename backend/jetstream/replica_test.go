package jetstream

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
)

// describe is all of a replica that can bear on its future. Arrivals count only by rank.
func describe(r *replica) string {
	var lines []string
	for node, w := range r.writers {
		lines = append(lines, fmt.Sprintln("writer", node, *w))
	}
	for node, m := range r.members {
		for queue := range m.demands.Keys() {
			lines = append(lines, fmt.Sprintln("member", node, *m.writer, queue))
		}
	}
	for queue, line := range r.lines.All() {
		lines = append(lines, fmt.Sprintln("line", queue, line))
	}
	for _, q := range r.jobs.List() {
		lines = append(lines, fmt.Sprintln("queue", q))
	}
	slices.Sort(lines)
	jobs := r.copyJobs()
	slices.SortFunc(jobs, func(a, b heldJob) int {
		return cmp.Or(cmp.Compare(a.Arrival, b.Arrival), strings.Compare(a.ID.String(), b.ID.String()))
	})
	for _, j := range jobs {
		lines = append(lines, fmt.Sprintln("job", j.ID, j.Topic, len(j.Body), j.Key, j.Tries, j.Excused, j.Suspect, j.Buried, j.Reason, j.MostFailures, j.Due, j.Scheduled, j.Taken, j.Hold, j.lease))
	}
	for entry := range r.keys.All() {
		id, _ := r.keys.Lookup(entry.Key)
		lines = append(lines, fmt.Sprintln("key", entry, id))
	}
	return fmt.Sprintln(r.clock, r.checkpoint, r.written, r.jobs.Bytes(), r.jobs.Answers(), r.jobs.Calls()) + strings.Join(lines, "")
}

func pushOp(batch uint64, jobs ...backend.Message) []byte {
	w := opPush.writer()
	w.Int(400 << 10)
	w.Int(700 << 10)
	w.Uint(batch)
	for i := range jobs {
		w.Message(&jobs[i], nil)
	}
	return w
}

func queueOp(op operation, queue string, count ...uint64) []byte {
	w := op.writer()
	w.Text(queue)
	for _, n := range count {
		w.Uint(n)
	}
	return w
}

func entryOf(seq, writer uint64, timestamp int64, items ...[]byte) *journal.Entry {
	e := &journal.Entry{Seq: seq, Writer: writer, Number: seq, Time: timestamp}
	for _, data := range items {
		e.Items = append(e.Items, journal.Item{Data: data})
	}
	return e
}

// world writes random entries for three nodes, and keeps its own account of the jobs.
type world struct {
	last     *journal.Entry
	replicas []*replica // first the nodes' own, then those made from snapshots
	loader   *loader[*replica]
	unsent   [][]byte // of the loader's snapshot

	clock      journal.Clock
	seen       map[uint64]time.Duration
	unfinished map[backend.ID]bool
	known      map[backend.ID]bool
	out        map[backend.ID]lease
	leases     []lease // all that there have been, so that operations are repeated and late
}

var (
	anyQueue = rapid.SampledFrom([]string{"a", "a", "b", "a/dead"})
	anyStep  = rapid.SampledFrom([]time.Duration{0, 1, time.Millisecond, time.Second, 3 * time.Second, time.Hour, time.Hour, -time.Hour})
	anyOp    = rapid.SampledFrom([]operation{
		opPush, opPush, opDemand, opDemand, opRetry, opReturn, opFinish, opBury, opPush, opDemand, opRetry,
		opPurge, opLeave, opTakeOver, opCheckpoint, opAsk, opCancel, opRequeue, opReserve, opReserve, opClaim, opClaim, opGreet,
	})
	anyHold = rapid.SampledFrom([]backend.Hold{{Worker: 1, Linger: 4 * time.Second, Timeout: 1}, {Worker: 1, Linger: time.Minute}, {Worker: 2}})
	filler  = make([]byte, 150<<10)
)

func (w *world) release(chosen func(node uint64) bool) {
	maps.DeleteFunc(w.out, func(_ backend.ID, l lease) bool { return chosen(l.node) })
}

func (w *world) drawOp(t *rapid.T, writer uint64) []byte {
	switch op := anyOp.Draw(t, "op"); op {
	case opPush:
		jobs := slices.Repeat(messages(anyQueue.Draw(t, "queue"), ""), rapid.IntRange(1, 3).Draw(t, "jobs"))
		for i := range jobs {
			jobs[i].Key[0] = rapid.ByteRange(0, 20).Draw(t, "key")
			jobs[i].DelayMillis = rapid.SampledFrom([]uint32{0, 0, 0, 1, 2000, 1 << 31}).Draw(t, "delay")
			jobs[i].MostFailures = rapid.ByteRange(0, 1).Draw(t, "failures")
			jobs[i].Body = filler[:rapid.SampledFrom([]int{0, 1, 2, 3, 4, 5, 6, len(filler)}).Draw(t, "size")]
		}
		return pushOp(w.last.Seq/2+1, jobs...)
	case opDemand:
		return queueOp(op, anyQueue.Draw(t, "queue"), rapid.Uint64Range(0, 4).Draw(t, "count"))
	case opPurge:
		return queueOp(op, anyQueue.Draw(t, "queue"))
	case opCancel:
		return encodeCancel(anyQueue.Draw(t, "queue"), w.drawID(t), "")
	case opReserve, opClaim:
		c := backend.Claim{ID: w.drawID(t), Hold: anyHold.Draw(t, "hold")}
		if j := w.replicas[0].jobs.Get(c.ID); j != nil {
			c.Queue, c.Try = j.Topic, j.Tries+1
		}
		if op == opClaim {
			return encodeSeenClaim(c, rapid.IntRange(0, 3).Draw(t, "seen"))
		}
		return encodeClaim(op, c)
	case opGreet:
		item := op.writer()
		item.Fixed(anyHold.Draw(t, "hold").Worker)
		return item
	case opRequeue:
		return encodeRequeue("a/dead", "a", w.drawID(t))
	case opLeave, opTakeOver:
		w.release(func(node uint64) bool { return (node == writer) == (op == opLeave) })
		return op.writer()
	case opCheckpoint:
		item := op.writer()
		item.Uint(w.replicas[0].checkpoint)
		return item
	case opAsk:
		return op.writer()
	default:
		return w.drawSettlement(t, op)
	}
}

func (w *world) drawID(t *rapid.T) backend.ID {
	ids := slices.SortedFunc(maps.Keys(w.unfinished), func(a, b backend.ID) int { return cmp.Compare(a.Seq, b.Seq) })
	return rapid.SampledFrom(append(ids, backend.ID{})).Draw(t, "id")
}

func (w *world) drawSettlement(t *rapid.T, op operation) []byte {
	if len(w.leases) == 0 {
		return nil
	}
	l := w.leases[len(w.leases)-1-rapid.IntRange(0, len(w.leases)-1).Draw(t, "lease")]
	if w.out[l.job] == l {
		if delete(w.out, l.job); op == opFinish {
			delete(w.unfinished, l.job)
		}
	}
	hold := rapid.OneOf(rapid.Just(backend.Hold{}), anyHold).Draw(t, "hold")
	return encodeVerdict(l, backend.Verdict{
		Hold: hold, Answered: hold.Linger == 0,
		Outcome: backend.Outcome(op - opFinish), Delay: anyStep.Draw(t, "delay"), Queue: "a/dead",
		Excused: rapid.Bool().Draw(t, "excused"), Suspect: rapid.Bool().Draw(t, "suspect"),
		Reason: rapid.SampledFrom([]string{"", "timeout"}).Draw(t, "reason"),
	})
}

// drawWriter is now and then a node that has just started, and only ticks.
func (w *world) drawWriter(t *rapid.T) uint64 {
	if writer := rapid.Uint64Range(1, 4).Draw(t, "writer"); writer <= 3 {
		return writer
	}
	return 4 + w.last.Seq
}

func (w *world) write(t *rapid.T) {
	e := entryOf(w.last.Seq+1, w.drawWriter(t), w.last.Time+int64(anyStep.Draw(t, "step")))
	w.clock.Advance(e)
	w.seen[e.Writer] = w.clock.Now
	w.release(func(node uint64) bool { return w.clock.Now-w.seen[node] > deadAfter })
	for items := rapid.IntRange(0, 3).Draw(t, "items"); items > 0 && e.Writer <= 3; items-- {
		item := w.drawOp(t, e.Writer)
		e.Items = append(e.Items, journal.Item{Data: item})
		if op := operationOf(journal.Item{Data: item}); op == opLeave || op == opClaim {
			break // a node does nothing more in the entry with which it leaves, and the account learns of a claim only afterwards
		}
	}
	if len(w.unsent) > 0 && rapid.Bool().Draw(t, "snapshot goes on") {
		e.Items, w.unsent = append(e.Items, journal.Item{Data: w.unsent[0]}), w.unsent[1:]
	}
	w.last = e

	outcomes := w.replicas[0].apply(e)
	for _, r := range w.replicas[1:] {
		r.apply(e)
	}
	w.account(t, outcomes)
	if w.loader != nil {
		if r := w.loader.add(e); r != nil {
			w.replicas, w.loader = append(w.replicas[:min(len(w.replicas), 5)], r), nil
		} else if len(w.unsent) == 0 {
			t.Fatal("the snapshot is written, but not loaded")
		}
	}
}

func (w *world) account(t *rapid.T, outcomes []outcome) {
	purged := 0
	for i, o := range outcomes {
		if op := operationOf(w.last.Items[i]); op == opPurge {
			purged += o.count
		} else if op == opCancel && !o.void && o.err == nil {
			purged++
		}
		if o.claim != nil && o.claim.Job != nil {
			l := o.claim.lease
			w.out[l.job], w.leases = l, append(w.leases, l)
		}
		for _, job := range o.jobs[:o.accepted] {
			if !w.known[job.ID] {
				w.known[job.ID], w.unfinished[job.ID] = true, true
			}
		}
	}
	for id := range w.unfinished {
		if _, out := w.out[id]; !out && w.replicas[0].jobs.Get(id) == nil {
			delete(w.unfinished, id)
			purged--
		}
	}
	if held := w.replicas[0].copyJobs(); purged != 0 || len(held) != len(w.unfinished) {
		t.Fatalf("%d jobs are held and %d unfinished; %d more are gone than were purged", len(held), len(w.unfinished), -purged)
	}

	var handed []lease
	for _, r := range w.replicas[:3] {
		for _, h := range r.assigned {
			if r.leased(h.lease) != nil {
				handed = append(handed, h.lease)
			}
		}
		r.assigned = nil
	}
	slices.SortFunc(handed, func(a, b lease) int { return cmp.Compare(a.job.Seq, b.job.Seq) })
	for _, l := range handed {
		if other, out := w.out[l.job]; out || !w.unfinished[l.job] {
			t.Fatalf("%v is handed out, though it is finished or held under %v", l, other)
		}
		w.out[l.job], w.leases = l, append(w.leases, l)
	}
}

func (w *world) takeSnapshot(t *rapid.T) {
	if w.loader != nil || w.last.Seq == 0 {
		t.Skip()
	}
	w.unsent = slices.Collect(w.replicas[rapid.IntRange(0, len(w.replicas)-1).Draw(t, "of")].snapshot())
	w.loader = newLoader(newReplica)
	w.loader.add(w.last)
}

func (w *world) check(t *rapid.T) {
	want := describe(w.replicas[0])
	for i, r := range w.replicas[1:] {
		if got := describe(r); got != want {
			t.Fatalf("replica %d has\n%s\nand the first\n%s", i+1, got, want)
		}
	}
	for _, j := range w.replicas[0].copyJobs() {
		if j.lease.node != 0 && w.out[j.ID] != j.lease || j.lease.node == 0 && w.out[j.ID] != (lease{}) {
			t.Fatalf("the replica has the lease %v, and the nodes %v", j.lease, w.out[j.ID])
		}
	}
}

func TestReplicasAgreeAndNoJobIsLostOrHeldTwice(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		w := &world{
			last: new(journal.Entry), seen: map[uint64]time.Duration{},
			unfinished: map[backend.ID]bool{}, known: map[backend.ID]bool{}, out: map[backend.ID]lease{},
		}
		for node := range uint64(3) {
			w.replicas = append(w.replicas, newReplica())
			w.replicas[node].self = node + 1
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": w.write, "write more": w.write, "write still more": w.write, "snapshot": w.takeSnapshot, "": w.check,
		})
	})
}

func TestRepeatedOperationSparesTheNextLease(t *testing.T) {
	r := newReplica()
	r.self = 1
	r.apply(entryOf(1, 1, 1, queueOp(opDemand, "q", 9), pushOp(1, messages("q", "a")...)))
	retry := encodeVerdict(r.assigned[0].lease, backend.Verdict{Outcome: backend.Retry})
	r.apply(entryOf(2, 1, 2, retry))
	r.apply(entryOf(3, 1, 3, retry))
	if len(r.assigned) != 2 || r.leased(r.assigned[1].lease) == nil {
		t.Errorf("the job was handed out %d times, want twice, with the second lease in force", len(r.assigned))
	}
}

func TestSnapshotOfAnotherHistoryIsNotLoaded(t *testing.T) {
	r := newReplica()
	r.apply(entryOf(7, 1, 100, pushOp(1, messages("q", "a")...)))
	for timestamp, want := range map[int64]bool{100: true, 101: false} {
		l := newLoader(newReplica)
		l.add(entryOf(7, 1, timestamp))
		if got := l.add(entryOf(8, 1, 200, slices.Collect(r.snapshot())...)) != nil; got != want {
			t.Errorf("after an entry with the timestamp %d: loaded %t, want %t", timestamp, got, want)
		}
	}
}

func TestOwnEntryAheadOfTheSnapshotDoesNotEndTheLoading(t *testing.T) {
	n, q, running := &node{t: t, wanted: map[string]int{"q": 1}}, new(queues), newReplica()
	q.init(backend.Node{Follower: n, Taker: n, Logger: discard()}, journal.Config{}, false)
	read := func(e *journal.Entry) {
		if e.Own = e.Writer == 2; e.Own {
			e.Sent = time.Now()
		}
		running.apply(e)
		(*queueReader)(q).Apply(e)
	}
	running.apply(entryOf(6, 1, 6, pushOp(1, messages("q", "from before the trim")...)))
	read(entryOf(7, 1, 7))
	snapshot := slices.Collect(running.snapshot())
	read(entryOf(8, 2, 8, queueOp(opDemand, "q", 1)))
	if q.joined.Load() {
		t.Error("the node has joined with no snapshot")
	}
	read(entryOf(9, 1, 9, snapshot...))
	read(entryOf(10, 2, 10))
	n.expectJobs("from before the trim")
	if got, want := describe(q.replica), describe(running); got != want {
		t.Errorf("the node has\n%s\nand the others\n%s", got, want)
	}
}

// busyReplica has jobs that wait, are taken and are delayed, a key and a demand.
func busyReplica() (*replica, lease) {
	r := newReplica()
	r.self = 1
	r.apply(entryOf(1, 1, 1, queueOp(opDemand, "idle", 1), queueOp(opDemand, "q", 2), pushOp(1, keyed("q", "a"), keyed("q", "b"), keyed("q", "c"))))
	retry := encodeVerdict(r.assigned[1].lease, backend.Verdict{Outcome: backend.Retry, Delay: time.Second, Suspect: true})
	r.apply(entryOf(2, 1, 2, retry))
	return r, r.assigned[0].lease
}

// exercise has every job go round once more.
func exercise(r *replica) {
	for seq := range uint64(6) {
		r.apply(entryOf(1<<30+seq, 9, int64(seq+1)*int64(time.Hour), queueOp(opDemand, "q", 1)))
	}
	r.apply(entryOf(1<<31, 8, 0, opTakeOver.writer(), queueOp(opPurge, "q")))
}
