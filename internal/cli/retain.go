package cli

import (
	"cmp"
	"encoding"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/internal/wire"
)

// perLog gathers a setting from repeated and comma-separated values: VALUE for the default log, and NAME=VALUE for another.
type perLog[T ~int64, P interface {
	*T
	encoding.TextUnmarshaler
}] map[string]T

func (p *perLog[T, P]) UnmarshalText(text []byte) error {
	if *p == nil {
		*p = make(perLog[T, P])
	}
	afterDigit := false // and a comma, as in ai=0,5GiB
	return eachItem(text, func(item string) error {
		var value T
		equals := strings.LastIndexByte(item, '=')
		name := strings.TrimSpace(item[:max(equals, 0)])
		if err := P(&value).UnmarshalText([]byte(strings.TrimSpace(item[equals+1:]))); err != nil {
			return err
		}
		_, twice := (*p)[name]
		switch fault := wire.CheckLogName(name); {
		case equals < 0 && afterDigit:
			return fmt.Errorf("%q has a value without a name after a comma; write a fraction with a point, and the default log's value first", text)
		case equals < 0:
		case fault != nil:
			return fault
		case twice:
			return fmt.Errorf("the log %q is given twice", name)
		}
		(*p)[name], afterDigit = value, unicode.IsDigit(rune(item[len(item)-1]))
		return nil
	})
}

// addFrom fills in the logs that only the variable has. Unlike other flags, one of these does not hide its variable, as that would delete them.
func (p *perLog[T, P]) addFrom(getenv func(string) string, variable string) error {
	merged := make(perLog[T, P])
	err := readVariable(getenv, variable, &merged)
	maps.Copy(merged, *p)
	*p = merged
	return err
}

// option is the value as [hermod.Options] has it, where zero means the default and a negative value means none.
func (p perLog[T, P]) option(name string) T {
	if value, given := p[name]; given {
		return cmp.Or(value, -1)
	}
	return 0
}

func (c *brokerCommand) setRetention(options *hermod.Options, getenv func(string) string) error {
	if err := cmp.Or(c.Retain.addFrom(getenv, "HERMOD_RETAIN"), c.RetainBytes.addFrom(getenv, "HERMOD_RETAIN_BYTES")); err != nil {
		return err
	}
	logs := make(map[string]hermod.LogOptions)
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(c.Retain)), maps.Keys(c.RetainBytes)) {
		logs[name] = hermod.LogOptions{Retain: time.Duration(c.Retain.option(name)), RetainBytes: int64(c.RetainBytes.option(name))}
	}
	options.Retain, options.RetainBytes = logs[""].Retain, logs[""].RetainBytes
	switch delete(logs, ""); {
	case len(logs) > wire.MaxNamedLogs:
		return fmt.Errorf("--retain and --retain-bytes name %d logs; the limit is %d", len(logs), wire.MaxNamedLogs)
	case len(logs) > 0:
		options.Logs = logs
	}
	return nil
}
