package node

import (
	"context"
	"strings"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/pattern/presence"
	"github.com/hermod-broker/hermod/internal/pattern/state"
	"github.com/hermod-broker/hermod/internal/pattern/topics"
	"github.com/hermod-broker/hermod/internal/wire"
	"github.com/hermod-broker/hermod/internal/wire/linkwire"
)

// Stats is a node's gauges, and its counts since it started.
type Stats struct {
	hub.Stats
	Logs     topics.Stats
	State    state.Stats
	Presence presence.Stats
	// Queues is the sum of all QueueCount queues.
	Queues     backend.QueueInfo
	QueueCount int
	// OldestJob is for how long a job has been due without getting a worker, in any queue but the dead ones.
	OldestJob    time.Duration
	Redeliveries int64
	// CallEnds counts the calls that have ended.
	CallEnds    map[wire.End]int64
	Revocations int
	Uplink      *linkwire.Uplink
}

// Stats fills in all but the queues even if the back end fails.
func (n *Node) Stats(ctx context.Context) (Stats, error) {
	stats := Stats{Stats: n.Hub.Stats(), Logs: n.Logs.Stats(), State: n.State.Stats(), Redeliveries: n.Queues.Redeliveries(), Uplink: n.Uplink()}
	stats.CallEnds = n.Calls.Ends()
	stats.Presence, stats.Revocations = n.Presence.Stats(), n.Guard.Revocations().Len()
	stats.Logs.Losses[wire.Reset] += stats.State.Resets + stats.Presence.Resets
	if err := n.Logs.Default.CheckLag(); err != nil { // the answer about the queues would be just as late
		return stats, err
	}
	queues, err := n.Queues.List(ctx)
	stats.QueueCount = len(queues)
	for _, q := range queues {
		stats.Queues.Waiting += q.Waiting
		stats.Queues.Bytes += q.Bytes
		stats.Queues.Taken += q.Taken
		stats.Queues.Delayed += q.Delayed
		if q.Oldest != 0 && !strings.HasSuffix(q.Name, wire.DeadSuffix) {
			stats.OldestJob = max(stats.OldestJob, time.Since(time.UnixMilli(q.Oldest)))
		}
	}
	return stats, err
}
