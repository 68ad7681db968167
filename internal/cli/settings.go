package cli

import (
	"cmp"
	"crypto/rand"
	"encoding"
	"fmt"
	"io"
	"log/slog"
	"math"
	"strings"
	"time"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/internal/cli/mercuryconf"
	"github.com/hermod-broker/hermod/internal/server/origin"
	"github.com/hermod-broker/hermod/internal/util/limit"
)

const defaultListenURL = "http://127.0.0.1:3000"

// defaultKeepAlive outlasts the usual load balancers' idle times, of which Google Cloud's
// 600 s is the longest. A balancer answers 502 if it reuses a connection as the broker closes it.
const defaultKeepAlive = 620 * time.Second

// settings is what the broker runs with, once every source has had its say.
type settings struct {
	options   hermod.Options
	listen    addresses
	jobs      jobDirectory
	keepAlive time.Duration // negative for no limit
	mode      string
	home      string
	files     []string
	local     bool // it has no key, and is not open
	// madeAdminKey is the admin key if it was made up. One that was given is never shown.
	madeAdminKey string
	// tokenHint says how to get a token for the start-up hints. It is empty if the broker has no key.
	tokenHint string
}

// settle fills in what the flags and HERMOD_* variables left open: from
// mercury.conf, then from the MOJO_* variables, then with defaults.
func (c *brokerCommand) settle(getenv func(string) string, log *slog.Logger) (settings, error) {
	s := settings{
		options: c.options(log),
		mode:    cmp.Or(c.Mode, getenv("MOJO_MODE"), getenv("PLACK_ENV"), "development"),
		home:    cmp.Or(c.Home, getenv("MOJO_HOME")),
		local:   !c.Tokens.hasKey() && !c.Tokens.Open,
	}
	s.tokenHint = c.Tokens.hint()
	s.options.Console = c.Console || s.mode == "development"
	s.options.TrustProxy = cmp.Or(getenv("MOJO_REVERSE_PROXY"), "0") != "0"
	if c.Proxy != nil {
		s.options.TrustProxy = *c.Proxy
	}
	if err := cmp.Or(c.setRetention(&s.options, getenv), c.Storage.link(&s.options)); err != nil {
		return s, err
	}
	file, err := mercuryconf.Load(mercuryconf.Search{Home: s.home, File: getenv("MOJO_CONFIG"), Mode: s.mode})
	if err != nil {
		return s, err
	}
	s.files = file.Files
	for _, warning := range file.Warnings {
		log.Warn("check the configuration file", "problem", warning)
	}
	if c.AllowOrigin == nil {
		if _, err := origin.Compile(file.AllowOrigin); err != nil {
			return s, blameFiles(file, err)
		}
		s.options.AllowOrigin = file.AllowOrigin
	}
	if s.listen, err = c.listenAddresses(file, getenv); err != nil {
		return s, err
	}

	keepAlive := duration(defaultKeepAlive)
	if c.KeepAlive != nil {
		keepAlive = *c.KeepAlive
	} else if err := readVariable(getenv, "MOJO_KEEP_ALIVE_TIMEOUT", &keepAlive); err != nil {
		return s, err
	}
	s.keepAlive = time.Duration(cmp.Or(keepAlive, -1))

	if c.MaxMessage == 0 {
		s.options.MaxMessage, s.options.MaxPost, err = mojoMessageSizes(getenv, log)
	}
	return s, err
}

// makeAdminKey makes up a key if none was given, unless printing it could hand a broker
// that strangers reach to whoever reads a collected log.
func (s *settings) makeAdminKey(stdout io.Writer) {
	if s.options.AdminKey == "" && (s.local || isTerminal(stdout)) {
		s.madeAdminKey = rand.Text()
		s.options.AdminKey = s.madeAdminKey
	}
}

func (c *brokerCommand) options(log *slog.Logger) hermod.Options {
	return hermod.Options{
		QueueBytes:       int64(c.QueueBytes),
		QueueTotal:       int64(c.QueueTotal),
		StateBytes:       int64(c.StateBytes),
		PresenceBytes:    int64(c.PresenceBytes),
		Linger:           time.Duration(cmp.Or(c.Linger, -1)), // to Options, zero means the default
		Compress:         c.Compress,
		MaxMessage:       int(c.MaxMessage),
		MaxSubscriptions: int(c.MaxSubscriptions),
		MaxPending:       int(min(c.MaxPending, math.MaxInt)),
		MaxPendingTotal:  int64(c.MaxPendingTotal),
		MaxClients:       int(c.Clients),
		MaxRate:          int(c.MaxRate),
		Ping:             time.Duration(c.Ping),
		IdleTimeout:      time.Duration(c.InactivityTimeout),
		AllowOrigin:      c.AllowOrigin,
		Open:             c.Tokens.Open,
		AdminKey:         string(c.AdminKey),
		Logger:           log,
	}
}

func (c *brokerCommand) listenAddresses(file mercuryconf.Config, getenv func(string) string) (list addresses, err error) {
	if c.Listen != nil {
		return c.Listen, nil
	}
	for _, url := range file.Listen {
		if err := list.add(url); err != nil {
			return nil, blameFiles(file, err)
		}
	}
	if list == nil {
		err = readVariable(getenv, "MOJO_LISTEN", &list)
	}
	if list == nil && err == nil {
		err = list.add(defaultListenURL)
	}
	return list, err
}

func blameFiles(file mercuryconf.Config, err error) error {
	return fmt.Errorf("%s: %w", strings.Join(file.Files, " or "), err)
}

// mojoMessageSizes reads Mojolicious's separate limits for WebSocket messages
// and for POST bodies.
func mojoMessageSizes(getenv func(string) string, log *slog.Logger) (message, post int, err error) {
	// read returns unset if the variable is, and ifZero if it is 0.
	read := func(name string, unset, ifZero size) (int, error) {
		value := unset
		if err := readVariable(getenv, name, &value); err != nil {
			return 0, err
		}
		if value > limit.LargestMessage {
			log.Warn("a limit is above the largest message, so 16MiB applies", "variable", name)
			return limit.LargestMessage, nil
		}
		return int(cmp.Or(value, ifZero)), nil
	}
	if message, err = read("MOJO_MAX_WEBSOCKET_SIZE", limit.MaxMessage, limit.MaxMessage); err != nil {
		return 0, 0, err
	}
	// A lower limit for sockets does not bind a POST.
	post, err = read("MOJO_MAX_MESSAGE_SIZE", max(size(message), limit.MaxMessage), limit.LargestMessage)
	return message, post, err
}

// readVariable leaves value as it is when the variable is unset or empty.
func readVariable(getenv func(string) string, name string, value encoding.TextUnmarshaler) error {
	if text := getenv(name); text != "" {
		if err := value.UnmarshalText([]byte(text)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}
