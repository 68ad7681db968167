package hermod

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/hermod-broker/hermod/auth"
	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/memory"
	"github.com/hermod-broker/hermod/internal/util/instance"
	"github.com/hermod-broker/hermod/internal/util/limit"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Options configures a [Broker]. A field left at zero takes the default that
// its comment gives.
type Options struct {
	// Backend is where the log and the queues live. The broker starts and closes it.
	// The default is this process's memory.
	Backend backend.Backend

	// Retain is how long messages are kept for replay. The default is five
	// minutes; a negative value keeps none.
	Retain time.Duration
	// RetainBytes caps the memory of the messages kept for replay, overhead
	// included. The default is 256 MiB; a negative value keeps none.
	RetainBytes int64
	// Logs gives the topics with these first segments, up to eight, a log and a window of their own, so
	// that no other traffic costs them their history. All nodes should have the same names. An edge takes the
	// names from its upstream, and only the sizes from here.
	Logs map[string]LogOptions

	// QueueBytes caps the jobs waiting in one queue. The default is 64 MiB.
	QueueBytes int64
	// QueueTotal caps the jobs in all queues. The default is 512 MiB.
	QueueTotal int64

	// StateBytes caps the values of /set, overhead included. The default is 256 MiB.
	StateBytes int64

	// PresenceBytes caps the members of /join, overhead included. The default is 128 MiB.
	PresenceBytes int64
	// Linger is how long a named member stays after its connection has broken, and a job waits for a worker with hold=1. The default is
	// ten seconds; with a negative value it leaves at once. All nodes should have the same.
	Linger time.Duration

	// MaxMessage is the largest body in bytes: 1 MiB by default, 16 MiB at most.
	MaxMessage int
	// MaxPost is the largest body of a POST. The default is MaxMessage.
	MaxPost int
	// MaxSubscriptions caps one connection's subscriptions. The default is 10,000.
	MaxSubscriptions int
	// MaxPending caps the bytes waiting to be written to one connection. The
	// default is 1 MiB.
	MaxPending int
	// MaxPendingTotal caps the bytes waiting to be written to all connections.
	// The default is 512 MiB.
	MaxPendingTotal int64
	// MaxClients caps the open sockets, event streams and subscriptions in process.
	// The default is what the process's file limit allows.
	MaxClients int
	// MaxRate caps one connection's requests a second. By default there is no cap. A
	// grant may have another.
	MaxRate int
	// MaxUserConnections caps one user's sockets and event streams on this node. It needs an
	// Authorizer. By default there is no cap.
	MaxUserConnections int

	// Ping is the heartbeat period. A peer that shows no life for two periods
	// is dropped. The default is 25 seconds.
	Ping time.Duration
	// IdleTimeout drops a socket that has carried nothing but the broker's
	// heartbeat for this long. By default none is dropped.
	IdleTimeout time.Duration
	// Compress accepts permessage-deflate from the WebSocket clients that offer it. A message is
	// compressed once for all who get the same bytes, and MaxMessage applies to its inflated size.
	Compress bool

	// Authorizer decides who may send and receive. With neither it nor Open, the broker
	// is local: it refuses requests from other machines, through proxies, under a host
	// name other than a loopback one, and from the pages of other sites.
	Authorizer auth.Authorizer
	// Open lets everyone who reaches the broker send and receive. It is an error
	// together with an Authorizer.
	Open bool
	// Public lists paths, as in [auth.Grant], that everyone may use even with an
	// Authorizer. It cannot have /admin.
	Public []string
	// TrustProxy believes the headers X-Forwarded-For and X-Forwarded-Host. Set it only
	// if every request comes through a proxy that sets them. It needs an Authorizer, Open or
	// a LinkSecret, since a local broker serves no other client through a proxy.
	TrustProxy bool
	// AllowOrigin lists the origins whose pages may send and receive, such as
	// "example.com", "*.example.com" or "https://app.example.com:*". An empty list
	// refuses everyone. With nil, a local broker admits the pages on loopback, and any
	// other broker all pages.
	AllowOrigin []string

	// LinkSecret admits the edge brokers that know it: see package backend/link. They
	// need no grant, and can send and receive anything. It has 32 bytes or more. By default
	// none is admitted.
	LinkSecret string

	// AdminKey is the bearer token for the routes under /admin, which show the topics
	// in use. It has 16 bytes or more. By default there is none, and only a grant of
	// /admin opens them.
	AdminKey string
	// Node names this broker under /admin, in up to 256 bytes. The default is the host's name
	// and a random part. Give one that stays the same, or a crashed node counts as missing for a while after its restart.
	Node string
	// Version is what /admin/nodes shows. The default is that of this module.
	Version string
	// Console serves a page at / for trying the broker out and watching it.
	Console bool

	// Logger receives the broker's log. The default is [slog.Default].
	Logger *slog.Logger
}

// LogOptions sizes the window of a named log. A field left at zero is as in [Options]. If either
// is negative, the log keeps nothing, and none of its messages reaches a disk.
type LogOptions struct {
	Retain      time.Duration
	RetainBytes int64
}

// namedLogs needs the defaults to be filled in.
func (o Options) namedLogs() (logs []backend.Retention) {
	for _, name := range slices.Sorted(maps.Keys(o.Logs)) {
		given := o.Logs[name]
		logs = append(logs, backend.Retention{
			Name: name, Retain: max(cmp.Or(given.Retain, o.Retain), 0), RetainBytes: max(cmp.Or(given.RetainBytes, o.RetainBytes), 0),
		})
	}
	return logs
}

