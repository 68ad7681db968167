//go:build unix

package doctest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
)

// play runs blocks one after another in one terminal.
func play(t *testing.T, story []block) error {
	term := newTerminal(t)
	for _, b := range story {
		if err := term.playBlock(b); err != nil {
			return err
		}
	}
	return term.finish()
}

func (term *terminal) playBlock(b block) error {
	given, own := parseCommands(b.marked("given"), ""), b.commands()
	own = slices.DeleteFunc(own, func(c command) bool { return b.skips(c.line) })
	var run func(block) error
	switch {
	case b.language == "sh", b.language == "console":
		if own == nil {
			return errors.New("the block has no command")
		}
		run = func(block) error { return term.enter(own...) }
	case b.language == "js", b.language == "html":
		run = term.runScript
	case b.language == "python":
		run = term.runPython
	case b.language == "jsx":
		run = term.runReact
	case b.language == "go":
		run = term.runGo
	case b.language == "json":
		return parseJSON(b.text)
	case b.language == "perl":
		return term.readAsMercuryConf(b)
	case strings.HasPrefix(b.text, "→"), strings.HasPrefix(b.text, "←"):
		term.env = append(term.env, "HERMOD_PING=1s") // a transcript may show a tick
		run = term.converse
	case b.language == "text" && given != nil:
		given[len(given)-1].shown = strings.Split(b.text, "\n")
		return term.enter(given...)
	default:
		return errors.New("nothing tests this block, and no mark says why")
	}

	if len(term.processes) == 0 && !slices.ContainsFunc(slices.Concat(given, own), command.startsBroker) {
		given = slices.Insert(given, 0, command{line: "hermod broker"})
	}
	term.expected = append(term.expected, b.marks["prints"]...)
	if err := term.enter(given...); err != nil {
		return err
	}
	if err := run(b); err != nil {
		return err
	}
	return term.enter(parseCommands(b.marked("then"), "")...)
}

func parseJSON(text string) error {
	for values := json.NewDecoder(strings.NewReader(text)); ; {
		if err := values.Decode(new(any)); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (term *terminal) readAsMercuryConf(b block) error {
	if err := term.write("mercury.conf", b.code()); err != nil {
		return err
	}
	if err := term.enter(command{line: "hermod broker --log-level info"}); err != nil {
		return err
	}
	if log := term.processes[0].output(); strings.Contains(log, "level=WARN") || !strings.Contains(log, "mercury.conf") {
		return fmt.Errorf("the file was not simply read:\n%s", log)
	}
	return nil
}
