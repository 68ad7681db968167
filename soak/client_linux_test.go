package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"time"

	"github.com/hermod-broker/hermod/auth"
	"github.com/hermod-broker/hermod/auth/jwt"
)

// client is what all kinds of client have in common.
type client struct {
	*run
	*rand.Rand
	name, token string
}

// newClient is for the test's own goroutine.
func (r *run) newClient(kind string) *client {
	r.made++
	c := &client{run: r, Rand: rand.New(rand.NewPCG(r.seed, r.made)), name: fmt.Sprintf("%s #%d", kind, r.made)}
	c.token = c.tokenFor(*duration + time.Hour)
	return c
}

func (c *client) tokenFor(ttl time.Duration) string {
	grant := auth.Grant{User: c.name, Allow: []string{"/"}, Expires: time.Now().Add(ttl)}
	token, err := jwt.Sign(jwt.Options{Secret: []byte(secret)}, grant)
	if err != nil {
		c.fail("signing a token: %v", err)
	}
	return token
}

func (c *client) oneIn(n int) bool { return c.IntN(n) == 0 }

func (c *client) upTo(d time.Duration) time.Duration { return time.Duration(c.Int64N(int64(d))) }

func (c *client) about(d time.Duration) time.Duration { return d/2 + c.upTo(d) }

func (c *client) pickBroker() *broker {
	if c.Float64() < edgeShare {
		return c.edge
	}
	return c.hub
}

// soon is the deadline of a wait that must also notice the end of the run.
func (c *client) soon() time.Time { return time.Now().Add(c.life / 10) }

// visit uses one connection until about the given time.
type visit func(conn *conn, until time.Time) error

// comeAndGo makes visits until ctx ends, and is away for a while after each.
func (c *client) comeAndGo(ctx context.Context, visit visit, away func() time.Duration) {
	for wait := c.upTo(c.life / 4); pause(ctx, wait); wait = away() {
		conn, err := dial(c.pickBroker(), c.token)
		if err == nil {
			c.tally.count(connected)
			err = conn.endedBy(visit(conn, time.Now().Add(c.upTo(2*c.life))))
			conn.reset()
		}
		c.judge(err)
	}
}

func (c *client) briefly() time.Duration { return c.upTo(c.retain / 4) }

// judge takes the error that ended a visit.
func (c *client) judge(err error) {
	_, refused := errors.AsType[statusError](err)
	switch {
	case err == nil:
	case hasStatus(err, http.StatusServiceUnavailable):
		c.tally.count("requests turned away with 503")
	case refused, errors.Is(err, errQuiet), errors.Is(err, os.ErrDeadlineExceeded):
		c.fail("%s: %v", c.name, err)
	default:
		c.judgeCut(err)
	}
}

func (c *client) expectLeaving(door string) {
	c.tally.expect(door+": left cleanly", door+": left by reset")
}

// leave ends a visit cleanly, or leaves the connection to be reset.
func (c *client) leave(conn *conn, door string, cleanly bool) error {
	if !cleanly {
		c.tally.count(door + ": left by reset")
		return nil
	}
	c.tally.count(door + ": left cleanly")
	return conn.part(ignore)
}

// follow hands envelopes to handle until that reports true, which must be within the patience.
func (c *client) follow(conn *conn, what string, handle func(envelope) bool) error {
	err := c.read(conn, time.Now().Add(patience), handle)
	if errors.Is(err, errQuiet) {
		return fmt.Errorf("%s: %w", what, err)
	}
	return err
}

// idle hands envelopes to handle for about that long.
func (c *client) idle(conn *conn, d time.Duration, handle func(envelope)) error {
	err := c.read(conn, time.Now().Add(c.about(d)), func(e envelope) bool {
		handle(e)
		return false
	})
	if errors.Is(err, errQuiet) {
		return nil
	}
	return err
}

// read fails the run on any error but those of a full queue, and of a worker that is too late.
func (c *client) read(conn *conn, deadline time.Time, handle func(envelope) bool) error {
	for {
		message, err := conn.receive(deadline)
		switch e := parseEnvelope(message); {
		case err != nil:
			return err
		case e.isUnavailable():
			return errUnavailable
		case e.is("error") && e.Get("code") != "not_found" && e.Get("code") != "queue_full":
			c.fail("%s got %.200q", c.name, message)
		case handle(e):
			return nil
		}
	}
}
