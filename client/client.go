// Package client sends to and receives from a Hermod broker, over one WebSocket that
// it keeps alive.
//
// A [Subscription] yields every message once and in order, across reconnects, or
// says first with [ErrLost] that some are missing. A send that got no answer is
// repeated on the next connection, and still counts once.
//
// [Client.History] reads past messages without subscribing.
//
// A topic can also hold a value: see [Client.Set], [Client.Get] and [Client.Watch].
// And it can have members: see [Client.Join] and [Client.Who].
//
// [Client.Work] runs the jobs of a queue, and [Client.Call] pushes one and reads its worker's reply.
//
// An endpoint is spelled as in a URL: "/sub/news/eu". Escape text that may hold %, ?
// or # with [net/url.PathEscape].
package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"
	"sync"

	"github.com/hermod-broker/hermod/internal/wire"
)

// Options configures a [Client]. The zero value is ready to use.
type Options struct {
	// Failover lists the URLs of more nodes, which are tried in turn.
	Failover []string
	// Token is called for each connection, shortly before a JWT expires, and by [Client.Refresh].
	// It is also called once after [ErrForbidden], and the request is repeated if the token
	// differs. [Endpoints] tells it what the client needs. It must return when its context
	// ends, which is after ten seconds at most, and must not wait for the client.
	//
	// If the broker refuses a token and Token keeps returning it, the client ends with
	// [ErrUnauthorized]: at once if it has expired, and otherwise after 30 seconds. An empty
	// token is a guest's. If a token is for another user than the last, the sends that wait
	// fail with [ErrUnauthorized].
	Token func(context.Context) (string, error)
	// HTTPClient makes the handshakes and the requests of Get and History. The default is [net/http.DefaultClient]. A
	// redirect is an error unless it has a CheckRedirect, since the token would follow.
	HTTPClient *http.Client
	// Header is added to each of those.
	Header http.Header
	// OnState is told of each connection, of each failure with its cause, and of the
	// client's end. Calls do not overlap. The client waits for each, so OnState must
	// not wait for the client.
	OnState func(state State, cause error)
}

// State is what a client reports to [Options.OnState].
type State string

// The states of a client, named as in the JavaScript client.
const (
	Open       State = "open"
	Connecting State = "connecting" // again, after a failure
	Closed     State = "closed"
)

// Client is a connection to a broker that outlives its sockets. It is safe for
// concurrent use.
type Client struct {
	options Options
	nodes   []*url.URL
	keys    string // starts the key of each send
	cancel  context.CancelFunc
	done    chan struct{}
	root    *Client       // the one that was dialled: itself, unless it is a spare
	asking  chan struct{} // of the root; full while the token function runs

	// mu also guards the client's connections, subscriptions, jobs and sends. It is never
	// held during I/O or a call of the user's code.
	mu            sync.Mutex
	err           error       // why the client has ended
	conn          *connection // nil between connections
	connected     signal      // there is a connection, or the client has ended
	user          user        // whose sends are waiting
	maxBody       int
	lastRef       uint64
	subscriptions map[string]*Subscription // by path
	memberships   map[string]*Membership   // by path
	jobs          map[jobName]*job         // waiting or running
	held          map[jobName]*heldJob     // those of workers
	answered      signal                   // the connection has no more answers due
	sends         map[uint64]*Pending      // the unanswered, by ref
	sendBytes     int
	sendRoom      signal
	reads         map[*wire.Endpoint]bool // under way
	wanted        []wire.Endpoint         // the last for which a new token helped a send or a read
	spare         *Client                 // for later subscriptions, once there has been one
}

// Dial connects to the broker whose base URL is given, such as http://host:3000 or
// wss://host/prefix. It tries each node once and fails if none answers. From then on
// the client reconnects by itself until [Client.Close]; ctx bounds only Dial.
func Dial(ctx context.Context, baseURL string, options Options) (*Client, error) {
	nodes, err := parseNodes(append([]string{baseURL}, options.Failover...), rand.Text())
	if err != nil {
		return nil, err
	}
	if options.OnState == nil {
		options.OnState = func(State, error) {}
	}
	options.HTTPClient = withoutRedirects(cmp.Or(options.HTTPClient, http.DefaultClient))
	c := newClient(options, nodes)
	token, err := c.token(ctx)
	if err != nil {
		return nil, err
	}
	c.user = userOf(token)
	var failures []error
	for node := range nodes {
		conn, err := c.connect(ctx, node, token)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		c.begin(ctx, conn)
		return c, nil
	}
	return nil, errors.Join(failures...)
}

func newClient(options Options, nodes []*url.URL) *Client {
	c := &Client{
		options:       options,
		nodes:         nodes,
		keys:          rand.Text(),
		done:          make(chan struct{}),
		asking:        make(chan struct{}, 1),
		subscriptions: make(map[string]*Subscription),
		memberships:   make(map[string]*Membership),
		jobs:          make(map[jobName]*job),
		held:          make(map[jobName]*heldJob),
		sends:         make(map[uint64]*Pending),
		reads:         make(map[*wire.Endpoint]bool),
	}
	c.root = c
	return c
}

// begin runs the client from its first connection on. Only the values of ctx count.
func (c *Client) begin(ctx context.Context, conn *connection) {
	ctx, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	c.attach(conn)
	go c.run(ctx, conn)
}

// MaxBody returns the size in bytes of the largest body that the broker takes.
func (c *Client) MaxBody() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.maxBody
}

// end fails all that waits on the client, for good. It needs c.mu.
func (c *Client) end(err error) {
	if c.err != nil {
		return
	}
	c.err = err
	c.connected.broadcast()
	for _, s := range c.subscriptions {
		s.end(err)
	}
	for _, h := range c.held {
		h.abandon(err)
	}
	for _, m := range c.memberships {
		m.end(err)
	}
	for _, p := range c.sends {
		c.finishSend(p, "", err)
	}
}

// nextRef needs c.mu.
func (c *Client) nextRef() uint64 {
	c.lastRef++
	return c.lastRef
}

// signal is a condition variable whose waits end with a context.
type signal struct{ woken chan struct{} }

func (s *signal) broadcast() {
	if s.woken != nil {
		close(s.woken)
		s.woken = nil
	}
}

// await returns once ready reports true or ctx has ended. It needs c.mu, which it
// lets go of while it waits for s.
func (c *Client) await(ctx context.Context, s *signal, ready func() bool) error {
	for !ready() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if s.woken == nil {
			s.woken = make(chan struct{})
		}
		woken := s.woken
		c.mu.Unlock()
		select {
		case <-woken:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	return nil
}
