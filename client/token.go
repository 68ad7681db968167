package client

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

const (
	authPath = "/multi/auth"
	// A token is renewed renewAhead of its expiry, or halfway there if that is later.
	renewAhead   = 30 * time.Second
	shortestWait = 50 * time.Millisecond
)

func (c *Client) token(ctx context.Context) (string, error) {
	if c.options.Token == nil || ctx.Err() != nil {
		return "", ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	token, err := c.options.Token(ctx)
	if err != nil {
		return "", fmt.Errorf("getting a token: %w", err)
	}
	return token, nil
}

// endUnlessTokenChanges keeps the client from presenting a refused token for ever.
func (c *Client) endUnlessTokenChanges(ctx context.Context, refused string, cause error) {
	if token, err := c.token(ctx); err != nil || token != refused {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(cause)
}

// renew replaces the link's token before it expires. While the function has no new
// one that the broker takes, it is asked at ever shorter intervals.
func (l *link) renew(ctx context.Context) {
	c := l.client
	for {
		left := time.Until(expiry(l.token))
		if left <= 0 || !sleep(ctx, max(left-renewAhead, left/2, shortestWait)) {
			return
		}
		token, err := c.token(ctx)
		if err != nil || token == l.token {
			continue
		}
		answer := make(chan error, 1)
		c.mu.Lock()
		l.request(authPath, nil, []byte(token), func(f frame) { answer <- f.err() })
		c.mu.Unlock()
		if l.wait(ctx, answer, ErrClosed) == nil {
			l.token = token
		}
	}
}

// expiry returns a JWT's exp, unverified, or a time long past if there is none.
func expiry(token string) time.Time {
	var claims struct {
		Exp float64 `json:"exp"`
	}
	_, rest, _ := strings.Cut(token, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	payload, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || json.Unmarshal(payload, &claims) != nil {
		return time.Time{}
	}
	return time.Unix(int64(claims.Exp), 0)
}
