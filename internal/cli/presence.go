package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hermod-broker/hermod/client"
)

type joinCommand struct {
	topicCommand
	Lines bool `flagonly:"" help:"Replace the body with each line of standard input, and leave at its end."`

	Body []string `arg:"" optional:"" sep:"none" help:"What watchers see of the member. By default it is empty."`
}

func (*joinCommand) Help() string {
	return `It joins again after a lost connection, and leaves on Ctrl-C. Examples:

	hermod join workers "$HOSTNAME"
	./backup --progress | hermod join --lines backups starting`
}

func (j *joinCommand) Run(process Process) error {
	if len(j.Body) > 1 {
		return errTwoBodies
	}
	return j.connected(process, func(ctx context.Context, c *client.Client) error {
		joining, cancel := j.Timeout.limit(ctx)
		defer cancel()
		me, err := c.Join(joining, j.Topic, []byte(strings.Join(j.Body, "")))
		if err != nil {
			return err
		}
		process.notef("joined %s", j.Topic)
		staying, leave := context.WithCancelCause(ctx)
		defer leave(nil)
		if j.Lines {
			go func() { leave(updateByLine(me, process)) }()
		}
		if err = me.Wait(staying); staying.Err() != nil {
			err = context.Cause(staying)
		}
		if ctx.Err() != nil || errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	})
}

func updateByLine(me *client.Membership, process Process) error {
	lines := bufio.NewScanner(asUTF8(process.Stdin))
	lines.Split(new(lineSplitter).split)
	for lines.Scan() {
		if err := me.Update(lines.Bytes()); err != nil {
			return err
		}
	}
	return lines.Err()
}

type whoCommand struct {
	topicCommand
	JSON bool `help:"Print objects with member, topic, from and body."`
}

func (*whoCommand) Help() string {
	return `It prints a line for each member of the topic and of all below it: the topic, the user and the body, with tabs between them. Examples:

	hermod who room/1
	hermod who --json room | jq -r .from | sort -u
	hermod listen --json /who/room/1`
}

func (w *whoCommand) Run(process Process) error {
	return w.connected(process, func(ctx context.Context, c *client.Client) error {
		ctx, cancel := w.Timeout.limit(ctx)
		defer cancel()
		roster, err := c.Who(ctx, w.Topic)
		if err != nil {
			return err
		}
		members, _, err := roster.Next(ctx)
		for _, name := range slices.SortedFunc(maps.Keys(members), func(a, b string) int {
			return cmp.Or(cmp.Compare(members[a].Topic, members[b].Topic), cmp.Compare(members[a].From, members[b].From), cmp.Compare(a, b))
		}) {
			if err == nil {
				err = w.print(process, name, members[name])
			}
		}
		return err
	})
}

func (w *whoCommand) print(process Process, name string, m client.Member) error {
	if w.JSON {
		return writeJSON(process.Stdout, client.Message{Member: name, Topic: m.Topic, From: m.From, Body: m.Body, Binary: m.Binary})
	}
	_, err := fmt.Fprintf(process.Stdout, "%s\t%s\t%s\n", m.Topic, inOneField(m.From), inOneField(string(m.Body)))
	return err
}

// inOneField quotes a text that could pass for more than one field, or command the terminal.
func inOneField(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}
