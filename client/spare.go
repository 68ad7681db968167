package client

import (
	"context"
	"errors"
)

// mostSpares bounds how many later subscriptions one endpoint can have.
const mostSpares = 8

// A connection can subscribe to an endpoint only once, and ids do not compare, so a second backlog
// cannot be spliced into a running subscription. A later subscription therefore goes to the client's
// spare: another Client with the same name and token function, which may have a spare in turn.
// Each subscription so has a position of its own, and a slow one holds up no other.
//
// A client's mu is taken before that of its spare.

// openLater opens s on the first spare that does not have its endpoint.
func (c *Client) openLater(ctx context.Context, s *Subscription) error {
	for range mostSpares {
		var err error
		if c, err = c.needSpare(ctx); err != nil {
			return err
		}
		s.client = c
		if err := s.open(ctx); !errors.Is(err, ErrConflict) {
			return err
		}
	}
	return refusal(ErrTooMany, "this client already has %d subscriptions to %s", mostSpares+1, s.request.Path)
}

// needSpare connects a spare if there is none. Like Subscribe, it waits out a network fault.
func (c *Client) needSpare(ctx context.Context) (*Client, error) {
	for backOff := firstBackOff; ; backOff = min(2*backOff, longestBackOff) {
		conn, token, err := c.connection(ctx)
		if err != nil {
			return nil, err
		}
		if spare := c.liveSpare(); spare != nil {
			return spare, nil
		}
		options := c.options
		options.OnState = func(State, error) {}
		spare := newClient(options, c.nodes)
		spare.root, spare.user = c.root, userOf(token)
		spareConn, err := spare.connect(ctx, conn.node, token)
		if _, refused := errors.AsType[Code](err); refused && !errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrUnauthorized) {
			return nil, err
		}
		if err != nil {
			sleep(ctx, backOff)
			continue
		}
		spare.begin(ctx, spareConn)
		if !c.adopt(spare, token) {
			_ = spare.Close()
		}
	}
}

// adopt reports false if the client has meanwhile ended, changed its token or got another spare.
func (c *Client) adopt(spare *Client, token string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil || c.conn == nil || c.conn.token != token || c.spare != nil {
		return false
	}
	c.spare = spare
	return true
}

// liveSpare forgets a spare that has ended, as over a token that was refused.
func (c *Client) liveSpare() *Client {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.spare != nil && c.spare.ended() != nil {
		c.spare = nil
	}
	return c.spare
}

// closeSpare ends the spare's subscriptions with the cause of the client's end.
func (c *Client) closeSpare(cause error) {
	c.mu.Lock()
	spare := c.spare
	c.mu.Unlock()
	if spare == nil {
		return
	}
	if !errors.Is(cause, ErrClosed) { // which Close gives them, and drops what they have unread
		spare.mu.Lock()
		spare.end(cause)
		spare.mu.Unlock()
	}
	_ = spare.Close()
}

// nudgeSpare has the spare ask for a token, so that it does not go on as the former user. It needs c.mu.
func (c *Client) nudgeSpare() {
	if spare := c.spare; spare != nil {
		spare.mu.Lock()
		defer spare.mu.Unlock()
		if spare.conn != nil {
			spare.conn.ask(&petition{settle: func(error) {}})
		}
	}
}
