package cli

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/hermod-broker/hermod/internal/cli/load"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/binary"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/freeport"
)

func shortBench(url string, args ...string) binary.Command {
	return binary.Command{Args: append([]string{"bench", "--url", url, "--duration", "100ms", "--subscribers", "3"}, args...)}
}

func TestBenchPrintsATable(t *testing.T) {
	t.Parallel()
	status, stdout, stderr := shortBench(binary.Start(t).URL).Run(t)
	rows := regexp.MustCompile(`(?m)^(fanout:32 +4|pairs:16 +6|pipe:4096 +2|paced:50 +4|resume:100 +5) .* [1-9][\d,]* .* ms .* ms  ok$`)
	if status != 0 || stderr != "" || !strings.HasPrefix(stdout, "SCENARIO") || len(rows.FindAllString(stdout, -1)) != 5 {
		t.Errorf("status %d, with output:\n%s%s", status, stdout, stderr)
	}
}

func TestBenchWithATokenBehindAPrefix(t *testing.T) {
	t.Parallel()
	secret := strings.Repeat("s", 32)
	target, err := url.Parse(binary.Start(t, "--jwt-secret", secret).URL)
	must(t, err)
	front := httptest.NewServer(http.StripPrefix("/a b", httputil.NewSingleHostReverseProxy(target)))
	defer front.Close()
	base := strings.Replace(front.URL, "http", "ws", 1) + "/a%20b/"
	token := func(allow string) string {
		_, token, _ := binary.Command{Args: []string{"token", "--jwt-secret", secret, "--allow", allow}}.Run(t)
		return token
	}

	status, stdout, stderr := shortBench(base, "--token", token("/pub/bench,/sub/bench"), "--json", "--size", "1KiB", "--content", "utf8", "resume:7").Run(t)
	wantContains(t, stdout, `{"scenario":"resume:7","route":"meta","connections":5,"size":1024,"content":"utf8","operations":21,`, `"lost":0`)
	if status != 0 {
		t.Errorf("status %d: %s", status, stderr)
	}
	wantFailure(t, shortBench(base), exitFailure, "401", "unauthorized")
	wantFailure(t, shortBench(base, "--token", token("/sub/bench")), exitFailure, "403", "forbidden")
	wantFailure(t, shortBench(base, "--token", token("/sub/bench"), "--route", "multi"), exitFailure, "forbidden", "/pub/bench/")
}

// tamperer passes messages between clients and the broker. In place of the third and
// the fourth to each subscriber it sends what tamper makes of them.
func tamperer(t *testing.T, broker string, tamper func(third, fourth []byte) [][]byte) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := t.Context()
		from, _, err := websocket.Dial(ctx, broker+r.RequestURI, nil)
		if err != nil {
			return
		}
		defer from.CloseNow() //nolint:errcheck // it may be closed
		to, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		defer to.CloseNow() //nolint:errcheck // it may be closed
		publishes := strings.HasPrefix(r.URL.Path, "/pub/")
		if publishes {
			from, to = to, from
		}
		var third []byte
		for n := 1; ; n++ {
			kind, message, err := from.Read(ctx)
			messages := [][]byte{message}
			switch {
			case err != nil:
				return
			case n == 3 && !publishes:
				third, messages = message, nil
			case n == 4 && !publishes:
				messages = tamper(third, message)
			}
			for _, message := range messages {
				_ = to.Write(ctx, kind, message) // the client may have left
			}
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestBenchCatchesEachFault(t *testing.T) {
	t.Parallel()
	broker := binary.Start(t).URL
	for want, tamper := range map[load.Faults]func(a, b []byte) [][]byte{
		{}:              func(a, b []byte) [][]byte { return [][]byte{a, b} },
		{Lost: 3}:       func(_, b []byte) [][]byte { return [][]byte{b} },
		{Repeated: 3}:   func(a, b []byte) [][]byte { return [][]byte{a, b, a} },
		{OutOfOrder: 3}: func(a, b []byte) [][]byte { return [][]byte{b, a} },
		{Corrupt: 3, Lost: 3}: func(a, b []byte) [][]byte {
			return [][]byte{slices.Concat(a[:60], []byte("!"), a[61:]), b}
		},
	} {
		status, stdout, stderr := shortBench(tamperer(t, broker, tamper), "--json", "fanout").Run(t)
		var got load.Faults
		must(t, json.Unmarshal([]byte(stdout), &got))
		if got != want || (status == 0) != (want == load.Faults{}) || !strings.Contains(stderr, want.String()) {
			t.Errorf("want %q; got %q with status %d and %q", want, got, status, stderr)
		}
	}
}

func TestBenchSaysInOneLineWhyItCannotRun(t *testing.T) {
	t.Parallel()
	gone := "http://" + freeport.Reserve(t)
	for _, c := range []struct {
		command binary.Command
		status  int
		want    string
	}{
		{shortBench(gone), exitFailure, "cannot connect to " + gone},
		{shortBench(binary.Start(t, "--clients", "2").URL), exitFailure, "503"},
		{shortBench(binary.Start(t, "--max-message", "64").URL), exitFailure, "1009"},
		{shortBench(binary.Start(t, "--max-rate", "5").URL, "--route", "multi"), exitFailure, "too_many"},
		{shortBench(binary.Command{Args: []string{"broker", "-l", "https://127.0.0.1:0"}}.Start(t).URL), exitFailure, "certificate"},
		{shortBench("127.0.0.1:1"), exitUsage, "--url"},
		{shortBench(gone, "fanin"), exitUsage, `"fanin" is no scenario`},
		{shortBench(gone, "pipe:0"), exitUsage, "whole number"},
		{shortBench(gone, "--size", "23"), exitUsage, "at least 24 bytes"},
		{shortBench(gone, "--size", "1MiB", "pipe"), exitUsage, "over 1 GiB"},
		{shortBench(gone, "--route", "sse"), exitUsage, "--route"},
		{shortBench(gone, "--content", "xml"), exitUsage, "--content"},
		{shortBench(gone, "--subscribers", "1000000000"), exitUsage, "ulimit -n"},
	} {
		status, stdout, stderr := c.command.Run(t)
		if status != c.status || stdout != "" || !strings.Contains(stderr, c.want) || strings.Count(stderr, "\n") != 1 {
			t.Errorf("%v: status %d and %q, %q; want %d and %q", c.command.Args, status, stdout, stderr, c.status, c.want)
		}
	}
}
