// Package hermod is a WebSocket message broker: a URL is a topic, and a message is
// opaque bytes.
//
// A [Broker] is an [net/http.Handler] that serves pub/sub, bus, jobs, state, presence
// and calls over a socket per topic, over one socket for all of them, by POST and as server-sent
// events. A subscriber that reconnects gets what it missed, or is told that it lost
// messages.
//
// The program that runs the broker can also use it without a socket, through
// [Broker.Send] and [Broker.Subscribe], for values [Broker.Set], [Broker.Get] and [Broker.Watch],
// for presence [Broker.Join] and [Broker.Who], and for calls [Broker.Work] and [Broker.Call].
package hermod

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"

	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/node"
	"github.com/hermod-broker/hermod/internal/server"
	"github.com/hermod-broker/hermod/internal/server/origin"
)

// Broker is one node. It is safe for concurrent use.
type Broker struct {
	server *server.Server
	logger *slog.Logger
}

// New returns a running broker. Call [Broker.Shutdown] to stop it.
func New(options Options) (*Broker, error) {
	o, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	config := server.Config{
		Config: node.Config{
			Limits: hub.Limits{
				MaxMessage: o.MaxMessage, MaxPost: o.MaxPost, MaxSubscriptions: o.MaxSubscriptions,
				MaxPending: o.MaxPending, MaxPendingTotal: o.MaxPendingTotal, MaxClients: o.MaxClients,
			},
			Name: o.Node, Backend: o.Backend, Logger: o.Logger, Authorizer: o.Authorizer, Public: o.Public,
			MaxRate: o.MaxRate, MaxUserConnections: o.MaxUserConnections,
			Retain: o.Retain, RetainBytes: o.RetainBytes, QueueBytes: o.QueueBytes, QueueTotal: o.QueueTotal, StateBytes: o.StateBytes,
			Logs: o.namedLogs(), PresenceBytes: o.PresenceBytes, Linger: o.Linger,
		},
		LoopbackOnly: o.local(), TrustProxy: o.TrustProxy, AdminKey: o.AdminKey, LinkSecret: o.LinkSecret, Console: o.Console,
		Version: o.Version, Ping: o.Ping, IdleTimeout: o.IdleTimeout, Compress: o.Compress,
	}
	if o.AllowOrigin != nil {
		if config.AllowOrigin, err = origin.Compile(o.AllowOrigin); err != nil {
			return nil, fmt.Errorf("hermod: Options.AllowOrigin: %w", err)
		}
	}
	s, err := server.New(config)
	if err != nil {
		return nil, fmt.Errorf("hermod: %w", err)
	}
	return &Broker{s, o.Logger}, nil
}

// ServeHTTP serves every route of the broker. Topics are taken from the path as it
// is, so it must not have been cleaned, as [http.ServeMux] does.
func (b *Broker) ServeHTTP(w http.ResponseWriter, r *http.Request) { b.server.ServeHTTP(w, r) }

// Drain makes /readyz fail for good, while everything else is still served. Call it some
// time before [Broker.Shutdown], so that a load balancer has stopped sending clients by then.
func (b *Broker) Drain() { b.server.Drain() }

// Shutdown refuses new clients and messages, lets each client have the messages that
// it is due, and then closes its connection. If ctx ends first, the clients that are
// left are dropped and its error is returned. Further calls wait for the first.
//
// It does not wait for subscriptions and calls in process, whose Next goes on to return what was
// due, nor for the functions of workers: call [Worker.Drain] first to let those finish. Unfinished
// jobs go back to their queues. One that was already waiting for a Next without
// [SubscribeOptions.Ack] is still returned, so a queue that outlives the process offers it twice.
//
// Call it before [net/http.Server.Shutdown], which would wait for event streams and
// knows nothing of WebSockets.
func (b *Broker) Shutdown(ctx context.Context) error { return b.server.Shutdown(ctx) }
