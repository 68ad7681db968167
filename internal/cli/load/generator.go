package load

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/gobwas/ws"
)

const (
	// shortestTurn keeps a spinning generator from fighting the server for the kernel's locks.
	shortestTurn   = 50 * time.Microsecond
	progressPeriod = 200 * time.Millisecond
	// calmConnects at a time leave no peak in the server's memory.
	calmConnects = 8
)

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }

type generator struct {
	Options
	// patience is how long the server may go without doing anything that is awaited.
	patience    time.Duration
	network     network
	address     *net.TCPAddr
	tls         *tls.Config
	headerLines []byte
	opcode      ws.OpCode
	filler      []byte
	audience    int
	inflater    inflater

	topics      []*topic
	roomy       []*topic // those with fewer messages in flight than they may have
	subscribers []*Conn
	publishers  []*Conn

	err        error // the first, which ends the run
	handshakes int   // under way
	connected  int
	unanswered int
	due        int64 // deliveries
	faults     Faults
	gaps       map[gap]bool
	readAt     time.Duration
	reportedAt time.Duration
	tally

	plaintext [16 << 10]byte
}

// tally starts anew with the part that is measured.
type tally struct {
	startedAt                  time.Duration // zero before that
	deliveries, answers, reads int64
	busy                       time.Duration
	latency                    histogram
}

func newGenerator(o Options, n network) *generator {
	s := o.Scenario
	g := &generator{
		Options:     o,
		patience:    10 * time.Second,
		network:     n,
		headerLines: headerLines(o),
		opcode:      ws.OpText,
		filler:      s.Content.filler(s.Size - smallestBody),
		audience:    s.audience(),
		gaps:        map[gap]bool{},
	}
	if s.Content == Binary || o.Protocol.Framing().Binary {
		g.opcode = ws.OpBinary
	}
	for i := range s.Topics {
		g.addTopic(newTopic(o.Prefix, i, s))
	}
	return g
}

func (g *generator) addTopic(t *topic) {
	g.topics = append(g.topics, t)
	for range g.audience {
		c := &Conn{generator: g, topic: t, next: make([]uint64, len(t.subscriptions))}
		for lane := range c.next {
			c.next[lane] = uint64(lane)
		}
		g.subscribers = append(g.subscribers, c)
	}
	if g.Scenario.Kind != Idle {
		t.publisher = &Conn{generator: g, topic: t}
		g.publishers, g.roomy = append(g.publishers, t.publisher), append(g.roomy, t)
		g.makeTemplates(t)
	}
}

func (g *generator) fail(err error) { g.err = cmp.Or(g.err, err) }

// turn lets work send something, and then serves the sockets.
func (g *generator) turn(ctx context.Context, work func() (worked bool)) {
	start, wait := now(), time.Millisecond
	worked := work()
	if worked || g.Spin {
		wait = 0
	}
	served := g.network.poll(wait)
	end := now()
	if g.Spin && (worked || served) {
		g.busy += end - start
	}
	for g.Spin && end < start+shortestTurn {
		end = now()
	}
	if g.OnProgress != nil && end > g.reportedAt+progressPeriod {
		g.reportedAt = end
		g.OnProgress(g.progress())
	}
	g.fail(ctx.Err())
}

func rest() bool { return false }

// keepUp does work for a time, and at least once.
func (g *generator) keepUp(ctx context.Context, d time.Duration, work func() bool) {
	for end := now() + d; g.err == nil; {
		if g.turn(ctx, work); now() >= end {
			return
		}
	}
}

// await does work until left is zero, or has not fallen for too long.
func (g *generator) await(ctx context.Context, left func() int64, work func() bool) (done bool) {
	least, fellAt := left(), now()
	for g.err == nil && left() > 0 && now() < fellAt+g.patience {
		g.turn(ctx, work)
		if n := left(); n < least {
			least, fellAt = n, now()
		}
	}
	return left() <= 0
}

// connect returns once conns are subscribed.
func (g *generator) connect(ctx context.Context, conns []*Conn, atOnce int) {
	goal := g.connected + len(conns)
	dial := func() (worked bool) {
		// A few in each turn, so that the first can go on while the last are dialled.
		for i := 0; i < 32 && len(conns) > 0 && g.handshakes < atOnce && g.err == nil; i++ {
			conns[0].connect()
			conns, worked = conns[1:], true
		}
		return worked
	}
	if !g.await(ctx, func() int64 { return int64(goal - g.connected) }, dial) {
		g.fail(g.cannotConnect(fmt.Errorf("no answer in %v", g.patience)))
	}
	g.awaitAnswers(ctx)
}

func (g *generator) awaitAnswers(ctx context.Context) {
	if !g.await(ctx, func() int64 { return int64(g.unanswered) }, rest) {
		g.fail(fmt.Errorf("%d requests had no answer in %v", g.unanswered, g.patience))
	}
}

// errStalled ends a run in which what is still due counts as lost.
var errStalled = errors.New("stalled")

// awaitDeliveries waits until only so many are due.
func (g *generator) awaitDeliveries(ctx context.Context, leaving int64) {
	if !g.await(ctx, func() int64 { return g.due - leaving }, rest) && g.err == nil {
		g.faults.Lost += g.due - leaving
		g.fail(errStalled)
	}
}

func (g *generator) disconnect(conns []*Conn) {
	for _, c := range conns {
		if c.upgraded {
			g.connected--
		}
		c.disconnect()
	}
}

func (g *generator) progress() Progress {
	p := Progress{Connections: g.connected}
	if g.startedAt > 0 {
		p.Elapsed, p.Operations = now()-g.startedAt, g.deliveries
		if g.Scenario.Kind == Churn || g.Scenario.Kind == Set {
			p.Operations = g.answers
		}
	}
	return p
}
