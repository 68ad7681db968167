package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hermod-broker/hermod/client"
	"github.com/hermod-broker/hermod/internal/wire"
)

const (
	defaultLast = 100
	fullPage    = 1000
)

type historyCommand struct {
	requester
	JSON    bool `help:"Print objects with id, ts, topic and body, as listen does."`
	Reverse bool `flagonly:"" help:"Print the newest first, and without last go back as far as the broker can."`

	Endpoint string `arg:"" help:"/sub/TOPIC or /bus/TOPIC, with a query of after, since, last or latest, and before."`
}

func (*historyCommand) Help() string {
	return `It prints what the broker holds, one body a line and oldest first, and exits. Without a query, that is the last 100 messages. If messages are missing, it prints the rest, says so on standard error, and exits with 3. Examples:

	hermod history /sub/news
	hermod history --json '/sub/news?since=2030-01-01T00:00:00Z'
	hermod history --json "/sub/news?after=$ID"
	hermod history "/bus/chat?last=50&before=$ID"
	hermod history --reverse /bus/chat | less`
}

func (h *historyCommand) check() (req wire.Request, err error) {
	if _, err := checkEndpoint(h.Endpoint, func(r *wire.Route) bool { return r.Logged }); err != nil {
		return req, err
	}
	req, _ = wire.ParseLine(h.Endpoint)
	_, query, _ := strings.Cut(h.Endpoint, "?")
	page := wire.Query{Backlog: cmp.Or(req.Backlog, wire.Last)} // without the count, which may take several
	switch err := page.ParseHistory(query); {
	case err != nil:
		return req, usageError{fmt.Errorf("%.80s: %s", req.Path, wire.AsError(err).Cause)}
	case page.Limit != 0:
		return req, usageError{errors.New("leave out limit: the command reads all pages")}
	case h.Reverse && page.Backlog != wire.Last:
		return req, usageError{errors.New("--reverse does not go with after, since or latest")}
	}
	req.Before = page.Before
	return req, nil
}

func (h *historyCommand) Run(process Process) error {
	req, err := h.check()
	if err != nil {
		return err
	}
	signal.Ignore(syscall.SIGPIPE) // so that a closed pipe is an error of the write
	return h.withClient(process, func(ctx context.Context, c *client.Client) error {
		r := &historyReader{command: h, process: process, client: c, path: req.Path}
		read := r.forwards
		if req.Backlog == 0 || req.Backlog == wire.Last {
			read = r.backwards
		}
		if err := read(ctx, &req); !isClosedPipe(err) {
			return cmp.Or(err, r.loss)
		}
		return nil
	})
}

// historyReader prints one endpoint's pages.
type historyReader struct {
	command *historyCommand
	process Process
	client  *client.Client
	path    string
	loss    error // the first, for the end of the command
}

func (r *historyReader) forwards(ctx context.Context, req *wire.Request) error {
	options := client.HistoryOptions{After: req.After, Latest: req.Backlog == wire.Latest, Limit: fullPage}
	if req.Backlog == wire.Since {
		options.Since = time.UnixMilli(req.Since)
	}
	for {
		page, err := r.page(ctx, options)
		if err := cmp.Or(err, r.print(page.Messages)); err != nil || !page.More {
			return err
		}
		options = client.HistoryOptions{After: page.Next, Limit: fullPage}
	}
}

func (r *historyReader) backwards(ctx context.Context, req *wire.Request) error {
	wanted := defaultLast
	if req.Backlog == wire.Last {
		wanted = req.Last
	} else if r.command.Reverse {
		wanted = math.MaxInt
	}
	var newestFirst []client.Message
	for before := req.Before; wanted > 0; {
		page, err := r.page(ctx, client.HistoryOptions{Last: min(wanted, fullPage), Before: before})
		if err != nil {
			return err
		}
		slices.Reverse(page.Messages)
		if !r.command.Reverse {
			newestFirst = append(newestFirst, page.Messages...)
		} else if err := r.print(page.Messages); err != nil {
			return err
		}
		if !page.More || len(page.Messages) == 0 {
			break
		}
		wanted, before = wanted-len(page.Messages), page.Messages[len(page.Messages)-1].ID
	}
	slices.Reverse(newestFirst)
	return r.print(newestFirst)
}

func (r *historyReader) page(ctx context.Context, options client.HistoryOptions) (client.Page, error) {
	ctx, cancel := r.command.Timeout.limit(ctx)
	defer cancel()
	page, err := r.client.History(ctx, r.path, options)
	if page.Partial {
		r.process.notef(partialNote, r.path)
	}
	if errors.Is(err, client.ErrLost) {
		r.loss = cmp.Or[error](r.loss, unmetError{fmt.Errorf("%s: %w", r.path, err)})
		return page, nil
	}
	return page, err
}

func (r *historyReader) print(messages []client.Message) (err error) {
	for _, m := range messages {
		if r.command.JSON {
			err = writeJSON(r.process.Stdout, m)
		} else {
			_, err = r.process.Stdout.Write(append(m.Body, '\n'))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