func (o Options) checkLogs() error {
	if len(o.Logs) > wire.MaxNamedLogs {
		return fmt.Errorf("hermod: Options.Logs has %d names; the limit is %d", len(o.Logs), wire.MaxNamedLogs)
	}
	for name := range o.Logs {
		if err := wire.CheckLogName(name); err != nil {
			return fmt.Errorf("hermod: Options.Logs: %w", err)
		}
	}
	return nil
}

// withDefaults returns o with every zero filled in, or names the field that
// cannot be used.
func (o Options) withDefaults() (Options, error) {
	if o.Backend == nil {
		o.Backend = memory.New()
	}
	o.Retain = cmp.Or(o.Retain, limit.Retain)
	o.RetainBytes = cmp.Or(o.RetainBytes, limit.RetainBytes)
	o.QueueBytes = cmp.Or(o.QueueBytes, limit.QueueBytes)
	o.QueueTotal = cmp.Or(o.QueueTotal, limit.QueueTotal)
	o.StateBytes = cmp.Or(o.StateBytes, limit.StateBytes)
	o.PresenceBytes = cmp.Or(o.PresenceBytes, limit.PresenceBytes)
	o.Linger = cmp.Or(o.Linger, limit.Linger)
	o.Node = cmp.Or(o.Node, instance.Name(rand.Text()[:8]))
	o.Version = cmp.Or(o.Version, instance.Version())
	o.MaxMessage = cmp.Or(o.MaxMessage, limit.MaxMessage)
	o.MaxPost = cmp.Or(o.MaxPost, o.MaxMessage)
	o.MaxSubscriptions = cmp.Or(o.MaxSubscriptions, limit.MaxSubscriptions)
	o.MaxPending = cmp.Or(o.MaxPending, limit.MaxPending)
	o.MaxPendingTotal = cmp.Or(o.MaxPendingTotal, limit.MaxPendingTotal)
	o.MaxClients = cmp.Or(o.MaxClients, clientsWithinFileLimit())
	o.Ping = cmp.Or(o.Ping, limit.Ping)
	o.Logger = cmp.Or(o.Logger, slog.Default())

	for _, field := range []struct {
		name  string
		value int64
	}{
		{"QueueBytes", o.QueueBytes},
		{"QueueTotal", o.QueueTotal},
		{"StateBytes", o.StateBytes},
		{"PresenceBytes", o.PresenceBytes},
		{"MaxMessage", int64(o.MaxMessage)},
		{"MaxPost", int64(o.MaxPost)},
		{"MaxSubscriptions", int64(o.MaxSubscriptions)},
		{"MaxPending", int64(o.MaxPending)},
		{"MaxPendingTotal", o.MaxPendingTotal},
		{"MaxClients", int64(o.MaxClients)},
		{"MaxRate", int64(o.MaxRate)},
		{"MaxUserConnections", int64(o.MaxUserConnections)},
		{"IdleTimeout", int64(o.IdleTimeout)},
	} {
		if field.value < 0 {
			return o, fmt.Errorf("hermod: Options.%s is negative", field.name)
		}
	}
	if size := max(o.MaxMessage, o.MaxPost); size > limit.LargestMessage {
		return o, fmt.Errorf("hermod: Options.MaxMessage and MaxPost go up to 16 MiB, not %d bytes", size)
	}
	if len(o.Node) > limit.LongestNodeName {
		return o, fmt.Errorf("hermod: Options.Node is longer than %d bytes", limit.LongestNodeName)
	}
	if o.Ping < limit.ShortestPing {
		return o, fmt.Errorf("hermod: Options.Ping is %v; the shortest is %v", o.Ping, limit.ShortestPing)
	}
	return o, cmp.Or(o.checkLogs(), o.checkAccess(), o.checkPublic())
}

func (o Options) local() bool { return o.Authorizer == nil && !o.Open }

func (o Options) checkAccess() error {
	switch {
	case o.Open && o.Authorizer != nil:
		return errors.New("hermod: Options.Open lets everyone in, so it goes with no Authorizer; to open some paths, list them in Options.Public")
	case o.TrustProxy && o.local() && o.LinkSecret == "":
		return errors.New("hermod: Options.TrustProxy expects clients through a proxy, which a local broker refuses; set Options.Authorizer, or Options.Open to let everyone in")
	case o.MaxUserConnections > 0 && o.Authorizer == nil:
		return errors.New("hermod: Options.MaxUserConnections needs an Authorizer; without one, no client is a user")
	case o.AdminKey != "" && len(o.AdminKey) < limit.ShortestAdminKey:
		return fmt.Errorf("hermod: Options.AdminKey is too short; give it %d random bytes or more", limit.ShortestAdminKey)
	case o.LinkSecret != "" && len(o.LinkSecret) < limit.ShortestLinkSecret:
		return fmt.Errorf("hermod: Options.LinkSecret is too short; give it %d random bytes or more", limit.ShortestLinkSecret)
	}
	return nil
}

func (o Options) checkPublic() error {
	admin := auth.Grant{Allow: []string{"/admin"}}
	for _, path := range o.Public {
		switch {
		case o.Authorizer == nil:
			return errors.New("hermod: Options.Public needs an Authorizer; without one, no path needs a token")
		case !strings.HasPrefix(path, "/"):
			return fmt.Errorf("hermod: Options.Public has %q, which is not a path such as /sub/news", path)
		case admin.Allows(path):
			return fmt.Errorf("hermod: Options.Public has %q, but /admin cannot be public", path)
		}
	}
	return nil
}

// clientsWithinFileLimit leaves some descriptors for listeners, for files, for the event loops
// and for telling the clients beyond the limit that they are refused.
func clientsWithinFileLimit() int {
	files, limited := limit.OpenFiles()
	if !limited {
		return 1 << 20
	}
	return max(1, files-min(files/2, max(44+2*runtime.GOMAXPROCS(0), files/64)))
}
