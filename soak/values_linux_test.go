package soak

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	valuesSet     = "values: batches set"
	valuesResumed = "values: watchers that resumed"
	valuesGone    = "values: deletions and expiries seen"
	valueWatcher  = "watch values"
)

// startValues has one client count in a value, beside others that come and go.
func (r *run) startValues(topic string) {
	r.tally.expect(valuesSet, valuesResumed, valuesGone)
	count := new(source)
	s := &setter{r.newClient("setter of " + topic), count, topic}
	r.clients.Go(func() { s.comeAndGo(r.busy, s.visit, s.briefly) })
	for range receiversPerRoom + 1 {
		w := &watcher{client: r.newClient("watcher of " + topic), count: count, topic: topic}
		w.expectLeaving(valueWatcher)
		r.clients.Go(func() { w.comeAndGo(r.busy, w.visit, w.briefly) })
	}
}

type setter struct {
	*client
	*source
	topic string
}

// visit waits for the answer to each count, and repeats one that had none, so that no lower one can follow it.
func (s *setter) visit(c *conn, until time.Time) error {
	for {
		_, n := s.progress()
		n++
		batch := fmt.Sprintf(`[{"to":"/set/%[1]s/count?key=%[2]d","body":"%[2]d"},{"to":"/set/%[1]s/kept/%[2]d","body":%[3]q},`+
			`{"to":"/set/%[1]s/kept/%[4]d?delete=1"},{"to":"/set/%[1]s/brief/%[2]d?ttl=1000","body":"."}]`, s.topic, n, padding[:3000], n-1)
		response, err := c.request(http.MethodPost, "/multi", fmt.Sprintf("Content-Length: %d\r\n", len(batch)), batch)
		if err != nil {
			return err
		}
		var results []struct{ ID, Code string }
		if err := json.NewDecoder(response.Body).Decode(&results); err != nil {
			return err
		}
		_ = response.Body.Close() // which reads to its end
		if results[0].ID != "" {
			s.accept(n)
			s.tally.count(valuesSet)
		} else if results[0].Code != "unavailable" {
			s.fail("%s was answered %v", s.name, results)
		}
		if !pause(s.busy, min(s.about(s.life/15), keepAlive-time.Second)) || time.Now().After(until) {
			return nil
		}
	}
}

// watcher checks that the count never falls, and that each list has it at least as it was when the watcher asked.
type watcher struct {
	*client
	count *source
	topic string

	seen     int
	position string
	listed   bool
}

func (w *watcher) visit(c *conn, until time.Time) error {
	target := "/get/" + w.topic + "?meta=1"
	if w.listed = false; w.position != "" {
		target += "&after=" + w.position
		w.tally.count(valuesResumed)
	}
	_, due := w.count.progress()
	if err := c.open(target, upgrade); err != nil {
		return err
	}
	err := w.follow(c, "the list of values", func(e envelope) bool {
		w.handle(e)
		return w.listed
	})
	if err == nil && w.seen < due {
		w.fail("%s has the count %d after its list, and %d had been set", w.name, w.seen, due)
	}
	for err == nil && w.busy.Err() == nil && time.Now().Before(until) {
		err = w.idle(c, w.life/10, w.handle)
	}
	if err != nil {
		return err
	}
	return w.leave(c, valueWatcher, w.oneIn(2))
}

func (w *watcher) handle(e envelope) {
	switch {
	case e.is("lost"):
		w.position, w.listed = "", false
	case e.is("ok"):
		w.position, w.listed = e.Get("id"), true
	case e.is(""):
	default:
		if w.tally.count(delivered); w.listed {
			w.position = e.Get("id")
		}
		if e.Has("gone") {
			w.tally.count(valuesGone)
		}
		if n, _ := strconv.Atoi(e.body); strings.HasSuffix(e.Get("topic"), "/count") {
			if n < w.seen {
				w.fail("%s saw the count fall from %d to %q", w.name, w.seen, e.body)
			}
			w.seen = n
		}
	}
}
