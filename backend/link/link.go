// Package link is the back end of an edge broker: its log and its queues are those of
// another broker, its upstream, which it reaches over one outbound WebSocket, and one more for each named log.
//
// The upstream must have the same secret as its Options.LinkSecret. docs/links.md is for
// operators.
package link

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/util/limit"
	"github.com/hermod-broker/hermod/internal/wire/linkwire"
)

// Options configures the back end.
type Options struct {
	// URL is the upstream's base, such as https://example.com/broker. Its scheme is http,
	// https, ws or wss.
	URL string
	// Secret is what the upstream knows its edges by. It has 32 bytes or more.
	Secret string
	// Transport has the roots for TLS, the proxy and the dialer. The default trusts the
	// system's roots, and takes its proxy from HTTP_PROXY, HTTPS_PROXY and NO_PROXY.
	Transport *http.Transport
}

// New returns a back end that dials once it is started, and again whenever its link breaks.
func New(options Options) (backend.Backend, error) {
	if len(options.Secret) < limit.ShortestLinkSecret {
		return nil, fmt.Errorf("a link needs a secret of %d random bytes or more", limit.ShortestLinkSecret)
	}
	name := newName()
	d, err := newDialer(options, name)
	if err != nil {
		return nil, err
	}
	return newEdge(name, d), nil
}

func newEdge(name string, d *dialer) *edge {
	var salt [8]byte
	_, _ = rand.Read(salt[:]) // it never fails
	e := &edge{name: name, dialer: d, salt: binary.LittleEndian.Uint64(salt[:]), changed: make(chan struct{}, 1), measured: make(chan struct{}, 1)}
	e.Of = e
	return e
}

func newName() string {
	host, _ := os.Hostname() // the random part is enough
	host = strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return -1
		}
		return r
	}, host)
	return cmp.Or(host[:min(len(host), 64)], "edge") + "#" + strings.ToLower(rand.Text()[:12])
}

// edge calls neither the follower nor a callback with its lock held, except the tell of a WatchCall.
// It does call the taker with it.
type edge struct {
	name     string
	salt     uint64
	dialer   *dialer
	node     backend.Node
	replica  backend.Replica // nil if the table was not opened
	hear     func([]byte)    // nil if signals were not opened
	changed  chan struct{}   // wakes watch
	measured chan struct{}   // likewise, only to pass on the lag
	stop     context.CancelFunc
	running  sync.WaitGroup

	reader    // the run loop's alone
	namedLogs // likewise
	trail     trail

	mu     sync.Mutex
	conn   *conn // the link on which it has asked to follow, if any
	closed bool
	health
	lagMeter
	requests
	jobs
}

var errClosed = errors.New("the link is closed")

// Start waits a moment for the first link, so that a broker is as a rule ready when it is new.
func (e *edge) Start(node backend.Node) error {
	const patience = 2 * time.Second
	select {
	case <-e.start(node):
	case <-time.After(patience):
	}
	return nil
}

// start returns a channel that is closed once the first link has come about, or failed to.
func (e *edge) start(node backend.Node) <-chan struct{} {
	ctx, stop := context.WithCancel(context.Background())
	e.node, e.stop, e.missed = node, stop, time.Now()
	e.maxMessage, e.trouble = node.MaxMessage, errors.New("the upstream has not been reached yet")

	tried := make(chan struct{})
	e.running.Go(func() { e.run(ctx) })
	e.running.Go(func() { e.watch(ctx, sync.OnceFunc(func() { close(tried) })) })
	return tried
}

// Close lets the upstream have the last verdicts, and take back its jobs at once.
func (e *edge) Close() error {
	const patience = time.Second
	e.mu.Lock()
	c := e.conn
	e.closed = true
	c.send(linkwire.Control, new(linkwire.Leave))
	e.mu.Unlock()
	if c != nil {
		select {
		case <-c.ended.Done():
		case <-time.After(patience):
		}
	}
	e.stop()
	e.running.Wait()
	for name := range e.logs {
		e.closeLog(name)
	}
	e.closing.Wait()
	e.failRequests(errClosed)
	e.failVerdicts(0)
	return nil
}
