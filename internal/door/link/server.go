// Package link is the door for edge brokers. It shares /multi with the door for clients.
//
// An edge has checked its own clients' grants. Its link is one session, with a channel for
// each of the log and the table, which it reads whole, one for jobs, which it pulls for its workers,
// and one for signals. For each named log it opens one more link.
package link

import (
	"context"
	"crypto/subtle"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/hermod-broker/hermod/internal/data/verdict"
	"github.com/hermod-broker/hermod/internal/door"
	"github.com/hermod-broker/hermod/internal/wire"
	"github.com/hermod-broker/hermod/internal/wire/linkwire"
)

// IsRequest reports whether a handshake is that of an edge.
func IsRequest(r *http.Request) bool { return r.Header.Get(linkwire.VersionHeader) != "" }

// Kind is the [hub.Client.Kind] of links.
const Kind = "link"

// Server admits the edges that know a secret. It is a [node.Door].
type Server struct {
	broker        *door.Broker
	authorization []byte // nil if there is no secret
	logger        *slog.Logger
	leases        leases

	lifetime context.Context
	end      context.CancelFunc

	mu     sync.Mutex
	logged map[complaint]bool
	since  time.Time
}

type complaint struct{ host, cause string }

// NewServer returns a server that, with an empty secret, refuses every edge.
func NewServer(b *door.Broker, secret string, logger *slog.Logger) *Server {
	s := &Server{broker: b, logger: logger, leases: leases{queues: b.Queues, edges: make(map[string]*edgeJobs)}}
	s.leases.last = rand.Uint64() >> 1 //nolint:gosec // it is no secret
	s.lifetime, s.end = context.WithCancel(context.Background())
	if secret != "" {
		s.authorization = []byte(linkwire.Authorization(secret))
	}
	return s
}

// Finish gives the edges a moment to finish their jobs.
func (s *Server) Finish(ctx context.Context) { s.leases.awaitVerdicts(ctx) }

// Close takes back the jobs that the edges still have.
func (s *Server) Close() {
	s.leases.takeBack(verdict.Interrupted, func(*edgeJobs) bool { return true })
	s.end()
}

// Serve answers the handshake, or returns why not.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request) (err error) {
	c := &conn{server: s, address: r.RemoteAddr, name: linkwire.Printable(r.Header.Get(linkwire.NameHeader))}
	if err = s.check(r, c.name); err == nil {
		err = c.open(w, r)
	}
	if err != nil {
		s.complain("refused a link", r.RemoteAddr, err)
	}
	return err
}

func (s *Server) check(r *http.Request, name string) error {
	switch version := r.Header.Get(linkwire.VersionHeader); {
	case s.authorization == nil:
		return wire.Errorf(wire.Forbidden, "the upstream accepts no links, since it was given no --link-secret")
	case version != linkwire.Version:
		return wire.Errorf(wire.BadRequest, "the edge has version %.8q of the link's protocol and the upstream has %q: run the same release on both",
			version, linkwire.Version)
	case r.Header.Get("Authorization") == "":
		return wire.Errorf(wire.Unauthorized, "the link came with no secret: does a proxy drop the Authorization header?")
	case subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), s.authorization) != 1:
		return wire.Errorf(wire.Unauthorized, "the link's secret is wrong: give both brokers the same --link-secret")
	case name == "" || len(name) > linkwire.MaxName:
		return wire.Errorf(wire.BadRequest, "the edge's name must have 1 to %d bytes", linkwire.MaxName)
	}
	return nil
}

// complain logs a cause once for each host, not at each of its redials. Anybody can get
// here, so there is also a limit on all.
func (s *Server) complain(what, address string, err error) {
	const most, period = 100, 10 * time.Minute
	host, _, _ := net.SplitHostPort(address) // a Unix socket's has none
	c := complaint{host, wire.AsError(err).Cause}
	s.mu.Lock()
	if s.logged == nil || time.Since(s.since) >= period {
		s.logged, s.since = make(map[complaint]bool), time.Now()
	}
	news := !s.logged[c] && len(s.logged) < most
	if news {
		s.logged[c] = true
	}
	s.mu.Unlock()
	if news {
		s.logger.Warn(what, "from", address, "cause", c.cause)
	}
}
