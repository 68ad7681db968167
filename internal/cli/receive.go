package cli

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hermod-broker/hermod/client"
	"github.com/hermod-broker/hermod/internal/wire"
)

// lastWait is how long the command's end waits for a message that is being printed, or
// for the broker's word on a backlog.
const lastWait = time.Second

const partialNote = "%s: partial: older messages may have left the broker's window"

type listenCommand struct {
	remote
	JSON  bool `help:"Print objects with id, ts, topic and body. A binary body is in base64, with \"binary\":true. A deleted value has \"gone\":true."`
	Count int  `placeholder:"N" help:"Exit after N messages."`
	All   bool `help:"Take jobs with no limit. A queue needs this or --count."`

	Endpoints []string `arg:"" name:"endpoint" sep:"none" help:"${ReceivingRoutes}, each with an optional query."`
}

func (*listenCommand) Help() string {
	return `Bodies go to standard output, one a line. It resumes after a lost connection, and reports missing messages on standard error. A job is done once it is printed, and only then is the next one taken. Examples:

	hermod listen /sub/news /bus/chat
	hermod listen --json '/sub/news?last=10' | jq -r .topic
	hermod listen --json /get/dash
	hermod listen --count 1 /pull/images`
}

// check returns the endpoints without their queries.
func (l *listenCommand) check() (paths []string, err error) {
	switch {
	case l.Count < 0:
		return nil, usageError{fmt.Errorf("--count must be 0 or more, not %d", l.Count)}
	case l.Count > 0 && l.All:
		return nil, usageError{errors.New("give --count or --all, not both")}
	}
	for _, endpoint := range l.Endpoints {
		path, err := checkEndpoint(endpoint, wire.Receiving)
		if err != nil {
			return nil, err
		}
		if isQueue(path) && l.Count == 0 && !l.All {
			return nil, usageError{fmt.Errorf("%.80s: a job that is printed is gone from its queue, so say how many to take: --count N, or --all", path)}
		}
		paths = append(paths, path)
	}
	return paths, nil
}

func routeOf(path string) *wire.Route {
	req, _ := wire.ParseLine(path) // it has been checked
	return req.Route
}

func isQueue(path string) bool { return routeOf(path) == wire.Pull }

func (l *listenCommand) Run(process Process) error {
	paths, err := l.check()
	if err != nil {
		return err
	}
	signal.Ignore(syscall.SIGPIPE) // so that a closed pipe is an error of the write
	ctx, stop := interruptible()
	defer stop()
	if err := l.listen(ctx, process, paths); ctx.Err() == nil && !isClosedPipe(err) {
		return err
	}
	return nil
}

func (l *listenCommand) listen(ctx context.Context, process Process, paths []string) error {
	c, err := l.dial(ctx, process)
	if err != nil {
		return err
	}
	defer c.Close()

	subscriptions := make([]*client.Subscription, len(paths))
	for i, endpoint := range l.Endpoints {
		if subscriptions[i], err = c.Subscribe(ctx, endpoint, client.SubscribeOptions{Ack: true, Prefetch: 1}); err != nil {
			return fmt.Errorf("%s: %w", paths[i], err)
		}
	}
	process.notef("listening on %s", strings.Join(paths, " "))

	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	overdue, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	context.AfterFunc(ctx, func() { time.AfterFunc(lastWait, giveUp) })

	p := &printer{command: l, process: process, overdue: overdue, end: end}
	var followers sync.WaitGroup
	for i, sub := range subscriptions {
		followers.Go(func() {
			if isQueue(paths[i]) {
				end(p.printJobs(ctx, sub, paths[i]))
			} else {
				end(p.untilOverdue(func() error { return p.printMessages(ctx, sub, paths[i]) }))
			}
		})
		followers.Go(func() {
			if partial, _ := sub.Partial(overdue); partial { // the printing reports an error
				process.notef(partialNote, paths[i])
			}
		})
	}
	followers.Wait()
	if err := context.Cause(ctx); !errors.Is(err, errCountReached) {
		return err
	}
	return nil
}

var errCountReached = errors.New("--count is reached")

