package soak

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"
)

// How long the broker waits for a client.
const (
	keepAlive      = 5 * time.Second
	timeForHeaders = 10 * time.Second
	timeToGreet    = 5 * time.Second
	timeToIdentify = 10 * time.Second
)

// Lines of a broker's log.
const (
	logShed     = "dropped stalled connections"
	logLinkDown = "not ready: the upstream is out of reach"
	logLongAway = "sending subscribers elsewhere"
	logLinkGap  = "before they crossed the link" // at most once a minute
	logLinkUp   = "ready: linked to the upstream"
)

const (
	cutOff      = "cut off: "
	unexplained = cutOff + "for no known reason"
)

// conduct is what a client did with a connection, by which to judge its end.
type conduct struct {
	broker  *broker
	target  string
	flooded bool
	dialed  time.Time
	// Of the last request that was answered: the answer, and when the request began.
	status     int
	lastServed time.Time
	// A sign of life is a write, or on an event stream a read.
	lastSign       time.Time
	longestSilence time.Duration
}

// noteSign follows a sign of life, which the broker got at some time since it began.
func (c *conduct) noteSign(began time.Time) {
	c.longestSilence, c.lastSign = max(c.longestSilence, time.Since(c.lastSign)), began
}

// endError is an error with the connection that it ended.
type endError struct {
	error
	conduct
	at     time.Time
	stream bool
}

func (e endError) Unwrap() error { return e.error }

// endedBy leaves alone nil, and the error of another connection.
func (c *conn) endedBy(err error) error {
	if _, known := errors.AsType[endError](err); known || err == nil {
		return err
	}
	c.noteSign(time.Now())
	return endError{err, c.conduct, time.Now(), c.stream != nil}
}

func (e endError) age() time.Duration { return e.at.Sub(e.dialed) }

func (e endError) closedWith(code closeError, reason string) bool {
	return errors.Is(e.error, code) && strings.Contains(e.Error(), reason)
}

// judgeCut counts a connection that failed under its cause. One with none fails the soak,
// but does not end it.
func (c *client) judgeCut(err error) {
	if end, ok := errors.AsType[endError](err); ok {
		if cause := c.causeOf(end); cause != "" {
			c.tally.count(cutOff + cause)
			return
		}
		err = fmt.Errorf("at %s on the %s, %.60q with status %d, %v old and silent for up to %v: %w",
			end.at.Format(time.StampMilli), end.broker.name, end.target, end.status, end.age(), end.longestSilence, err)
	}
	if c.tally.count(unexplained); c.tally.of(unexplained) <= 10 {
		c.t.Logf("%s was cut off: %v", c.name, err)
	}
}

// causeOf knows what a starved machine and the soak's own overload lead to. Each cause
// needs its evidence: a time that had really passed, or a line in the broker's log.
func (r *run) causeOf(e endError) string {
	_, closed := errors.AsType[closeError](e.error)
	sentAway := errors.Is(e.error, errUnavailable) || errors.Is(e.error, net.ErrClosed) || errors.Is(e.error, closeError(1013))
	dropped := !closed && !sentAway
	receiving := e.stream || e.status == http.StatusSwitchingProtocols
	switch {
	case e.closedWith(4002, "no HELLO") && e.age() >= timeToGreet:
		return "a MatsSocket's HELLO was late"
	case e.closedWith(4001, "a token is needed") && e.age() >= timeToIdentify:
		return "the token on /multi was late"
	case errors.Is(e.error, closeError(4008)) && r.logsSince(e.broker, logLinkGap, e.dialed.Add(-time.Minute)):
		return "messages expired before they crossed the link"
	case dropped && e.status == 0 && e.age() >= timeForHeaders:
		return "the first request was late"
	case dropped && e.status != 0 && !receiving && e.at.Sub(e.lastServed) >= keepAlive:
		return "the next POST was late for the keep-alive"
	case dropped && receiving && e.longestSilence >= 2*r.ping:
		return "no sign of life for two pings"
	}
	return r.loggedCause(e, dropped && e.flooded, e.broker == r.edge && (sentAway || dropped && e.stream))
}

// loggedCause waits, since a line of the log can come after its effect.
func (r *run) loggedCause(e endError, mayBeShed, mayBeUnlinked bool) (cause string) {
	b, dialed := e.broker, e.dialed.Truncate(time.Millisecond)
	r.eventually(func() bool {
		down, up := b.lastLogged(logLinkDown), b.lastLogged(logLinkUp)
		switch {
		case mayBeShed && !b.lastLogged(logShed).Before(dialed):
			cause = "a reader of the flood was shed, as all outboxes were full"
		case mayBeUnlinked && (down.After(up) || !up.Before(dialed)):
			cause = "the edge had lost its link"
		}
		return cause != "" || !mayBeShed && !mayBeUnlinked
	})
	return cause
}

func (r *run) logsSince(b *broker, text string, since time.Time) bool {
	return r.eventually(func() bool { return b.lastLogged(text).After(since) })
}

func (r *run) judgeCuts() {
	if cuts := r.tally.of(unexplained); cuts > 0 {
		r.t.Errorf("%d connections were cut off for no known reason", cuts)
	}
}

// lastLogged returns the zero time if no line of the log has the text.
func (b *broker) lastLogged(text string) (last time.Time) {
	for line := range strings.Lines(b.Stderr()) {
		if stamp, rest, _ := strings.Cut(line, " "); strings.Contains(rest, text) {
			last, _ = time.Parse("time="+time.RFC3339, stamp)
		}
	}
	return last
}
