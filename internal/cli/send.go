package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hermod-broker/hermod/client"
	"github.com/hermod-broker/hermod/internal/wire"
)

// linesInFlight bounds how far "send --lines" reads ahead of the broker's answers.
const linesInFlight = 1024

type sendCommand struct {
	remote
	Lines   bool     `help:"Send each line of standard input as a message, in order."`
	Timeout duration `default:"30s" placeholder:"TIME" help:"Give up on a message that is not confirmed in this time (default 30s; 0 for never)."`

	Endpoint string   `arg:"" help:"${SendingRoutes}."`
	Body     []string `arg:"" optional:"" sep:"none" help:"The message. Without it, standard input is sent."`
}

func (*sendCommand) Help() string {
	return `The exit status is 0 once the broker has confirmed every message. Examples:

	hermod send /pub/news/eu 'Hello, World'
	hermod send /push/images < photo.png
	tail -f app.log | hermod send --lines --url https://example.com/hermod /pub/logs`
}

func (s *sendCommand) check() error {
	if _, err := checkEndpoint(s.Endpoint, wire.Sending); err != nil {
		return err
	}
	req, _ := wire.ParseLine(s.Endpoint) // checked above
	switch {
	case len(s.Body) > 1:
		return errTwoBodies
	case s.Lines && len(s.Body) > 0:
		return usageError{errors.New("--lines reads standard input, and takes no body")}
	case s.Lines && req.Key != "":
		return usageError{errors.New("--lines takes no key: every line after the first would count as a repeat")}
	case req.Delete && (s.Lines || len(s.Body) > 0):
		return usageError{errors.New("a deletion has no body")}
	case req.Delete:
		s.Body = []string{""} // and standard input is not read
	}
	return nil
}

func (s *sendCommand) Run(process Process) error {
	if err := s.check(); err != nil {
		return err
	}
	ctx, stop := interruptible()
	defer stop()
	c, err := s.dial(ctx, process)
	if err != nil {
		return err
	}
	defer c.Close()

	// Nothing can end a read of standard input, so it is left behind on a failure.
	sent := make(chan *client.Pending, linesInFlight)
	var inputErr error
	go func() {
		defer close(sent)
		inputErr = s.eachBody(process.Stdin, c.MaxBody(), func(body []byte) error {
			pending, err := c.SendAsync(ctx, s.Endpoint, body)
			if err == nil {
				sent <- pending
			}
			return err
		})
	}()

	for line := 1; ; line++ {
		select {
		case <-ctx.Done():
			return s.blame(line, ctx.Err())
		case pending, more := <-sent:
			if !more {
				return s.blame(line, inputErr)
			}
			if err := s.confirm(ctx, pending); err != nil {
				return s.blame(line, err)
			}
		}
	}
}

func (s *sendCommand) confirm(ctx context.Context, pending *client.Pending) error {
	ctx, cancel := s.Timeout.limit(ctx)
	defer cancel()
	_, err := pending.Wait(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no answer in %v: the broker may or may not have the message", time.Duration(s.Timeout))
	}
	return err
}

// blame names the first line that is not confirmed.
func (s *sendCommand) blame(line int, err error) error {
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	if err != nil && s.Lines {
		return fmt.Errorf("line %d: %w", line, err)
	}
	return err
}

// eachBody holds no more of the input than one body of limit bytes.
func (s *sendCommand) eachBody(input io.Reader, limit int, send func([]byte) error) error {
	if s.Lines {
		return eachLine(input, limit, send)
	}
	body, err := oneBody(s.Body, input, limit)
	if err != nil {
		return err
	}
	return send(body)
}
