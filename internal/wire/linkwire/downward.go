package linkwire

import (
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire"
)

// These are the frames of an upstream. [CaughtUp], [Located] and the [Stored] of messages
// come after all that was in the log when they were decided.

// Status comes first, and then with each beat.
type Status struct {
	// Chain is the upstream and those above it, as far as they are edges.
	Chain []Hop
	// Trouble is why the upstream is not ready, or else empty.
	Trouble    string
	MaxMessage int
	// Logs are the names of the upstream's named logs.
	Logs []string
}

// Begin is [backend.Follower.Begin], with the time in Unix milliseconds.
type Begin struct {
	Origin backend.ID
	Began  int64
	// NothingBefore stands for a call of [backend.Follower.NothingBefore].
	NothingBefore bool
}

// Record is [backend.Follower.Record].
type Record struct {
	Age      time.Duration
	Messages []backend.Message
}

// Miss is [backend.Follower.Miss].
type Miss struct{ backend.Gap }

// Advance is [backend.Follower.Advance], but may repeat a position.
type Advance struct{ Head backend.ID }

// CaughtUp answers [Follow].
type CaughtUp struct{}

// Stored is [backend.Done], with an ID for each message.
type Stored struct {
	Ref      uint64
	Accepted int
	IDs      []backend.ID
	Refusal
}

// Refusal is an error, unless it is zero.
type Refusal struct {
	Code  wire.Code
	Cause string
}

// Located answers [Locate], with a standing for each ID.
type Located struct {
	Ref       uint64
	Standings []backend.Standing
}

// Job lends the edge a job until its [Verdict].
type Job struct {
	Lease uint64
	backend.Job
}

// Halted says that no more jobs of the queue are on their way.
type Halted struct{ Queue string }

// Settled answers the oldest [Verdict] of the link that has had no answer.
type Settled struct {
	Stored bool
	// Cancelled is set if the verdict has met [backend.ErrCancelled].
	Cancelled bool
}

// Report answers [Purge], [List], [Cancel], [CancelCall], [Requeue] or [Browse].
type Report struct {
	Ref uint64
	// Count is of the jobs that were dropped or moved.
	Count  int
	Queues []backend.QueueInfo
	// More is set if another follows with more of the queues.
	More bool
	// Jobs are those of a Browse, and MoreJobs says that the queue has more.
	Jobs     []backend.JobInfo
	MoreJobs bool
	Refusal
}

// MaxReport is the most queues or jobs in a [Report].
const MaxReport = 1024

// MessageSize is at least what m adds to a frame, and what a frame for m alone takes.
func MessageSize(m *backend.Message) int {
	const overhead = 96
	if m.Call != nil {
		return 2*overhead + len(m.Topic) + len(m.From) + len(m.Body)
	}
	return overhead + len(m.Topic) + len(m.From) + len(m.Body)
}

// AppendRecord appends a [Record] of messages that lie apart. Their keys are left out.
func AppendRecord(dst []byte, on Channel, age time.Duration, messages []*backend.Message) []byte {
	c := startFrame(dst)
	count := len(messages)
	number(&c, &age)
	number(&c, &count)
	var previous *backend.Message
	for _, m := range messages {
		keyless := *m
		keyless.Key = backend.Key{}
		c.entry(&keyless, previous)
		previous = m
	}
	return c.endFrame(len(dst), kindRecord, on)
}

func (*CaughtUp) code(*coder) kind { return kindCaughtUp }

func (f *Status) code(c *coder) kind {
	list(c, &f.Chain, MaxChain+1, func(hop *Hop) {
		c.text(&hop.Name)
		c.text(&hop.Upstream)
	})
	c.text(&f.Trouble)
	number(c, &f.MaxMessage)
	list(c, &f.Logs, wire.MaxOpenLogs, c.text)
	return kindStatus
}

func (f *Begin) code(c *coder) kind {
	c.id(&f.Origin)
	number(c, &f.Began)
	c.flag(&f.NothingBefore)
	return kindBegin
}

func (f *Record) code(c *coder) kind {
	number(c, &f.Age)
	var previous *backend.Message
	list(c, &f.Messages, MaxBatch, func(m *backend.Message) {
		c.entry(m, previous)
		previous = m
	})
	return kindRecord
}

func (f *Miss) code(c *coder) kind {
	number(c, &f.Seq)
	number(c, &f.Time)
	return kindMiss
}

func (f *Advance) code(c *coder) kind {
	c.id(&f.Head)
	return kindAdvance
}

func (f *Stored) code(c *coder) kind {
	number(c, &f.Ref)
	number(c, &f.Accepted)
	var previous backend.ID
	list(c, &f.IDs, MaxBatch, func(id *backend.ID) {
		c.nextID(id, previous)
		previous = *id
	})
	c.refusal(&f.Refusal)
	return kindStored
}

func (f *Located) code(c *coder) kind {
	number(c, &f.Ref)
	list(c, &f.Standings, MaxLocate, func(s *backend.Standing) { number(c, s) })
	return kindLocated
}

func (f *Job) code(c *coder) kind {
	number(c, &f.Lease)
	c.job(&f.Job)
	return kindJob
}

func (c *coder) job(j *backend.Job) {
	number(c, &j.Tries)
	c.flag(&j.Buried)
	number(c, &j.Excused)
	c.flag(&j.Suspect)
	c.flag(&j.Waited)
	c.text(&j.Reason)
	c.entry(&j.Message, nil)
}

func (f *Halted) code(c *coder) kind {
	c.text(&f.Queue)
	return kindHalted
}

func (f *Settled) code(c *coder) kind {
	c.flag(&f.Stored)
	c.flag(&f.Cancelled)
	return kindSettled
}

func (f *Report) code(c *coder) kind {
	number(c, &f.Ref)
	number(c, &f.Count)
	list(c, &f.Queues, MaxReport, func(q *backend.QueueInfo) {
		c.text(&q.Name)
		number(c, &q.Waiting)
		number(c, &q.Bytes)
		number(c, &q.Taken)
		number(c, &q.Delayed)
		number(c, &q.Oldest)
	})
	c.flag(&f.More)
	list(c, &f.Jobs, MaxReport, func(j *backend.JobInfo) {
		c.job(&j.Job)
		c.flag(&j.Taken)
		c.flag(&j.Delayed)
	})
	c.flag(&f.MoreJobs)
	c.refusal(&f.Refusal)
	return kindReport
}
