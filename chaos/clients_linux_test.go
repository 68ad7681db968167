package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
)

// crowd is the clients of a run. Each node has a subscriber and a worker that use no
// other node. As many again, and the senders, move on after any failure, and now and then
// for no reason.
type crowd struct {
	nodes   []*node
	rest    time.Duration // a sender's mean, between bursts
	running sync.WaitGroup

	mu sync.Mutex
	history
	book book
	// round goes up when the test wants fresh proof of life. A client's progress is the last round that it has
	// sent a message in, or been delivered one of.
	round    int
	progress map[string]int
	// resting stops senders between bursts, and sending counts those that have not stopped.
	resting bool
	sending int
	// endangered is what the destruction numbered doom may take, and destroyed what it has.
	doom                  int
	endangered, destroyed cargo
	spared                bool // it is over, and takes nothing that is sent from now on
	diskFull              bool
	answers               map[cargo][]time.Time
	symptoms              map[string]int
	surprise              error

	attendants []*attendant
	calm       bool // they change nothing

	named  logBook
	moving bool // the list of logs is being changed

	calls        callBook
	lastJobsDoom int // the last destruction that has taken jobs
}

// cargo is a set of the things that senders send.
type cargo uint8

const (
	messages cargo = 1 << iota
	jobs
)

const publishers, pushers = 4, 3

func newCrowd(nodes []*node, rest time.Duration) *crowd {
	return &crowd{
		nodes: nodes, rest: rest, doom: 1, progress: make(map[string]int), answers: make(map[cargo][]time.Time), symptoms: make(map[string]int),
		history: history{transcripts: make(map[string][]event), finished: make(map[string]int)},
		book:    book{eras: []*era{newEra(nil)}, tried: make(versions)},
	}
}

func (c *crowd) startReceivers(ctx context.Context, random *rand.Rand) {
	for i := range 2 * len(c.nodes) {
		name, roams := subscriberName(i), i >= len(c.nodes)
		c.locked(func() { c.progress[name] = -1 })
		c.start(ctx, random, i, roams, (&subscriber{crowd: c, name: name}).visit)
		c.start(ctx, random, i, roams, c.work)
	}
}

// subscriberName with a node's index names the subscriber that is bound to it.
func subscriberName(i int) string { return fmt.Sprint("subscriber", i) }

func (c *crowd) startSenders(ctx context.Context, random *rand.Rand) {
	for i := range publishers + pushers {
		s := &sender{crowd: c, name: fmt.Sprint("publisher", i), kind: messages, random: fork(random)}
		if i >= publishers {
			s.name, s.kind = fmt.Sprint("pusher", i), jobs
		}
		c.locked(func() { c.progress[s.name], c.sending = -1, c.sending+1 })
		c.start(ctx, random, i, true, s.visit)
	}
}

func fork(random *rand.Rand) *rand.Rand { return rand.New(rand.NewPCG(random.Uint64(), 0)) }

func (c *crowd) dawdle(ctx context.Context, random *rand.Rand) {
	pause(ctx, time.Duration(random.Int64N(2*int64(c.rest))))
}

func (c *crowd) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// visit is a client's use of one connection, for as long as stay is true.
type visit func(ctx context.Context, l link, stay func() bool) error

func (c *crowd) start(ctx context.Context, random *rand.Rand, at int, roams bool, v visit) {
	const longestStay, backOff = 4 * time.Second, 50 * time.Millisecond
	random = fork(random)
	c.running.Go(func() {
		for wait := answerWait; ctx.Err() == nil; {
			until := time.Now().Add(time.Duration(random.Int64N(int64(longestStay))))
			l, err := dial(ctx, c.nodes[at%len(c.nodes)], wait)
			if err == nil {
				err = v(ctx, l, func() bool { return !roams || time.Now().Before(until) })
				c.note(err)
				l.drop()
			}
			if wait = min(2*wait, longestWait); !errors.Is(err, context.DeadlineExceeded) {
				wait = answerWait
			}
			if roams {
				at++
			}
			if err != nil {
				pause(ctx, backOff)
			}
		}
	})
}

// note records how a connection ended.
func (c *crowd) note(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	refusal, refused := errors.AsType[refusalError](err)
	switch code := websocket.CloseStatus(err); {
	case err == nil:
	case refused && refusal.query.Get("code") == "unavailable":
		c.symptoms["unavailable"]++
	case refused && refusal.query.Get("code") == "no_storage" && c.diskFull:
		c.symptoms["no_storage"]++
	case code == websocket.StatusGoingAway || code == websocket.StatusTryAgainLater:
		c.symptoms[fmt.Sprint("close ", int(code))]++
	case refused || code != -1:
		c.surprise = err
	case errors.Is(err, context.DeadlineExceeded):
		c.symptoms["silence"]++
	default:
		c.symptoms["dropped"]++
	}
}

// sender sends pipelined bursts, and repeats what is unanswered with the same keys.
type sender struct {
	*crowd
	name   string
	kind   cargo
	random *rand.Rand

	count, began int // began is the burst's round
	burst        []send
	stopped      bool
	late         bool // the burst was written after the destruction
}

func (s *sender) visit(ctx context.Context, l link, stay func() bool) error {
	endpoint := "/pub/chaos/" + s.name
	if s.kind == jobs {
		endpoint = "/push/chaos"
	}
	for stay() {
		if s.burst == nil && !s.beginBurst(ctx) {
			return nil
		}
		if s.kind == jobs { // a message's earlier try may have been delivered, under an id that is gone
			s.locked(func() { s.late = s.spared })
		}
		for _, m := range s.burst {
			if m.id == "" {
				l.write(ctx, endpoint+"?ref="+m.body+"&key="+m.body, m.body)
			}
		}
		if err := s.awaitAnswers(ctx, l); err != nil {
			return err
		}
		s.locked(func() { s.sends, s.progress[s.name], s.burst = append(s.sends, s.burst...), s.began, nil })
	}
	return nil
}

