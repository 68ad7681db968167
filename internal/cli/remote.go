package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/hermod-broker/hermod/client"
	"github.com/hermod-broker/hermod/internal/wire"
)

// shortestToken is less than the length of a JWT's signature alone.
const shortestToken = 32

// remote is the flags of a command that talks to a running broker.
type remote struct {
	URL   []string `default:"http://127.0.0.1:3000" placeholder:"URL" help:"The broker's base URL, or a list to fail over among (HERMOD_URL; default http://127.0.0.1:3000)."`
	Token string   `secret:"" placeholder:"TOKEN" help:"The token to present (HERMOD_TOKEN, which other users cannot see)."`
}

// dial connects, and tells of each outage on standard error.
func (r remote) dial(ctx context.Context, process Process) (*client.Client, error) {
	if len(r.URL) == 0 {
		return nil, usageError{errors.New("--url needs a value")}
	}
	down := false
	c, err := client.Dial(ctx, r.URL[0], client.Options{
		Failover: r.URL[1:],
		Token:    func(context.Context) (string, error) { return strings.TrimSpace(r.Token), nil },
		OnState: func(state client.State, cause error) {
			if state == client.Connecting && !down {
				process.notef("%v; reconnecting", cause)
			} else if state == client.Open && down {
				process.notef("reconnected")
			}
			down = state == client.Connecting
		},
	})
	switch {
	case errors.Is(err, client.ErrBadRequest):
		return nil, usageError{fmt.Errorf("--url: %w", err)}
	case err != nil:
		return nil, errors.New(strings.ReplaceAll(err.Error(), "\n", "; ")) // one line for all nodes
	}
	return c, nil
}

func (p Process) notef(format string, args ...any) {
	fmt.Fprintln(p.Stderr, "hermod:", fmt.Sprintf(format, args...))
}

// checkEndpoint finds a mistake before anything is sent or taken. It returns the
// endpoint without its query, which is fit to be shown.
func checkEndpoint(endpoint string, suits func(*wire.Route) bool) (string, error) {
	req, err := wire.ParseLine(endpoint)
	if req.Verb != "" || req.Route == nil || !suits(req.Route) {
		shown, _, _ := strings.Cut(endpoint, "?")
		if len(shown) >= shortestToken && !strings.Contains(shown, "/") {
			shown = hidden // as after --token Bearer TOKEN
		}
		return "", usageError{fmt.Errorf("the endpoint must be %s, not %.80q", wire.Forms(suits), shown)}
	}
	if err != nil {
		return "", usageError{fmt.Errorf("%.80s: %s", req.Path, wire.AsError(err).Cause)}
	}
	return req.Path, nil
}

// interruptible returns a context that ends on Ctrl-C, SIGTERM or the loss of the terminal.
func interruptible() (context.Context, context.CancelFunc) {
	return signal.NotifyContext(context.Background(), interruptions()...)
}

func interruptions() []os.Signal {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	return signals
}

// requester is the flags of a command that waits for the broker's answers.
type requester struct {
	remote
	Timeout duration `default:"30s" placeholder:"TIME" help:"Give up if the broker has not answered in this time (default 30s; 0 for never)."`
}

// withClient runs do with a client, and gives its error the right exit status.
func (v *requester) withClient(process Process, do func(context.Context, *client.Client) error) error {
	ctx, stop := interruptible()
	defer stop()
	c, err := v.dial(ctx, process)
	if err != nil {
		return err
	}
	defer c.Close()
	switch err := do(ctx, c); {
	case errors.Is(err, client.ErrConflict):
		return unmetError{err}
	case errors.Is(err, client.ErrBadRequest):
		return usageError{err}
	case errors.Is(err, context.Canceled):
		return errors.New("interrupted")
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no answer in %v: the broker may or may not have had the request", time.Duration(v.Timeout))
	default:
		return err
	}
}

// limit bounds ctx, unless the duration is zero.
func (d duration) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if d == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, time.Duration(d))
}
