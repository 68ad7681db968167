package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hermod-broker/hermod/internal/cli/load"
)

type benchCommand struct {
	URL         []string     `default:"http://127.0.0.1:3000" placeholder:"URL" help:"The broker's base URL; of a list, the first (HERMOD_URL; default http://127.0.0.1:3000)."`
	Token       string       `secret:"" placeholder:"TOKEN" help:"A token that grants /pub/bench and /sub/bench (HERMOD_TOKEN)."`
	Duration    period       `default:"3s" placeholder:"TIME" help:"How long each scenario is measured (default 3s)."`
	Subscribers count        `default:"200" placeholder:"N" help:"Subscribers in each scenario but pipe (default 200)."`
	Size        messageSize  `default:"128" placeholder:"SIZE" help:"The size of a body, 24 bytes or more (default 128)."`
	Content     load.Content `default:"ascii" placeholder:"KIND" help:"What bodies hold: ascii, utf8 or json text, or binary (default ascii)."`
	Route       benchRoute   `default:"bare" placeholder:"ROUTE" help:"bare for /pub and /sub, multi for /multi, or meta for /multi?meta=1 (default bare)."`
	JSON        bool         `help:"Print an object for each scenario, one a line."`

	Scenarios []string `arg:"" optional:"" name:"scenario" sep:"none" help:"NAME or NAME:N. By default fanout, pairs, pipe, paced and resume."`
}

func (*benchCommand) Help() string {
	return `Loads a broker on topics under bench/, as hard as it can take. The exit status is 1 if a message is lost, repeated, out of order or corrupt. The scenarios, with their default N:

	fanout:32    one publisher, many subscribers, N messages in flight
	pairs:16     many topics of one publisher and one subscriber, N in flight on each
	pipe:4096    one publisher, one subscriber, N in flight
	paced:50     one publisher, many subscribers, N messages a second: shows latency
	resume:100   all subscribers reconnect at once, N messages behind
	churn:32     subscribers leave and join one topic, N of them at a time
	idle         subscribers only hold their connections

Examples:

	hermod bench
	hermod bench --subscribers 5000 --size 1KiB fanout:1 paced:10
	hermod bench --url https://example.com/hermod --json resume | jq .seconds`
}

type benchRoute string

var benchRoutes = map[benchRoute]load.Protocol{"bare": load.Bare{}, "multi": load.Multi{}, "meta": load.Multi{Meta: true}}

func (r *benchRoute) UnmarshalText(text []byte) error {
	if *r = benchRoute(text); benchRoutes[*r] == nil {
		return fmt.Errorf("%q is not bare, multi or meta", text)
	}
	return nil
}

// suiting returns the nearest route that can do what the scenario needs.
func (r benchRoute) suiting(kind load.Kind) benchRoute {
	switch {
	case kind == load.Resume:
		return "meta"
	case kind == load.Churn && r == "bare":
		return "multi"
	}
	return r
}

// benchRun is one scenario, ready to run.
type benchRun struct {
	name    string
	route   benchRoute
	options load.Options
}

// plan finds every mistake before any load is applied.
func (b *benchCommand) plan() (runs []benchRun, err error) {
	if len(b.URL) == 0 {
		return nil, errors.New("--url needs a value")
	}
	url, err := load.ParseURL(b.URL[0])
	if err != nil {
		return nil, fmt.Errorf("--url: %w", err)
	}
	names := b.Scenarios
	if len(names) == 0 {
		names = []string{"fanout", "pairs", "pipe", "paced", "resume"}
	}
	for _, name := range names {
		s, err := load.Parse(name)
		if err != nil {
			return nil, err
		}
		s = s.WithSubscribers(int(b.Subscribers))
		s.Size, s.Content = int(b.Size), b.Content
		if name, _, _ = strings.Cut(name, ":"); s.Kind != load.Idle {
			name = fmt.Sprint(name, ":", s.N)
		}
		if err := s.Check(); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		route, duration := b.Route.suiting(s.Kind), time.Duration(b.Duration)
		runs = append(runs, benchRun{name, route, load.Options{
			URL: url, Token: strings.TrimSpace(b.Token), Protocol: benchRoutes[route], Scenario: s,
			Prefix: "bench/" + rand.Text()[:8] + "-", WarmUp: min(duration/10, time.Second), Duration: duration,
		}})
	}
	return runs, nil
}

func (b *benchCommand) Run(process Process) error {
	runs, err := b.plan()
	if err != nil {
		return usageError{err}
	}
	ctx, stop := interruptible()
	defer stop()
	report := &benchReport{process: process, json: b.JSON, live: isTerminal(process.Stderr)}
	var failures []string
	for _, run := range runs {
		run.options.OnProgress = func(p load.Progress) { report.progress(run, p) }
		result, err := load.Run(ctx, run.options)
		report.clearProgress()
		if result.Faults != (load.Faults{}) {
			failures = append(failures, fmt.Sprintf("%s: the check failed: %v", run.name, result.Faults))
		}
		if errors.Is(err, context.Canceled) {
			err = errors.New("interrupted")
		} else if err == nil {
			err = report.result(run, result)
		}
		if err != nil {
			failures = append(failures, fmt.Sprintf("%s: %v", run.name, err))
			break
		}
	}
	if failures != nil {
		return errors.New(strings.Join(failures, "; "))
	}
	return nil
}
