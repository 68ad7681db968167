package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/hermod-broker/hermod/auth"
	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/memory"
	"github.com/hermod-broker/hermod/internal/access"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/pattern/calls"
	"github.com/hermod-broker/hermod/internal/pattern/jobs"
	"github.com/hermod-broker/hermod/internal/pattern/presence"
	"github.com/hermod-broker/hermod/internal/pattern/state"
	"github.com/hermod-broker/hermod/internal/pattern/topics"
	"github.com/hermod-broker/hermod/internal/revocation"
	"github.com/hermod-broker/hermod/internal/signals"
	"github.com/hermod-broker/hermod/internal/wire"
	"github.com/hermod-broker/hermod/internal/wire/linkwire"
)

// Config has no defaults. Its fields have the meanings that they have in hermod.Options.
type Config struct {
	hub.Limits
	Name               string
	Backend            backend.Backend
	Logger             *slog.Logger
	Authorizer         auth.Authorizer
	Public             []string
	MaxRate            int
	MaxUserConnections int

	Retain                    time.Duration
	RetainBytes               int64
	Logs                      []backend.Retention // with no negative figures
	QueueBytes, QueueTotal    int64
	StateBytes, PresenceBytes int64
	Linger                    time.Duration

	// These are as in [topics.Config].
	Replicated bool
	Notes      topics.NoteReader
}

// Node is safe for concurrent use.
type Node struct {
	Guard       *access.Guard
	Hub         *hub.Hub
	Logs        *topics.Logs
	Queues      *jobs.Queues
	Calls       *calls.Calls
	State       *state.State
	Presence    *presence.Presence
	Signals     *signals.Relay
	Revocations *revocation.List
	Backend     backend.Backend
	// LocalState is only in this node's memory, for what the broker must keep even if State cannot be written.
	LocalState *state.State
}

// New starts the back end, and returns a node on it.
func New(c Config) (*Node, error) {
	named, hasNamedLogs := c.Backend.(backend.NamedLogs)
	if len(c.Logs) > 0 && !hasNamedLogs {
		return nil, errors.New("the back end cannot keep named logs: it does not implement backend.NamedLogs")
	}
	n := &Node{Backend: c.Backend}
	table, hasTable := c.Backend.(backend.Table)
	n.Guard = access.NewGuard(access.Config{
		Authorizer: c.Authorizer, Public: c.Public, MaxRate: c.MaxRate, MaxUserConnections: c.MaxUserConnections,
		Logger: c.Logger, AwaitRevocations: hasTable,
	})
	n.Hub = hub.New(c.Limits, n.Guard, c.Backend, c.Logger)
	retention := backend.Retention{Retain: max(c.Retain, 0), RetainBytes: max(c.RetainBytes, 0)}
	n.Logs = topics.New(n.Hub, topics.Config{Retention: retention, Backend: c.Backend, Logger: c.Logger, Replicated: c.Replicated, Notes: c.Notes}, c.Logs)
	if hasNamedLogs {
		named.OpenLogs(c.Logs, n.Logs.Router())
	}
	n.Queues = jobs.New(n.Hub, c.Backend, n.Logs, max(c.Linger, 0))
	n.Hub.Mount(n.Logs, wire.Pub, wire.Sub, wire.Bus)
	n.Hub.Mount(n.Queues, wire.Push, wire.Pull)
	records, hasCalls := c.Backend.(backend.Calls)
	if n.Calls = calls.New(n.Hub, n.Logs, n.Queues, records); hasCalls {
		n.Hub.Mount(n.Calls, wire.Call, wire.Replies)
	}
	_, isEdge := c.Backend.(linkwire.Edge)
	n.State = state.New(n.Hub, state.Config{Backend: table, Quota: c.StateBytes, Retain: c.Retain, Edge: isEdge})
	n.Revocations = revocation.New(n.State, n.Guard.Revocations(), n.Hub.MaxBody)
	if hasTable {
		n.Hub.Mount(n.State, wire.Set, wire.Get)
		table.OpenTable(n.State.Replica())
	}
	local := memory.New().(backend.Table)
	n.LocalState = state.New(n.Hub, state.Config{Backend: local})
	local.OpenTable(n.LocalState.Replica())

	n.Signals = signals.New(signals.Config{Name: c.Name, Backend: c.Backend, HasEdges: c.Replicated, IsEdge: isEdge})
	n.Presence = presence.New(n.Hub, presence.Config{
		Relay: n.Signals, Linger: max(c.Linger, 0), Quota: c.PresenceBytes, Revocations: n.Guard.Revocations().Edition,
	})
	n.Hub.Mount(n.Presence, wire.Join, wire.Who)
	n.Signals.Listen(n.Presence)

	if err := c.Backend.Start(backend.Node{
		Follower: n.Logs.Default.Follower(), Taker: n.Queues.Taker(), Logger: c.Logger,
		Retain: retention.Retain, RetainBytes: retention.RetainBytes,
		QueueBytes: c.QueueBytes, QueueTotal: c.QueueTotal, StateBytes: c.StateBytes, MaxMessage: max(c.MaxMessage, c.MaxPost),
	}); err != nil {
		n.closeParts()
		return nil, err
	}
	n.Hub.AdoptLimit()
	n.Signals.Start()
	return n, nil
}

// Ready returns nil if the node can take clients, or else the cause.
func (n *Node) Ready() error { return cmp.Or(n.Hub.Ready(), n.Logs.Default.CheckLag()) }

// Uplink is nil unless the node is an edge.
func (n *Node) Uplink() *linkwire.Uplink {
	if edge, ok := n.Backend.(linkwire.Edge); ok {
		return new(edge.Uplink())
	}
	return nil
}

// Door is a door that has work of its own to finish in a shutdown.
type Door interface {
	// Finish runs while the sessions are still open, and Close once they have all ended.
	Finish(context.Context)
	Close()
}

// Shutdown refuses new clients and sends, ends each session once it has had its
// messages, and closes the back end. When ctx ends, the sessions that are left are
// dropped. It must be called only once.
func (n *Node) Shutdown(ctx context.Context, doors ...Door) error {
	n.Hub.BeginShutdown()
	n.Presence.Depart()
	n.Signals.Leave()
	n.awaitLastSends(ctx)
	for _, door := range doors {
		door.Finish(ctx)
	}
	err := n.Hub.EndSessions(ctx)
	for _, door := range doors {
		door.Close()
	}
	n.closeParts()
	return errors.Join(err, n.Backend.Close())
}

// awaitLastSends lets the sends that are under way be delivered and answered, unless the log is out of reach.
func (n *Node) awaitLastSends(ctx context.Context) {
	const patience = 2 * time.Second
	if n.Backend.Ready() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, l := range n.Logs.All() {
		waiting, caughtUp := context.WithCancel(ctx)
		l.CatchUp(func(error) { caughtUp() })
		<-waiting.Done()
	}
}

func (n *Node) closeParts() {
	n.Guard.Close()
	n.Logs.Close()
	n.Queues.Close()
	n.Calls.Close()
	n.State.Close()
	n.LocalState.Close()
	n.Presence.Close()
}