// printer merges subscriptions into standard output.
type printer struct {
	command *listenCommand
	process Process
	end     context.CancelCauseFunc // ends all printing
	overdue context.Context         // ends lastWait after that

	mu      sync.Mutex
	printed int
	// hasRead says that the output's reader has taken a job, and readsLast that it waits for the exit.
	hasRead, readsLast bool
}

// printMessages returns why it stopped.
func (p *printer) printMessages(ctx context.Context, sub *client.Subscription, path string) error {
	for {
		m, err := sub.Next(ctx)
		switch {
		case errors.Is(err, client.ErrLost) && routeOf(path).Listed:
			p.process.notef("%s: reset: drop all so far; the current ones follow", path)
			continue
		case errors.Is(err, client.ErrLost):
			p.process.notef("%s: %v", path, err)
			continue
		case err != nil:
			return fmt.Errorf("%s: %w", path, err)
		}
		if err := p.write(ctx, m); err != nil {
			return err
		}
	}
}

// printJobs acknowledges each job that reaches the output's reader, and gives back one
// that does not. It returns why it stopped.
func (p *printer) printJobs(ctx context.Context, sub *client.Subscription, path string) (failure error) {
	for failure == nil {
		job, err := sub.Next(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		answer := job.Ack
		if failure = p.untilOverdue(func() error { return p.write(ctx, job) }); failure != nil {
			answer = job.Return
		}
		if failure != nil || ctx.Err() != nil {
			_ = sub.Close() // before the answer, which would bring another job
		}
		if err := answer(p.overdue); err != nil && p.overdue.Err() == nil {
			p.process.notef("%s: job %s: %v", path, job.ID, err)
		}
	}
	return failure
}

// untilOverdue leaves printing behind if nobody reads the output, since nothing can end a write.
func (p *printer) untilOverdue(printing func() error) error {
	result := make(chan error, 1)
	go func() { result <- printing() }()
	select {
	case err := <-result:
		return err
	case <-p.overdue.Done():
		return p.overdue.Err()
	}
}

func (p *printer) write(ctx context.Context, m client.Message) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case p.command.JSON:
		err = writeJSON(p.process.Stdout, m)
	default:
		if m.Gone && m.Member != "" {
			p.process.notef("%s: member %s has left", m.Topic, m.Member)
		} else if m.Gone {
			p.process.notef("%s: deleted", m.Topic)
		}
		_, err = p.process.Stdout.Write(append(m.Body, '\n'))
	}
	if err == nil && m.Try > 0 && !p.readsLast {
		// Without --count there is no exit to wait for.
		p.readsLast, err = awaitReader(p.overdue, p.process.Stdout, p.command.Count > 0 && !p.hasRead)
		p.hasRead = !p.readsLast
	}
	if err != nil {
		return err
	}
	if p.printed++; p.printed == p.command.Count {
		p.end(errCountReached)
	}
	return nil
}

// printedMessage is a line of --json.
type printedMessage struct {
	ID      string `json:"id,omitempty"`
	TS      int64  `json:"ts,omitempty"`
	Member  string `json:"member,omitempty"`
	Topic   string `json:"topic"`
	From    string `json:"from,omitempty"`
	Try     int    `json:"try,omitempty"`
	Reason  string `json:"reason,omitempty"`
	Binary  bool   `json:"binary,omitempty"`
	Gone    bool   `json:"gone,omitempty"`
	Offline bool   `json:"offline,omitempty"`
	Body    string `json:"body"`
}

func writeJSON(w io.Writer, m client.Message) error {
	body := string(m.Body)
	if m.Binary {
		body = base64.StdEncoding.EncodeToString(m.Body)
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	line := printedMessage{m.ID, m.Time.UnixMilli(), m.Member, m.Topic, m.From, m.Try, m.Reason, m.Binary, m.Gone, m.Offline, body}
	if m.Time.IsZero() {
		line.TS = 0
	}
	return encoder.Encode(line)
}

func isClosedPipe(err error) bool {
	const windowsBrokenPipe, windowsNoData = syscall.Errno(109), syscall.Errno(232)
	if runtime.GOOS == "windows" {
		return errors.Is(err, windowsBrokenPipe) || errors.Is(err, windowsNoData)
	}
	return errors.Is(err, syscall.EPIPE)
}
