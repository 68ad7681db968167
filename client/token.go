package client

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hermod-broker/hermod/internal/wire"
)

const (
	// refusedPatience is how long the token function may keep returning a token that is refused.
	refusedPatience = 30 * time.Second
	// mostWanted bounds [Client.wanted].
	mostWanted = 32
)

var errOtherUser = refusal(ErrUnauthorized, "the token is for another user than this was sent by")

type clientKey struct{}

// Endpoints tells [Options.Token], by the context that it was given, what the token should grant:
// the endpoints of the client's subscriptions, watches, memberships, jobs, calls, and unanswered sends
// and reads, and of the last sends and reads that needed a new token. They are sorted, and spelled as in
// a grant, with no escapes. There are none during [Dial], or for any other context.
func Endpoints(ctx context.Context) []string {
	c, ok := ctx.Value(clientKey{}).(*Client)
	if !ok {
		return nil
	}
	all := make(map[wire.Endpoint]bool)
	for ; c != nil; c = c.liveSpare() {
		c.addEndpoints(all)
	}
	paths := make([]string, 0, len(all))
	for e := range all {
		paths = append(paths, e.String())
	}
	slices.Sort(paths)
	return paths
}

func (c *Client) addEndpoints(all map[wire.Endpoint]bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.subscriptions {
		if all[s.request.Endpoint] = true; s.call != nil { // one that was resumed may be the user's own
			all[wire.Endpoint{Route: wire.Call, Topic: s.request.Topic}] = true
		}
	}
	for _, m := range c.memberships {
		all[m.request.Endpoint] = true
	}
	for _, j := range c.jobs {
		all[j.sub.request.Endpoint] = true
	}
	for _, h := range c.held {
		all[h.worker.pull.request.Endpoint] = true
	}
	for _, p := range c.sends {
		all[p.endpoint] = true
	}
	for e := range c.reads {
		all[*e] = true
	}
	for _, e := range c.wanted {
		all[e] = true
	}
}

// keepWanting spares a client that sends to a few endpoints in turn a new token for each send. It needs c.mu.
func (c *Client) keepWanting(e wire.Endpoint) {
	if !slices.Contains(c.wanted, e) {
		c.wanted = append(c.wanted[max(len(c.wanted)+1-mostWanted, 0):], e)
	}
}

func (c *Client) token(ctx context.Context) (string, error) {
	if c.options.Token == nil || ctx.Err() != nil {
		return "", ctx.Err()
	}
	select {
	case c.root.asking <- struct{}{}:
		defer func() { <-c.root.asking }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	token, err := c.options.Token(context.WithValue(ctx, clientKey{}, c.root))
	if err != nil {
		return "", fmt.Errorf("getting a token: %w", err)
	}
	return token, nil
}

// refusedToken is the token that the broker has been refusing, and since when.
type refusedToken struct {
	token string
	since time.Time
}

// endUnlessTokenChanges keeps the client from presenting a refused token for ever. One that has
// not expired may have been revoked, and the function may need a while to learn of that.
func (c *Client) endUnlessTokenChanges(ctx context.Context, refused refusedToken, cause error) {
	claims := claimsOf(refused.token)
	expired := claims.Exp != 0 && !time.Now().Before(claims.expiry())
	if refused.token != "" && !expired && time.Since(refused.since) < refusedPatience {
		return
	}
	if token, err := c.token(ctx); err != nil || token != refused.token {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(cause)
}

// setUser fails the sends and calls that wait if the token is another user's, in whose name they
// would otherwise go out.
func (c *Client) setUser(token string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if user := userOf(token); user != c.user {
		c.user, c.wanted = user, nil
		c.nudgeSpare()
		for _, p := range c.sends {
			c.finishSend(p, "", errOtherUser)
		}
		for _, s := range c.subscriptions {
			if s.call != nil && s.call.unsent != nil {
				s.end(errOtherUser)
			}
		}
	}
}

// user cannot tell apart tokens that name no user, or are no JWTs.
type user struct {
	guest bool
	name  string
}

func userOf(token string) user { return user{token == "", claimsOf(token).Sub} }

type claims struct {
	Sub string  `json:"sub"`
	Exp float64 `json:"exp"`
}

// expiry is long past if the token has none.
func (c claims) expiry() time.Time { return time.Unix(int64(c.Exp), 0) }

// claimsOf returns those that can be read of a JWT's claims, unverified.
func claimsOf(token string) (c claims) {
	_, rest, _ := strings.Cut(token, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	if payload, err := base64.RawURLEncoding.DecodeString(encoded); err == nil {
		_ = json.Unmarshal(payload, &c)
	}
	return c
}
