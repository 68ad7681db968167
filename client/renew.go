package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	authPath = "/multi/auth"
	// A token is renewed renewAhead of its expiry, or halfway there if that is later.
	renewAhead   = 30 * time.Second
	shortestWait = 50 * time.Millisecond
	// revocationLag is how long new tokens may still fall under a revocation, since their iat has whole seconds.
	revocationLag = time.Second
)

var (
	errUserChanged = errors.New("the token is for another user, who needs a connection of their own")
	errGone        = errors.New("the connection has ended")
)

// renewal is the part of a connection that replaces its token. It is guarded by client.mu.
type renewal struct {
	token      string // the last that the broker accepted
	petitions  []*petition
	petitioned signal
	authRef    uint64 // of the token that is written and unanswered; nothing is written behind it
}

// petition waits for the token function to be asked. Its functions are called with client.mu
// held, and neither if the connection ends first.
type petition struct {
	// repeat, if not nil, makes a forbidden request again once a new token is in force, and returns
	// the send if it is one. asked is false if that token was fetched before the refusal.
	repeat func(asked bool) *Pending
	// settle is called otherwise, with the failure of the function or the refusal of its token, if any.
	settle func(error)
}

// Refresh calls [Options.Token] now, as after a login or a change of the user's grants, and
// returns once the broker goes by the result. It waits out a reconnect. If the function
// fails or the broker refuses a new token of the same user, the client keeps the old one.
func (c *Client) Refresh(ctx context.Context) (err error) {
	for ; c != nil && err == nil; c = c.liveSpare() {
		err = c.refresh(ctx)
	}
	return err
}

func (c *Client) refresh(ctx context.Context) error {
	for {
		conn, _, err := c.connection(ctx)
		if err != nil {
			return err
		}
		result := make(chan error, 1)
		c.mu.Lock()
		conn.ask(&petition{settle: func(err error) { result <- err }})
		c.mu.Unlock()
		if err := conn.wait(ctx, result, errGone); !errors.Is(err, errGone) {
			return err
		}
	}
}

// hasOtherToken reports whether the client has, or can get, another token than a forbidden one.
func (c *Client) hasOtherToken(ctx context.Context, forbidden string) bool {
	if c.refresh(ctx) != nil {
		return false
	}
	_, token, err := c.connection(ctx)
	return err == nil && token != forbidden
}

// ask needs client.mu.
func (conn *connection) ask(p *petition) {
	conn.petitions = append(conn.petitions, p)
	conn.petitioned.broadcast()
}

// renew replaces the connection's token when petitioned, and before it expires. While the
// function then has no new one that the broker takes, it is asked at ever shorter intervals.
func (conn *connection) renew(ctx context.Context, fail context.CancelCauseFunc) {
	c := conn.client
	for {
		old, asked := conn.awaitRenewal(ctx)
		token, err := c.token(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil || token == old:
			c.mu.Lock()
			conn.settle(asked, err)
			c.mu.Unlock()
		case userOf(token) != userOf(old):
			fail(errUserChanged)
			c.setUser(token)
			return
		default:
			conn.present(ctx, token, asked)
		}
	}
}

// awaitRenewal returns the token, and how many petitions the next call of the function answers.
func (conn *connection) awaitRenewal(ctx context.Context) (token string, asked int) {
	c := conn.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if left := time.Until(claimsOf(conn.token).expiry()); left > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(left-renewAhead, left/2, shortestWait))
		defer cancel()
	}
	_ = c.await(ctx, &conn.petitioned, func() bool { return len(conn.petitions) > 0 }) // or else it is time
	return conn.token, len(conn.petitions)
}

// present returns once the broker has judged the token.
func (conn *connection) present(ctx context.Context, token string, asked int) {
	c, judged := conn.client, make(chan error, 1)
	c.mu.Lock()
	conn.request(authPath, nil, []byte(token), func(f frame) {
		if f.err() == nil {
			conn.token = token
			conn.adoptRate(f)
			conn.repeatForbidden(asked)
		} else {
			conn.settle(asked, f.err())
		}
		judged <- nil
	})
	c.mu.Unlock()
	_ = conn.wait(ctx, judged, nil) // renew sees the end of ctx
}

// The methods below need client.mu.

func (conn *connection) settle(asked int, err error) {
	settled := conn.petitions[:asked]
	conn.petitions = slices.Clone(conn.petitions[asked:])
	for _, p := range settled {
		p.settle(err)
	}
}

// repeatForbidden keeps the sends to an endpoint in order: all that the old token was refused
// have been answered by now, and none has been written since the new one.
func (conn *connection) repeatForbidden(asked int) {
	var (
		repeats []outgoing
		later   []*petition
	)
	for i, p := range conn.petitions {
		switch {
		case p.repeat != nil:
			if send := p.repeat(i < asked); send != nil {
				repeats = append(repeats, outgoing{send: send})
			}
		case i < asked:
			p.settle(nil)
		default:
			later = append(later, p)
		}
	}
	conn.petitions, conn.queue, conn.unsorted = later, append(repeats, conn.queue...), true
}

// answerSend gives p the broker's answer, unless another token may get a better one.
func (conn *connection) answerSend(p *Pending, f frame) {
	c, err := conn.client, f.err()
	if !errors.Is(err, ErrForbidden) || p.asked {
		if p.asked && err == nil {
			c.keepWanting(p.endpoint)
		}
		c.finishSend(p, f.query.Get("id"), err)
		return
	}
	p.writes--
	conn.ask(&petition{
		settle: func(cause error) { c.finishSend(p, "", stillForbidden(err, cause)) },
		repeat: func(asked bool) *Pending {
			p.asked = asked
			return p
		},
	})
}

// refused ends the subscription, unless another token may let it go on. One that a new
// token has just ended has had its chance.
func (st *stream) refused(f frame) {
	s, conn, err := st.sub, st.conn, f.err()
	for _, h := range s.client.held {
		if h.worker == s.worker && errors.Is(err, ErrForbidden) {
			h.drop(err)
		}
	}
	if !errors.Is(err, ErrForbidden) || s.asked || f.query.Has("ended") && conn.authRef != 0 {
		s.end(err)
		return
	}
	st.live = false
	for _, j := range s.client.jobs {
		if j.sub == s {
			j.lose()
		}
	}
	p := &petition{
		settle: func(cause error) { s.end(stillForbidden(err, cause)) },
		repeat: func(asked bool) *Pending {
			s.asked = asked
			st.stop() // whose answer starts the next stream
			return nil
		},
	}
	if !f.query.Has("ended") {
		conn.ask(p)
		return
	}
	time.AfterFunc(revocationLag, func() {
		s.client.mu.Lock()
		defer s.client.mu.Unlock()
		conn.ask(p)
	})
}

// stillForbidden adds why there is no other token, if there is a cause.
func stillForbidden(forbidden, cause error) error {
	if cause == nil {
		return forbidden
	}
	return fmt.Errorf("%w (and no new token: %s)", forbidden, cause.Error())
}
