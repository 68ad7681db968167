package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hermod-broker/hermod/client"
	"github.com/hermod-broker/hermod/internal/wire"
)

// topicCommand is what the commands on one topic share. Their other flags are tagged flagonly: a variable
// that was meant for another command, such as a token's HERMOD_TTL, must not delete values.
type topicCommand struct {
	requester

	Topic string `arg:"" help:"A plain topic such as dash/sales, with no route and no escapes."`
}

// connected runs do with a client.
func (v *topicCommand) connected(process Process, do func(context.Context, *client.Client) error) error {
	if err := wire.Set.CheckTopic(v.Topic); err != nil {
		return usageError{errors.New(wire.AsError(err).Cause)}
	}
	if e, _ := wire.ParseEndpoint(v.Topic); slices.Contains([]*wire.Route{wire.Set, wire.Get, wire.Join, wire.Who}, e.Route) {
		return usageError{fmt.Errorf("give the topic without %s, as in dash/sales", e.Route.Prefix)}
	}
	return v.withClient(process, do)
}

// condition is the value of --if.
type condition string

// UnmarshalText refuses what an unset shell variable leaves, which would otherwise be no condition.
func (c *condition) UnmarshalText(text []byte) error {
	if *c = condition(text); *c == "" {
		return errors.New("give the id of a value, or none")
	}
	return nil
}

type getCommand struct {
	topicCommand
	JSON bool `help:"Print an object with id, ts, topic and body, as listen does."`
}

func (*getCommand) Help() string {
	return `The body is printed as it is. The exit status is 3 if the topic has no value. Examples:

	hermod get dash/sales
	hermod get --json dash/sales | jq -r .id`
}

func (g *getCommand) Run(process Process) error {
	return g.connected(process, func(ctx context.Context, c *client.Client) error {
		ctx, cancel := g.Timeout.limit(ctx)
		defer cancel()
		v, found, err := c.Get(ctx, g.Topic)
		switch {
		case err != nil:
			return err
		case !found:
			return unmetError{errors.New("the topic has no value")}
		case g.JSON:
			return writeJSON(process.Stdout, client.Message{ID: v.ID, Time: v.Time, Topic: g.Topic, From: v.From, Body: v.Body, Binary: v.Binary})
		case isTerminal(process.Stdout):
			v.Body = append(v.Body, '\n')
		}
		_, err = process.Stdout.Write(v.Body)
		return err
	})
}

type setCommand struct {
	topicCommand
	TTL *duration `flagonly:"" placeholder:"TIME" help:"Have the value deleted after this long."`
	If  condition `flagonly:"" placeholder:"ID" help:"Set only if the value has this id, or with \"none\" if there is no value."`

	Body []string `arg:"" optional:"" sep:"none" help:"The value. Without it, standard input is set."`
}

func (*setCommand) Help() string {
	return `It prints the id of the new value. The exit status is 3 if the condition of --if does not hold. Examples:

	hermod set dash/sales 42
	hermod set config/flags < flags.json
	hermod set --if none --ttl 30s locks/backup "$HOSTNAME"`
}

func (s *setCommand) Run(process Process) error {
	if len(s.Body) > 1 {
		return errTwoBodies
	}
	options := client.SetOptions{IfNone: s.If == wire.IfNone}
	if !options.IfNone {
		options.IfID = string(s.If)
	}
	if s.TTL != nil {
		if options.TTL = time.Duration(*s.TTL); options.TTL == 0 {
			return usageError{errors.New("--ttl must be more than 0; leave it out to keep the value for good")}
		}
	}
	return s.connected(process, func(ctx context.Context, c *client.Client) error {
		body, err := unlessEnded(ctx, func() ([]byte, error) { return oneBody(s.Body, process.Stdin, c.MaxBody()) })
		if err != nil {
			return err
		}
		ctx, cancel := s.Timeout.limit(ctx)
		defer cancel()
		id, err := c.Set(ctx, s.Topic, body, options)
		if err == nil {
			_, err = fmt.Fprintln(process.Stdout, id)
		}
		return err
	})
}

type deleteCommand struct {
	topicCommand
	Tree bool      `flagonly:"" help:"Also delete the values of all topics below."`
	If   condition `flagonly:"" placeholder:"ID" help:"Delete only if the value has this id."`
}

func (*deleteCommand) Help() string {
	return `It is no error if there is no value. The exit status is 3 if the condition of --if does not hold. Examples:

	hermod delete dash/sales
	hermod delete --tree dash`
}

func (d *deleteCommand) Run(process Process) error {
	return d.connected(process, func(ctx context.Context, c *client.Client) error {
		ctx, cancel := d.Timeout.limit(ctx)
		defer cancel()
		return c.Delete(ctx, d.Topic, client.DeleteOptions{Tree: d.Tree, IfID: string(d.If)})
	})
}
