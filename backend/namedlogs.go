package backend

import (
	"errors"
	"time"
)

// NamedLogs is an optional interface of a [Backend] that can give the topics with one first segment a log of
// their own. All others stay in the default log, which is the back end itself.
//
// The nodes may want different lists. The back end decides which logs there are, and tells every node.
// It accepts no message for a log that some node has stopped serving that segment from, unless that
// node's subscribers will yet be told of a loss. One log knows no ID of another.
type NamedLogs interface {
	// OpenLogs is called once, before Start, with the logs that this node wants. There may be none.
	OpenLogs(wanted []Retention, router Router)
}

// Retention is a first segment, and how much of its log a node keeps.
type Retention struct {
	Name string
	// These are as in [Node]. If either is zero, no message of the log may reach a disk.
	Retain      time.Duration
	RetainBytes int64
}

// Router is the broker's, and may gain methods. Its calls must not overlap, and the back end holds no lock
// during them. Each tells the segment's subscribers of a loss.
type Router interface {
	// Split gives a segment its own log, or another one. The log must take calls at once, and
	// may put them off until it has begun. The follower's Reach and Lag are about that log alone.
	Split(name string, log Log) Follower
	// Merge returns a segment to the default log.
	Merge(name string)
}

// MovedTopic is that of a message which a back end records in the default log wherever a segment leaves
// it or returns. The body is the segment, and the Time is after that of all its messages so far. No earlier message of
// the segment is served from then on. A back end that records one holds no lock during that call.
const MovedTopic = "\x01moved"

// ErrMoving refuses a message whose segment is changing logs. It has not been stored.
var ErrMoving = errors.New("the topic is moving to another log, since the list of --retain has changed: send it again")
