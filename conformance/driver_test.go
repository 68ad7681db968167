package conformance_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"
)

// command is a line of JSON to a driver, which starts its commands in order and waits for none.
type command struct {
	// N numbers the command, and so names the client, subscription, worker or call that it makes.
	N  int    `json:"n"`
	Do string `json:"do"`
	// On is the N of what it is done to.
	On int `json:"on,omitempty"`
	// Target is an endpoint, a topic, a queue, or a job as its worker reported it.
	Target string `json:"target,omitempty"`
	Body   string `json:"body"`
	options
}

// options are named as in the JavaScript client, with times in milliseconds.
type options struct {
	URLs []string `json:"urls,omitempty"`
	// Token is a fixed one. With Asks, the token function reports Asks and waits for the command "token".
	Token string `json:"token,omitempty"`
	Asks  bool   `json:"asks,omitempty"`

	Binary      bool   `json:"binary,omitempty"`
	Key         string `json:"key,omitempty"`
	After       string `json:"after,omitempty"`
	Before      string `json:"before,omitempty"`
	Last        int    `json:"last,omitempty"`
	Limit       int    `json:"limit,omitempty"`
	Latest      bool   `json:"latest,omitempty"`
	Echo        bool   `json:"echo,omitempty"`
	IfID        string `json:"ifId,omitempty"`
	Concurrency int    `json:"concurrency,omitempty"`
	Wait        int    `json:"wait,omitempty"`
	Delay       int    `json:"delay,omitempty"`
	Final       bool   `json:"final,omitempty"`
}

// report is a line of JSON from a driver, about the command N. It is one of three kinds.
type report struct {
	N int `json:"n"`
	// Answer is how the command went: "ok", what it has read, or "error CODE".
	Answer string `json:"answer,omitempty"`
	// Event is what has since happened to the thing that the command made.
	Event string `json:"event,omitempty"`
	// Asks says that the token function was called, with Endpoints.
	Asks      bool     `json:"asks,omitempty"`
	Endpoints []string `json:"endpoints,omitempty"`

	// Of a message or a value. For a page, ID is that of its first message.
	ID    string `json:"id,omitempty"`
	Topic string `json:"topic,omitempty"`
	From  string `json:"from,omitempty"`
	Next  string `json:"next,omitempty"`
}

// language has one driver, which all scenarios share.
type language struct {
	name string
	// serve runs the driver until the end of its commands.
	serve func(commands io.Reader, reports io.Writer) error
	// probe, if not empty, is a command that fails if the client cannot run here, and needs says why.
	probe []string
	needs string

	mu      sync.Mutex
	users   int
	running *driver
	missing error
}

const python = "../bin/venv/bin/python"

var languages = []*language{
	{name: "go", serve: serveGo},
	{name: "js", serve: program("node", "drivers/driver.mjs"), probe: []string{"node", "-e", "require('ws')"}, needs: "Node and `make packages`"},
	{name: "python", serve: program(python, "drivers/driver.py"), probe: []string{python, "-c", "import websockets"}, needs: "`make python`"},
}

func program(name string, args ...string) func(io.Reader, io.Writer) error {
	return func(commands io.Reader, reports io.Writer) error {
		cmd := exec.Command(name, args...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = commands, reports, os.Stderr
		return cmd.Run()
	}
}

// keep has any driver run until t has ended.
func (l *language) keep(t *testing.T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.users++
	t.Cleanup(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.users--; l.users == 0 && l.running != nil {
			if err := l.running.stop(); err != nil {
				t.Errorf("the %s driver: %v", l.name, err)
			}
			l.running = nil
		}
	})
}

func (l *language) driver(t *testing.T) *driver {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running == nil && l.missing == nil && l.probe != nil {
		l.missing = exec.Command(l.probe[0], l.probe[1:]...).Run()
	}
	if l.missing != nil {
		giveUp := t.Skipf
		if os.Getenv("CI") == "true" {
			giveUp = t.Fatalf
		}
		giveUp("the %s client needs %s: %v", l.name, l.needs, l.missing)
	}
	if l.running == nil {
		l.running = startDriver(t, l.serve)
	}
	return l.running
}

