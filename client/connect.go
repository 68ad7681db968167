package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/hermod-broker/hermod/internal/wire"
)

const (
	connectTimeout = 10 * time.Second
	// The pause before a redial doubles from firstBackOff to longestBackOff, until a
	// connection has lasted for healthyAfter.
	firstBackOff   = 250 * time.Millisecond
	longestBackOff = 15 * time.Second
	healthyAfter   = 10 * time.Second
)

var (
	errNoBroker = errors.New("the server does not speak Hermod's protocol")
	errRedirect = errors.New("the server redirects, and the client follows no redirect: give the final URL")
)

// parseNodes returns the URLs of /multi. Its error quotes none, as they may hold secrets.
func parseNodes(baseURLs []string, peer string) (nodes []*url.URL, err error) {
	for _, base := range baseURLs {
		u, err := url.Parse(base)
		if err != nil || u.Host == "" || !slices.Contains([]string{"http", "https", "ws", "wss"}, u.Scheme) {
			return nil, refusal(ErrBadRequest, "a broker's URL is like http://host:3000, or starts with https, ws or wss")
		}
		query := u.Query()
		query.Set("meta", "1")
		query.Set("client", peer)
		u.RawQuery, u.Path = query.Encode(), cmp.Or(u.Path, "/")
		nodes = append(nodes, u.JoinPath("multi"))
	}
	return nodes, nil
}

// run serves one connection after another, until the client ends.
func (c *Client) run(ctx context.Context, conn *connection) {
	defer close(c.done)
	defer c.cancel()
	var (
		backOff = firstBackOff
		node    = conn.node
		token   string
		refused refusedToken
		err     error
	)
	for {
		if conn != nil {
			c.options.OnState(Open, nil)
			began := time.Now()
			err = conn.serve(ctx)
			c.detach(conn, err)
			if token, refused = conn.token, (refusedToken{}); time.Since(began) >= healthyAfter {
				backOff = firstBackOff
			}
		}
		if errors.Is(err, ErrUnauthorized) {
			if refused.token != token {
				refused = refusedToken{token, time.Now()}
			}
			c.endUnlessTokenChanges(ctx, refused, err)
		}
		if err := c.ended(); err != nil {
			c.closeSpare(err)
			c.options.OnState(Closed, err)
			return
		}
		c.options.OnState(Connecting, err)
		if c.holdsJobs() {
			backOff = min(backOff, holdingBackOff)
		}
		sleep(ctx, backOff/2+rand.N(backOff/2)) //nolint:gosec // jitter is no secret
		backOff, node, conn = min(2*backOff, longestBackOff), (node+1)%len(c.nodes), nil

		if token, err = c.token(ctx); err != nil {
			continue
		}
		c.setUser(token)
		if conn, err = c.connect(ctx, node, token); err == nil {
			c.attach(conn)
		}
	}
}

// connection waits for a connection, and returns it with its token.
func (c *Client) connection(ctx context.Context) (conn *connection, token string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err = c.await(ctx, &c.connected, func() bool { return c.conn != nil || c.err != nil })
	if err := cmp.Or(c.err, err, ctx.Err()); err != nil {
		return nil, "", err
	}
	return c.conn, c.conn.token, nil
}

func (c *Client) ended() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// connect returns a connection that the broker has greeted, and whose token it has accepted.
func (c *Client) connect(ctx context.Context, node int, token string) (conn *connection, err error) {
	u := c.nodes[node]
	attempt, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var below net.Conn
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { below = got.Conn }}
	ws, response, err := websocket.Dial(httptrace.WithClientTrace(attempt, trace), u.String(), &websocket.DialOptions{
		HTTPClient: c.options.HTTPClient,
		HTTPHeader: c.options.Header,
	})
	if err != nil {
		err = handshakeError(response, err)
	} else {
		conn = newConnection(c, ws, below, node, token)
		if err = conn.greet(attempt); err == nil {
			return conn, nil
		}
		_ = ws.CloseNow()
	}
	if ctx.Err() == nil && attempt.Err() != nil {
		err = fmt.Errorf("no answer in %v", connectTimeout)
	}
	return nil, fmt.Errorf("cannot connect to %s://%s%s: %w", u.Scheme, u.Host, strings.TrimSuffix(u.EscapedPath(), "/multi"), err)
}

// withoutRedirects gives c a policy if it has none. Package websocket would then follow
// any redirect, and without net/http's limit of ten.
func withoutRedirects(c *http.Client) *http.Client {
	if c.CheckRedirect != nil {
		return c
	}
	strict := *c
	strict.CheckRedirect = func(*http.Request, []*http.Request) error { return errRedirect }
	return &strict
}

// handshakeError keeps the cause and leaves out the URL.
func handshakeError(response *http.Response, err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err
	}
	if response == nil || response.StatusCode == http.StatusSwitchingProtocols {
		return err
	}
	err = fmt.Errorf("the server answered %s", response.Status)
	if strings.HasPrefix(response.Header.Get("Content-Type"), "text/plain") || response.StatusCode == http.StatusUnauthorized {
		body, _ := io.ReadAll(response.Body) // a copy of its start, in memory
		err = fmt.Errorf("%w: %.200q", err, strings.TrimSpace(string(body)))
	}
	switch response.StatusCode {
	case http.StatusUnauthorized:
		return fmt.Errorf("%w: %w", ErrUnauthorized, err)
	case http.StatusServiceUnavailable:
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}

// attach makes conn the client's connection, and asks again for all that is open.
func (c *Client) attach(conn *connection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn, c.maxBody = conn, conn.maxBody
	c.connected.broadcast()
	for _, m := range c.memberships { // first, so that a roster finds the client itself
		m.unsent = true
		m.write()
	}
	for _, h := range c.held { // before the pulls, so that they count toward the concurrency
		h.takeBack(conn)
	}
	for path := range c.subscriptions {
		c.resume(path)
	}
	for _, ref := range slices.Sorted(maps.Keys(c.sends)) {
		conn.enqueue(outgoing{send: c.sends[ref]})
	}
}

// detach gives up what only conn could have answered.
func (c *Client) detach(conn *connection, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn = nil
	c.answered.broadcast()
	for _, j := range c.jobs {
		j.lose()
	}
	if websocket.CloseStatus(cause) == websocket.StatusCode(wire.CloseTooLarge) {
		conn.refuseLargest()
	}
	for _, h := range c.held {
		h.letGo()
	}
	close(conn.gone)
}
