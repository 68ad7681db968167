package cli

import (
	"cmp"
	"encoding"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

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
	hasDefault := false
	return eachItem(text, func(item string) error {
		var value T
		equals := strings.LastIndexByte(item, '=')
		name := strings.TrimSpace(item[:max(equals, 0)])
		if err := P(&value).UnmarshalText([]byte(strings.TrimSpace(item[equals+1:]))); err != nil {
			return err
		}
		switch _, twice := (*p)[name]; {
		case equals < 0 && hasDefault, equals < 0 && isDecimalComma(text, item):
			return fmt.Errorf("%q has a value without a name after a comma; write a fraction with a point, and a log as NAME=VALUE", text)
		case equals < 0:
			hasDefault = true
		case wire.CheckLogName(name) != nil:
			return wire.CheckLogName(name)
		case twice:
			return fmt.Errorf("the log %q is given twice", name)
		}
		(*p)[name] = value
		return nil
	})
}

// isDecimalComma reports whether item follows a digit and a comma, as in ai=1,5GiB. After ticks=0 it is a value of its own.
func isDecimalComma(list []byte, item string) bool {
	return regexp.MustCompile(`(\d\d|[1-9]),` + regexp.QuoteMeta(item) + `(,|$)`).Match(list)
}

// option is the value as [hermod.Options] has it, where zero means the default and a negative value means none.
func (p perLog[T, P]) option(name string) T {
	if value, given := p[name]; given {
		return cmp.Or(value, -1)
	}
	return 0
}

func (c *brokerCommand) setRetention(options *hermod.Options) error {
	options.Logs = make(map[string]hermod.LogOptions)
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(c.Retain)), maps.Keys(c.RetainBytes)) {
		options.Logs[name] = hermod.LogOptions{Retain: time.Duration(c.Retain.option(name)), RetainBytes: int64(c.RetainBytes.option(name))}
	}
	options.Retain, options.RetainBytes = options.Logs[""].Retain, options.Logs[""].RetainBytes
	if delete(options.Logs, ""); len(options.Logs) > wire.MaxNamedLogs {
		return fmt.Errorf("--retain and --retain-bytes name %d logs; the limit is %d", len(options.Logs), wire.MaxNamedLogs)
	}
	return nil
}
