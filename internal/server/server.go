// Package server is a node with all of its doors. It routes each HTTP request to one of them,
// after looking at where the request comes from and who has sent it.
package server

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hermod-broker/hermod/internal/door"
	"github.com/hermod-broker/hermod/internal/door/batch"
	"github.com/hermod-broker/hermod/internal/door/link"
	"github.com/hermod-broker/hermod/internal/door/local"
	"github.com/hermod-broker/hermod/internal/door/matssocket"
	"github.com/hermod-broker/hermod/internal/node"
	"github.com/hermod-broker/hermod/internal/server/admin"
	"github.com/hermod-broker/hermod/internal/server/origin"
	"github.com/hermod-broker/hermod/internal/socket"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Config has no defaults. Its fields have the meanings that they have in hermod.Options.
type Config struct {
	node.Config
	// LoopbackOnly is set for a broker that has no key and is not open.
	LoopbackOnly bool
	// AllowOrigin is nil if origins are not checked.
	AllowOrigin *origin.List
	TrustProxy  bool
	AdminKey    string
	LinkSecret  string
	Console     bool
	Compress    bool
	Version     string

	Ping, IdleTimeout time.Duration
}

// Server is an [net/http.Handler], and safe for concurrent use.
type Server struct {
	// Local is the door for the program in which the server runs.
	Local *local.Door

	broker   *door.Broker
	batches  batch.Door
	mats     *matssocket.Sessions
	links    *link.Server
	origins  *originPolicy
	loopback *loopbackPolicy
	health   *health
	metrics  *admin.Metrics
	adminKey string
	console  bool

	shutdown    sync.Once
	shutdownErr error
}

// New starts the back end, and returns a server on it.
func New(c Config) (*Server, error) {
	s := &Server{loopback: newLoopbackPolicy(c), adminKey: c.AdminKey, console: c.Console}
	notes := new(matssocket.Notes)
	c.Notes, c.Replicated = notes, c.LinkSecret != ""
	n, err := node.New(c.Config)
	if err != nil {
		return nil, err
	}
	if c.Replicated && (c.Retain < 0 || c.RetainBytes < 0) {
		c.Logger.Warn("links are accepted but no message is retained: if one is cut or falls behind, all of its edge's subscribers lose messages")
	}
	sockets := socket.NewServer(socket.Config{Outboxes: n.Hub.Outboxes(), Ping: c.Ping, IdleTimeout: c.IdleTimeout, Compress: c.Compress})
	s.broker = &door.Broker{Node: n, Sockets: sockets, Ping: c.Ping}
	s.Local = local.New(n.Hub, n.State)
	s.links = link.NewServer(s.broker, c.LinkSecret, c.Logger)
	s.origins = newOriginPolicy(c, n.Hub)
	s.health = &health{Node: n}
	admin.Answer(n, c.Name, c.Version, s.health.Ready)
	s.metrics = admin.NewMetrics(s.health)
	s.mats = matssocket.New(n.State, n.LocalState, notes)
	return s, nil
}

// Drain makes /readyz fail for good, while everything else is still served.
func (s *Server) Drain() { s.health.draining.Store(true) }

// Shutdown is [node.Node.Shutdown]. Further calls wait for the first.
func (s *Server) Shutdown(ctx context.Context) error {
	s.shutdown.Do(func() {
		s.shutdownErr = s.broker.Shutdown(ctx, s.links)
		s.broker.Sockets.Close()
	})
	return s.shutdownErr
}

// health is the node as health checks and metrics see it.
type health struct {
	*node.Node
	draining atomic.Bool
}

func (h *health) Ready() error {
	if err := h.Node.Ready(); err != nil || !h.draining.Load() {
		return err
	}
	return wire.Errorf(wire.Unavailable, "the broker is about to shut down")
}
