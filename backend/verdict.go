package backend

import "time"

// Settler is [Queues] that keep all of a verdict, and tell when it is stored. The broker
// then calls Settle in place of Finish, Return, Retry and Bury.
//
// On queues that lack it, a failure has every earlier try counted against the job too, and
// a worker's answer is confirmed as soon as it is passed on.
type Settler interface {
	// Settle takes back a job that was taken. It calls stored with nil once the verdict
	// is as safe as a job that is accepted, or with an error if the job may be offered
	// again as though there had been none.
	Settle(job *Job, verdict Verdict, stored func(error))
}

// Verdict is what is to become of a job.
type Verdict struct {
	Outcome Outcome
	// Delay is that of a Retry. Unlike the delay of a push, it need not run while the broker is down.
	Delay time.Duration
	// Excused has a Retry count its try in [Job.Excused] too.
	Excused bool
	// Suspect is what a Retry sets [Job.Suspect] to.
	Suspect bool
	// Queue is that of a Bury.
	Queue string
	// Reason is why the job has failed, in up to [MaxReason] bytes. A Bury sets [Job.Reason] to it. So does
	// a Retry, unless it has none and is excused, or its job is buried already.
	Reason string
	// Hold is zero unless the worker had asked for one, and is for a [Holder]. Answered is set if
	// the verdict is that worker's own answer, and Linger is then zero.
	Hold     Hold
	Answered bool
	// Result is for a job that is a call.
	Result Result
}

// MaxReason is the length of the longest reason.
const MaxReason = 256

// Outcome names a method of [Queues].
type Outcome uint8

// The outcomes.
const (
	Finish Outcome = iota
	Return
	Retry
	Bury
)
