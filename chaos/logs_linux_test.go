package chaos

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
)

// Beside the default log, every deployment has one that stays, one that retains nothing, and one that
// changeLogs adds and removes. Each has one sender of numbered messages, and readers that follow all three on one connection.
const (
	steadyLog   = "steady"
	volatileLog = "ticks"
	movingLog   = "moving"
)

var namedLogs = []string{steadyLog, volatileLog, movingLog}

var changeLogs = fault{"change the list of logs", func(r *run) {
	if *program != "" {
		r.cannot("another program may have no named logs")
		return
	}
	r.crowd.locked(func() { r.crowd.moving = true })
	added := !r.nodes[0].hasMovingLog
	r.restarting(func() {
		for _, n := range r.nodes {
			stop(n)
			n.hasMovingLog = added
			n.start()
			r.awaitStatus(n, http.MethodGet, "/readyz", http.StatusOK)
		}
	})
	for _, n := range r.nodes {
		r.await(func() string {
			if has, err := n.hasLog(r.t.Context(), movingLog); has != added || err != nil {
				return fmt.Sprintf("node %s has the log: %t, %v", n.name, has, err)
			}
			return ""
		})
	}
	r.settle()
	r.settle() // so that every reader has had a message that was sent afterwards
	r.crowd.locked(func() { r.crowd.moving = false })
}}

const adminKey = "the key of brokers that are made to be broken"

func (n *node) logFlags() []string {
	if *program != "" {
		return nil
	}
	list := steadyLog + "=1h," + volatileLog + "=0"
	if n.hasMovingLog {
		list += "," + movingLog + "=1h"
	}
	return []string{"--retain", list, "--admin-key", adminKey}
}

func (n *node) hasLog(ctx context.Context, name string) (bool, error) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, n.url+"/metrics", nil) // the URL is sound
	request.Header = bearing(adminKey)
	response, err := web.Do(request)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	return strings.Contains(string(metrics), `hermod_log_bytes{log="`+name+`"}`), err
}

func (c *crowd) startLogs(ctx context.Context, random *rand.Rand) {
	for i, name := range namedLogs {
		c.start(ctx, random, i, true, (&numberer{crowd: c, log: name, random: fork(random), number: 1}).visit)
	}
	for i := range 2 {
		reader := &logsReader{crowd: c, places: make(map[string]*place)}
		for _, log := range namedLogs {
			reader.places[log] = &place{name: fmt.Sprint("reader", i, " of ", log)}
			c.locked(func() { c.progress[reader.places[log].name] = -1 })
		}
		c.start(ctx, random, i, true, reader.visit)
	}
}

// numberer sends 1, 2, 3 and so on, each with a key until it is answered.
type numberer struct {
	*crowd
	log    string
	random *rand.Rand
	number int
}

func (s *numberer) visit(ctx context.Context, l link, stay func() bool) error {
	for ; stay(); s.number++ {
		s.dawdle(ctx, s.random)
		var body string
		s.locked(func() { body = fmt.Sprintf("%d.r%d", s.number, s.round) })
		l.write(ctx, fmt.Sprintf("/pub/%s?ref=1&key=%d", s.log, s.number), body)
		for f := (frame{}); !strings.HasPrefix(f.path, "/multi/sent"); {
			var err error
			if f, err = l.read(ctx, l.wait); err != nil {
				return err
			}
		}
	}
	return nil
}

// place is how far a reader has come in one log.
type place struct {
	name, position string
	number         int
	told           bool // of a loss, since the last message
}

type logsReader struct {
	*crowd
	places map[string]*place
}

func (s *logsReader) visit(ctx context.Context, l link, stay func() bool) error {
	for log, p := range s.places {
		if p.position == "" {
			l.write(ctx, "/sub/"+log, "")
		} else {
			l.write(ctx, "/sub/"+log+"?after="+p.position, "")
		}
	}
	for confirmed := make(map[*place]bool); stay(); {
		f, err := l.read(ctx, max(frameWait, l.wait))
		if err != nil {
			return err
		}
		kind, log, _ := strings.Cut(f.path, "/sub/")
		p, id := s.places[log], f.query.Get("id")
		s.locked(func() {
			switch {
			case kind == "/multi/tick" && id != "":
				for p := range confirmed {
					p.position = id
				}
			case kind == "/multi/ok", kind == "/multi/at":
				p.position, confirmed[p] = id, true
			case kind == "/multi/lost":
				s.lose(log, p, f.query.Get("reason"))
			case kind == "":
				p.position = id
				s.take(log, p, f.body)
			}
		})
	}
	return nil
}

// The rest needs the crowd's lock.

func (s *logsReader) lose(log string, p *place, reason string) {
	p.told = true
	s.named.losses++
	if log != volatileLog && s.endangered&messages == 0 && (log != movingLog || !s.moving) {
		s.named.breach(fmt.Errorf("%s: %w: %s, after %d", p.name, errFalseLoss, reason, p.number))
	}
}

// take excuses a repeat only where its key was destroyed, which for a log in memory any restart may do.
func (s *logsReader) take(log string, p *place, body string) {
	var number int
	_, _ = fmt.Sscanf(body, "%d.", &number) // zero is a breach
	switch s.named.deliveries++; {
	case s.endangered&messages != 0, p.number == 0, number == p.number+1:
	case number > p.number && !p.told:
		s.named.breach(fmt.Errorf("%s: %w: between %d and %d", p.name, errGap, p.number, number))
	case number < p.number, number == p.number && (!p.told || log != volatileLog):
		s.named.breach(fmt.Errorf("%s: %w: %d after %d, told of a loss: %t", p.name, errRepeat, number, p.number, p.told))
	}
	p.number, p.told = number, false
	s.progress[p.name] = max(s.progress[p.name], roundOf(body))
}

// logBook is what the readers of the named logs have seen.
type logBook struct {
	deliveries, losses int
	first              error
}

func (b *logBook) breach(err error) { b.first = cmp.Or(b.first, err) }

func (r *run) judgeLogs() {
	r.t.Helper()
	r.crowd.locked(func() {
		if r.t.Logf("%d deliveries and %d lost in named logs", r.crowd.named.deliveries, r.crowd.named.losses); r.crowd.named.first != nil {
			r.t.Error(r.crowd.named.first)
		}
	})
}