func (s *sender) beginBurst(ctx context.Context) bool {
	const largest = 4
	s.dawdle(ctx, s.random)
	s.locked(func() {
		if s.began, s.stopped, s.late = s.round, s.resting, s.spared; s.stopped {
			s.sending--
			return
		}
		for range 1 + s.random.IntN(largest) {
			s.count++
			s.burst = append(s.burst, send{sender: s.name, body: fmt.Sprintf("%s.%d.r%d", s.name, s.count, s.round), job: s.kind == jobs})
		}
	})
	if s.stopped {
		<-ctx.Done()
	}
	return !s.stopped
}

// roundOf returns the round in which a body was first sent.
func roundOf(body string) (round int) {
	_, _ = fmt.Sscanf(body[strings.LastIndex(body, ".")+1:], "r%d", &round) // the checker finds strange bodies
	return round
}

// awaitAnswers reads on after a refusal, to learn which others were refused.
func (s *sender) awaitAnswers(ctx context.Context, l link) (refusal error) {
	deadline, open := time.Now().Add(l.wait), 0
	for _, m := range s.burst {
		if m.id == "" {
			open++
		}
	}
	for open > 0 {
		f, err := l.read(ctx, time.Until(deadline))
		i := slices.IndexFunc(s.burst, func(m send) bool { return m.body == f.query.Get("ref") })
		switch {
		case i >= 0 && err != nil:
			open, s.burst[i].refused, refusal = open-1, true, err
		case i >= 0:
			open, s.burst[i].id = open-1, f.query.Get("id")
			s.locked(func() {
				s.answers[s.kind] = append(s.answers[s.kind], time.Now())
				if s.endangered&s.kind != 0 && !s.late {
					s.burst[i].doom = s.doom
				}
			})
		case err != nil:
			s.assumeRefusals()
			return err
		}
	}
	return refusal
}

// assumeRefusals is for a sender that leaves with no answer. A try that was stored and then
// destroyed is refused only once the node has read the new stream, which takes longer.
func (s *sender) assumeRefusals() {
	s.locked(func() {
		for i := range s.burst {
			if s.burst[i].id == "" && s.destroyed&s.kind != 0 {
				s.burst[i].refused = true
			}
		}
	})
}

// subscriber follows the client's rule: it resumes at the last position it was given.
type subscriber struct {
	*crowd
	name, position string
}

func (s *subscriber) visit(ctx context.Context, l link, stay func() bool) error {
	if s.position == "" {
		l.write(ctx, "/sub/chaos", "")
	} else {
		l.write(ctx, "/sub/chaos?after="+s.position, "")
	}
	for subscribed := false; stay(); {
		f, err := l.read(ctx, max(frameWait, l.wait))
		if err != nil {
			return err
		}
		id := f.query.Get("id")
		s.locked(func() {
			switch f.path {
			case "/sub/chaos":
				s.transcripts[s.name] = append(s.transcripts[s.name], event{id: id, body: f.body})
				s.position, s.progress[s.name] = id, max(s.progress[s.name], roundOf(f.body))
			case "/multi/lost/sub/chaos":
				e := event{lost: f.query.Get("reason")}
				if s.destroyed&messages != 0 {
					e.doom = s.doom
				}
				s.transcripts[s.name] = append(s.transcripts[s.name], e)
				s.symptoms["lost "+e.lost]++
			case "/multi/ok/sub/chaos":
				s.position, s.progress[s.name], subscribed = id, max(s.progress[s.name], 0), true
			case "/multi/tick":
				if subscribed && id != "" {
					s.position = id
				}
			}
		})
	}
	return nil
}

// work finishes a job only when the next job or tick comes, so that every fault finds jobs in
// hand. It does not leave a job behind that has come again, which would count as the job's own failure.
func (c *crowd) work(ctx context.Context, l link, stay func() bool) error {
	began := time.Now()
	for _, queue := range []string{"/pull/chaos", "/pull/chaos/dead"} {
		l.write(ctx, queue+"?ack=1&prefetch=16", "")
	}
	var held *delivery
	acked := make(map[string]*delivery) // and not yet answered, by ref
	ack := func(d *delivery) {
		ref := fmt.Sprint(d.id, ".", d.try)
		if l.write(ctx, fmt.Sprintf("/multi/ack%s?id=%s&try=%d&ref=%s", d.queue, d.id, d.try, ref), "") {
			acked[ref] = d
			c.locked(func() { c.finished[d.body]++ })
		}
	}
	isRetry := func(d *delivery) bool { return d.try > 1 }
	for stay() || slices.ContainsFunc(slices.Collect(maps.Values(acked)), isRetry) {
		f, err := l.read(ctx, max(frameWait, l.wait))
		if err != nil && f.query.Get("code") != "not_found" { // which says that the job had been taken from this worker
			return err
		}
		if d := acked[f.query.Get("ref")]; d != nil {
			if delete(acked, f.query.Get("ref")); err == nil {
				c.locked(func() { c.ledger.confirm(*d, time.Now()) })
			}
			continue
		}
		if held != nil {
			ack(held)
		}
		if held = nil; strings.HasPrefix(f.path, "/pull/") {
			try, _ := strconv.Atoi(f.query.Get("try")) // the ack of a strange try is refused
			held = &delivery{queue: f.path, body: f.body, id: f.query.Get("id"), try: try, pulled: began}
			c.locked(func() { c.ledger.deliver(*held) })
			if isRetry(held) {
				ack(held)
				held = nil
			}
		}
	}
	return nil
}
