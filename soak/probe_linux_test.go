package soak

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// probe is a client that misbehaves once. It returns nil if the broker did as it should, a
// wrongError if it did not, and any other error if the connection failed first.
type probe struct {
	name string
	// perLife is how often it comes in the life of an ordinary connection.
	perLife int
	try     func(*prober) error
}

type prober struct {
	*client
	broker *broker
	conns  []*conn
}

type wrongError string

func (e wrongError) Error() string { return string(e) }

func wrong(format string, args ...any) error { return wrongError(fmt.Sprintf(format, args...)) }

func (r *run) startProbes() {
	for _, probe := range slices.Concat(garbageProbes(), limitProbes) {
		p := &prober{client: r.newClient(probe.name)}
		r.tally.expect(probe.name)
		interval := max(max(r.life, 5*time.Second)/time.Duration(probe.perLife), time.Second)
		r.clients.Go(func() {
			for pause(r.busy, p.about(interval)) {
				p.attempt(probe)
			}
		})
	}
}

func (p *prober) attempt(probe probe) {
	p.broker = p.brokers()[p.IntN(2)]
	err := probe.try(p)
	for _, c := range p.conns {
		c.reset()
	}
	p.conns = nil
	if _, isWrong := errors.AsType[wrongError](err); isWrong {
		p.fail("%s, on the %s: %v", p.name, p.broker.name, err)
	} else if err == nil {
		p.tally.count(probe.name)
	} else if !errors.Is(err, errInconclusive) {
		p.judge(err)
	}
}

var errInconclusive = errors.New("the run ended first, or the machine was too slow")

func (p *prober) dial(token string) (*conn, error) {
	c, err := dial(p.broker, token)
	if err == nil {
		p.conns = append(p.conns, c)
	}
	return c, err
}

// with runs a script on a new connection, which is a WebSocket unless the target is empty.
func (p *prober) with(target string, script func(*conn) error) error {
	c, err := p.dial(p.token)
	if err != nil {
		return err
	}
	if target != "" {
		err = c.open(target, upgrade)
	}
	if err == nil {
		err = script(c)
	}
	return c.endedBy(err)
}

// ask sends a request on /multi, and wants the error with this code, or else none.
func (c *conn) ask(request, code string) error {
	if err := c.send(request); err != nil {
		return err
	}
	e, err := c.answer()
	if err == nil && e.Get("code") != code {
		return wrong("%.60q was answered %.200v, want the code %q", request, e, code)
	}
	return err
}

func (c *conn) wantClose(codes ...closeError) error {
	err := c.drain(time.Now().Add(patience), ignore)
	if code, ok := errors.AsType[closeError](err); ok && slices.Contains(codes, code) {
		return nil
	}
	return err
}

func wantStatus(err error, status int) error {
	if err == nil {
		return wrong("it was served, want %d %s", status, http.StatusText(status))
	} else if hasStatus(err, status) {
		return nil
	}
	return err
}
