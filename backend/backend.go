// Package backend states what a broker needs from the place where its messages
// live: one ordered [Log] for pub/sub and bus messages, and [Queues] for jobs.
//
// Matching, fan-out, replay and loss are the broker's work and the same on every
// back end. Package backendtest checks an implementation against these rules.
//
// # Optional abilities
//
// Values and revocations need a [Table], and presence needs [Signals]. A [Settler] counts only a job's
// own failures, a [Scheduler] can delay, cancel and list jobs, and a [Holder] keeps them through a
// worker's reconnect. Calls need [Calls], and a log for one first segment needs [NamedLogs].
//
// # Compatibility
//
// [Backend], [Log] and [Queues] are for others to implement, and never gain a method. What
// a later broker can use besides is an interface of its own, which a back end may ignore.
//
// [Follower] and [Taker] are the broker's, for back ends to call, and may gain methods. A
// wrapper or a stand-in for a test must embed the interface.
//
// Structs may gain fields, so write their literals with keys. A back end that leaves a new
// field at zero, or does not store it, stays correct.
package backend

import (
	"errors"
	"log/slog"
	"time"
)

// Backend is one node's access to the log and the queues. Its methods may be
// called concurrently, and only List and Purge may wait for a disk or a network.
// The others that need one report through a callback, which runs exactly once,
// on any goroutine, possibly before the method returns.
type Backend interface {
	Log
	Queues

	// Start connects the back end to the node that it serves. It is called once, first.
	// It may return before the log is within reach.
	Start(Node) error
	// MaxMessage is the largest body that can be stored, at most the node's own limit.
	// It is asked for after Start, and again whenever [Follower.Reach] is called with nil.
	MaxMessage() int
	// Ready returns nil while the log is within reach, or else the cause.
	Ready() error
	// Close ends all work of the back end. It is called once. Calls that race with it
	// or follow it are refused or ignored.
	Close() error
}

// Node is the broker that a back end serves, and its settings.
type Node struct {
	Follower Follower
	Taker    Taker
	Logger   *slog.Logger

	// Retain and RetainBytes are how much of the log the node keeps for replay. A log
	// that outlives the node should keep at least as much.
	Retain      time.Duration
	RetainBytes int64
	// QueueBytes caps the jobs that wait in one queue, and QueueTotal the unfinished
	// jobs of all. Both count overhead.
	QueueBytes, QueueTotal int64
	// StateBytes caps the values that clients keep in a [Table].
	StateBytes int64
	// MaxMessage is the largest body that the node would like to store.
	MaxMessage int
}

// Done reports what became of a batch. The first accepted messages are stored
// and have their ID set. If any are left, err says why they were refused, and they
// have no ID, unless they are known to be stored after all: a repeat has the first one's.
type Done func(accepted int, err error)

// ErrQueueFull refuses a job that nobody can take and that there is no room to
// hold. Wrap it to name the limit after a colon. Any other error leaves open whether a message was stored.
var ErrQueueFull = errors.New("queue is full")
