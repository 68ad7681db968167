package cli

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/hermod-broker/hermod"
)

// settled returns the settings and the log for a command line, which may start
// with variables as in a shell.
func settled(t *testing.T, line string) (settings, string) {
	t.Helper()
	command := commandLine(line)
	getenv := func(name string) string {
		for _, pair := range command.Env {
			if value, ok := strings.CutPrefix(pair, name+"="); ok {
				return value
			}
		}
		return ""
	}
	var grammar commands
	_, err := parse(&grammar, command.Args, Process{Stdout: io.Discard, Stderr: io.Discard, Getenv: getenv})
	must(t, err)
	var log bytes.Buffer
	s, err := grammar.Broker.settle(getenv, slog.New(slog.NewTextHandler(&log, nil)))
	must(t, err)
	s.options.Logger = nil
	return s, log.String()
}

func TestDefaults(t *testing.T) {
	got, log := settled(t, "HERMOD_RETAIN= HERMOD_ALLOW_ORIGIN= MOJO_INACTIVITY_TIMEOUT=1 MOJO_LOG_LEVEL=trace broker")
	want := hermod.Options{
		QueueBytes: 64 << 20, QueueTotal: 512 << 20, StateBytes: 256 << 20,
		PresenceBytes: 128 << 20, Linger: 10 * time.Second,
		MaxMessage: 1 << 20, MaxPost: 1 << 20, MaxSubscriptions: 10_000, MaxPending: 1 << 20, MaxPendingTotal: 512 << 20,
		Ping: 25 * time.Second, IdleTimeout: 4 * time.Hour, Console: true,
	}
	if !reflect.DeepEqual(got.options, want) || !got.local {
		t.Errorf("options\n got %+v\nwant %+v", got.options, want)
	}
	if fmt.Sprint(got.listen) != "[http://127.0.0.1:3000]" || got.keepAlive != 620*time.Second || got.mode != "development" || got.options.TrustProxy || log != "" {
		t.Errorf("settings %+v, log %q", got, log)
	}
}

func TestEachFlagAndVariableSetsItsOption(t *testing.T) {
	want := hermod.Options{
		Retain: time.Hour, RetainBytes: 3 << 29, QueueBytes: 2000, QueueTotal: 3 << 20, StateBytes: 4 << 20,
		PresenceBytes: 5 << 20, Linger: 3 * time.Second,
		MaxMessage: 64 << 10, MaxSubscriptions: 7, MaxPending: 4096, MaxPendingTotal: 5 << 30, MaxClients: 9,
		Ping: 1500 * time.Millisecond, IdleTimeout: 90 * time.Second, AllowOrigin: []string{"a.test", "*.b.test"},
		AdminKey: testSecret,
	}
	var flags, variables string
	for name, value := range map[string]string{
		"retain": "1h", "retain-bytes": "1.5GiB", "queue-bytes": "2kB", "queue-total": "3mib", "state-bytes": "4MiB",
		"presence-bytes": "5MiB", "linger": "3s",
		"max-message": "64KiB", "max-subscriptions": "7", "max-pending": "4096", "max-pending-total": "5GiB", "clients": "9",
		"ping": "1.5s", "inactivity-timeout": "90", "allow-origin": "a.test,*.b.test", "admin-key": testSecret, "mode": "production",
	} {
		flags += fmt.Sprintf(" --%s %s", name, value)
		variables += fmt.Sprintf("HERMOD_%s=%s ", strings.ToUpper(strings.ReplaceAll(name, "-", "_")), value)
	}
	for _, line := range []string{"broker" + flags, variables + "broker"} {
		if got, _ := settled(t, line); !reflect.DeepEqual(got.options, want) {
			t.Errorf("%s\n got %+v\nwant %+v", line, got.options, want)
		}
	}
}