type driver struct {
	commands *os.File
	ended    chan struct{}
	err      error // once ended

	mu      sync.Mutex
	handles []*handle // by N, less one
}

func startDriver(t *testing.T, serve func(io.Reader, io.Writer) error) *driver {
	input, commands, err := os.Pipe() // a file, so that a program's end is seen although its input is open
	must(t, err)
	reports, output := io.Pipe()
	d := &driver{commands: commands, ended: make(chan struct{})}
	go func() {
		defer input.Close()
		output.CloseWithError(serve(input, output))
	}()
	go func() {
		defer close(d.ended)
		defer reports.Close()
		for decoder := json.NewDecoder(reports); d.err == nil; {
			var r report
			if d.err = decoder.Decode(&r); d.err == nil {
				d.route(r)
			}
		}
	}()
	return d
}

func (d *driver) stop() error {
	_ = d.commands.Close()
	select {
	case <-d.ended:
	case <-time.After(patience):
		return errors.New("it runs on, although its clients are closed")
	}
	if errors.Is(d.err, io.EOF) {
		return nil
	}
	return d.err
}

func (d *driver) issue(h *handle, c command) {
	d.mu.Lock()
	d.handles = append(d.handles, h)
	c.N = len(d.handles)
	h.command = c
	d.mu.Unlock()
	_ = json.NewEncoder(d.commands).Encode(c) // whoever waits sees the driver's end
}

func (d *driver) route(r report) {
	d.mu.Lock()
	h := d.handles[r.N-1]
	d.mu.Unlock()
	switch {
	case r.Asks:
		go func() { d.issue(new(handle), command{Do: "token", On: r.N, Body: h.tokens(r.Endpoints)}) }()
	case r.Answer != "":
		h.answers.add(r)
	default:
		h.events.add(r)
	}
}

// handle is a command, and what its driver has reported of it.
type handle struct {
	w               *world
	command         command
	tokens          func(endpoints []string) string
	answers, events queue
}

type queue struct {
	mu      sync.Mutex
	reports []report
}

func (q *queue) add(r report) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.reports = append(q.reports, r)
}

func (q *queue) take() (r report, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if ok = len(q.reports) > 0; ok {
		r, q.reports = q.reports[0], q.reports[1:]
	}
	return r, ok
}

func (h *handle) String() string { return fmt.Sprint(h.command.Do, " ", h.command.Target) }

func (h *handle) do(verb, target, body string, o ...options) *handle {
	next := &handle{w: h.w}
	h.w.driver.issue(next, command{Do: verb, On: h.command.N, Target: target, Body: body, options: append(o, options{})[0]})
	return next
}

func (h *handle) next(q *queue, wanted string) (r report) {
	h.w.t.Helper()
	h.w.until(fmt.Sprintf("%v reports %q", h, wanted), func() (ok bool) {
		r, ok = q.take()
		return ok
	})
	return r
}

func (h *handle) expect(q *queue, wanted string) report {
	h.w.t.Helper()
	r := h.next(q, wanted)
	if got := cmp.Or(r.Answer, r.Event); got != wanted {
		h.w.t.Fatalf("%v: got %.80q, want %.80q", h, got, wanted)
	}
	return r
}

// gives waits for the command's answer.
func (h *handle) gives(answer string) report {
	h.w.t.Helper()
	return h.expect(&h.answers, answer)
}

// ok waits for the command to succeed.
func (h *handle) ok() *handle {
	h.w.t.Helper()
	h.gives("ok")
	return h
}

// want waits for exactly these events, and returns the last.
func (h *handle) want(events ...string) (last report) {
	h.w.t.Helper()
	for _, event := range events {
		last = h.expect(&h.events, event)
	}
	return last
}

// reaches passes over other events, as a watcher may or may not see the maps between two that are certain.
func (h *handle) reaches(event string) {
	h.w.t.Helper()
	for h.next(&h.events, event).Event != event {
		continue
	}
}

// wantNothing is of use only after something that the unwanted report would have preceded.
func (h *handle) wantNothing() {
	h.w.t.Helper()
	for _, q := range []*queue{&h.answers, &h.events} {
		if r, ok := q.take(); ok {
			h.w.t.Fatalf("%v: got %+v, want nothing yet", h, r)
		}
	}
}
