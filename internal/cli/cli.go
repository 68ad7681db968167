// Package cli is the hermod command: its flags, its variables, and the server
// that "hermod broker" puts around the broker.
package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"

	"github.com/alecthomas/kong"
	"golang.org/x/term"

	"github.com/hermod-broker/hermod/client"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Process is what a command may use of the process that it runs in.
type Process struct {
	// Version, if set, overrides the version that Go recorded in the binary.
	Version        string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Getenv         func(name string) string
	// Environ lists the variables, each as NAME=value.
	Environ []string
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

type commands struct {
	Broker  brokerCommand  `cmd:"" help:"Run the broker."`
	Token   tokenCommand   `cmd:"" help:"Print a token for a broker that has --jwt-secret."`
	Send    sendCommand    `cmd:"" help:"Send a message, or standard input."`
	Listen  listenCommand  `cmd:"" help:"Print messages as they arrive."`
	History historyCommand `cmd:"" help:"Print past messages."`
	Call    callCommand    `cmd:"" help:"Push a job, and print its worker's reply."`
	Work    workCommand    `cmd:"" help:"Run a program for each job of a queue."`
	Get     getCommand     `cmd:"" help:"Print a topic's value."`
	Set     setCommand     `cmd:"" help:"Give a topic a value."`
	Delete  deleteCommand  `cmd:"" help:"Delete a topic's value."`
	Join    joinCommand    `cmd:"" help:"Be a member of a topic, until interrupted."`
	Who     whoCommand     `cmd:"" help:"Print the members of a topic."`
	Bench   benchCommand   `cmd:"" help:"Measure a running broker, and check every delivery."`
	Version versionCommand `cmd:"" help:"Print the version."`
}

const description = `Hermod is a WebSocket message broker: pub/sub, bus, jobs, state, presence and calls.

Start one, then subscribe and publish from two more terminals:

	hermod broker
	curl -N -H 'Accept: text/event-stream' http://127.0.0.1:3000/sub/news
	curl -d 'Hello, World' http://127.0.0.1:3000/pub/news`

const (
	exitFailure   = 1
	exitUsage     = 2
	exitUnmet     = 3
	exitCancelled = 4
)

// usageError is a mistake in a flag, a variable or a configuration file.
type usageError struct{ error }

// unmetError says that the broker was reached, and that the value is not as the command needs it, the call has failed,
// or messages are missing from a history.
type unmetError struct{ error }

// errHelped ends a run that only had to print the usage.
var errHelped = errors.New("help was printed")

// Run runs the command that args name and returns the exit status.
func Run(args []string, process Process) int {
	command, err := parse(new(commands), args, process)
	if err == nil {
		err = command.Run(process)
	}
	if err == nil || errors.Is(err, errHelped) {
		return 0
	}
	fmt.Fprintln(process.Stderr, "hermod:", err)
	if _, ok := errors.AsType[usageError](err); ok {
		return exitUsage
	}
	if _, ok := errors.AsType[unmetError](err); ok {
		return exitUnmet
	}
	if errors.Is(err, client.ErrCancelled) {
		return exitCancelled
	}
	return exitFailure
}

// parse fills in grammar from the arguments and the HERMOD_* variables.
func parse(grammar *commands, args []string, process Process) (*kong.Context, error) {
	helped, variables := false, &variables{process: process}
	parser, err := kong.New(grammar,
		kong.Name("hermod"),
		kong.Description(description),
		libraryDefaults,
		kong.Vars{"SendingRoutes": wire.Forms(wire.Sending), "ReceivingRoutes": wire.Forms(wire.Receiving)},
		kong.Writers(process.Stdout, process.Stderr),
		kong.Exit(func(int) { helped = true }),
		kong.Resolvers(kong.ResolverFunc(variables.resolve)),
		kong.HelpOptions{Compact: true, WrapUpperBound: 110},
	)
	if err != nil {
		return nil, err
	}
	slip := variables.check(parser.Model)
	var command *kong.Context
	respelled, err := respell(args, parser.Model)
	if err == nil {
		command, err = parser.Parse(respelled)
	}
	switch {
	case helped:
		return nil, errHelped
	case err == nil && command.Command() == "version": // which reads no variable
		return command, nil
	case slip != nil: // before err, which may repeat the value
		return nil, usageError{slip}
	}
	// A mistyped name may be the very cause of err.
	log := slog.New(slog.NewTextHandler(process.Stderr, nil))
	if err == nil && command.Command() == "broker" {
		log = grammar.Broker.logger(process)
	}
	if variables.report(log); err != nil {
		return nil, usageError{hideSecrets(err, args, slices.Concat(respelled, process.Environ), parser.Model)}
	}
	return command, nil
}