func TestSpellingsAndPrecedence(t *testing.T) {
	home := writeFiles(t,
		"mercury.conf", `{ broker => { listen => 'http://file', allow_origin => 'file.test' } }`,
		"mercury.closed.conf", `{ broker => { allow_origin => [] } }`,
		"other.conf", `{ broker => { listen => ['http://other1', 'http://other2'] } }`,
	)
	t.Chdir(filepath.Dir(home))

	check := func(field func(settings) any, cases map[string]string) {
		t.Helper()
		for line, want := range cases {
			s, _ := settled(t, strings.ReplaceAll(line, "DIR", filepath.Base(home)))
			if got := fmt.Sprint(field(s)); got != want {
				t.Errorf("%s: got %s, want %s", line, got, want)
			}
		}
	}
	check(func(s settings) any { return s.options.MaxClients }, map[string]string{
		"broker -c 5": "5", "broker --clients=5": "5", "broker -clients 5": "5", "broker -clients=5": "5",
		"broker --c 5": "5", "broker -c=5": "5", "broker -c 4 -c 5": "5", "HERMOD_CLIENTS=bad broker -c 5": "5",
	})
	check(func(s settings) any { return s.options.IdleTimeout }, map[string]string{
		"broker -i 0": "0s", "broker -i 5m": "5m0s", "broker -inactivity-timeout 30": "30s",
	})
	check(func(s settings) any { return []bool{s.options.Retain < 0, s.options.RetainBytes < 0} }, map[string]string{
		"broker --retain 0": "[true false]", "broker --retain-bytes 0": "[false true]",
	})
	check(func(s settings) any { return s.listen }, map[string]string{
		"MOJO_LISTEN=http://a,http://b broker":                                  "[http://a http://b]",
		"MOJO_LISTEN=http://a broker --home DIR":                                "[http://file]",
		"MOJO_LISTEN=http://a broker --home DIR -m closed":                      "[http://a]",
		"MOJO_HOME=DIR MOJO_CONFIG=other.conf broker":                           "[http://other1 http://other2]",
		"MOJO_HOME=missing HERMOD_HOME=DIR broker":                              "[http://file]",
		"HERMOD_LISTEN=http://a,http://b broker --home DIR":                     "[http://a http://b]",
		"HERMOD_LISTEN=http://a broker --home DIR -l http://b -listen http://c": "[http://b http://c]",
	})
	check(func(s settings) any { return fmt.Sprintf("%#v", s.options.AllowOrigin) }, map[string]string{
		"broker":                      "[]string(nil)",
		"broker --home DIR":           `[]string{"file.test"}`,
		"broker --home DIR -m closed": "[]string{}",
		"HERMOD_ALLOW_ORIGIN=a.test broker --home DIR":                             `[]string{"a.test"}`,
		"HERMOD_ALLOW_ORIGIN=a.test broker --allow-origin b --allow-origin c.test": `[]string{"b", "c.test"}`,
	})
	check(func(s settings) any { return s.mode }, map[string]string{
		"PLACK_ENV=a broker": "a", "PLACK_ENV=a MOJO_MODE=b broker": "b",
		"MOJO_MODE=b HERMOD_MODE=c broker": "c", "HERMOD_MODE=c broker -m d": "d",
	})
	check(func(s settings) any { return s.options.TrustProxy }, map[string]string{
		"broker -p": "true", "HERMOD_PROXY=1 broker": "true", "MOJO_REVERSE_PROXY=1 broker": "true",
		"MOJO_REVERSE_PROXY=0 broker": "false", "MOJO_REVERSE_PROXY=1 HERMOD_PROXY=0 broker": "false",
	})
	check(func(s settings) any { return s.keepAlive }, map[string]string{
		"MOJO_KEEP_ALIVE_TIMEOUT=60 broker": "1m0s", "MOJO_KEEP_ALIVE_TIMEOUT=0 broker": "-1ns",
		"MOJO_KEEP_ALIVE_TIMEOUT=60 broker --keep-alive 2m": "2m0s", "MOJO_KEEP_ALIVE_TIMEOUT=60 HERMOD_KEEP_ALIVE=0 broker": "-1ns",
	})
	check(func(s settings) any { return []int{s.options.MaxMessage, s.options.MaxPost} }, map[string]string{
		"MOJO_MAX_WEBSOCKET_SIZE=100 broker":                                            "[100 1048576]",
		"MOJO_MAX_WEBSOCKET_SIZE=2000000 broker":                                        "[2000000 2000000]",
		"MOJO_MAX_MESSAGE_SIZE=200 broker":                                              "[1048576 200]",
		"MOJO_MAX_WEBSOCKET_SIZE=0 MOJO_MAX_MESSAGE_SIZE=0 broker":                      "[1048576 16777216]",
		"MOJO_MAX_MESSAGE_SIZE=1073741824 broker":                                       "[1048576 16777216]",
		"MOJO_MAX_WEBSOCKET_SIZE=100 MOJO_MAX_MESSAGE_SIZE=200 broker --max-message 50": "[50 0]",
	})
}

func TestWhatHasNoEffectIsLogged(t *testing.T) {
	t.Chdir(writeFiles(t, "mercury.conf", `{ broker => { workers => 4 } }`))
	_, log := settled(t, "MOJO_MAX_WEBSOCKET_SIZE=1073741824 broker")
	wantContains(t, log, "level=WARN", "workers", "MOJO_MAX_WEBSOCKET_SIZE")
}
