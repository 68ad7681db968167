package limit

import "time"

// The defaults of the options and flags of the same names.
const (
	Retain           = 5 * time.Minute
	RetainBytes      = 256 << 20
	QueueBytes       = 64 << 20
	QueueTotal       = 512 << 20
	StateBytes       = 256 << 20
	PresenceBytes    = 128 << 20
	Linger           = 10 * time.Second
	MaxMessage       = 1 << 20
	MaxSubscriptions = 10_000
	MaxPending       = 1 << 20
	MaxPendingTotal  = 512 << 20
	Ping             = 25 * time.Second
)

// What no setting goes beyond.
const (
	LargestMessage  = 16 << 20
	LongestNodeName = 256
	ShortestPing    = 10 * time.Millisecond
)

// The fewest bytes of a secret that strangers could try to guess.
const (
	ShortestAdminKey   = 16
	ShortestLinkSecret = 32
)
