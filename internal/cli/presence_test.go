package cli

import (
	"net/http"
	"strings"
	"testing"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/binary"
)

func TestAMemberIsListedWhileJoinRuns(t *testing.T) {
	t.Parallel()
	url := binary.Start(t, "--memory", "--linger", "0").URL
	listener := against(url, "", "listen", "--json", "/who/room").Launch(t)
	member := against(url, "", "join", "room/1", "two\nlines").Launch(t)
	listener.AwaitOutput(`"topic":"room/1","body":"two\nlines"}`)
	wantOutput(t, against(url, "", "who", "room"), "room/1\t\t\"two\\nlines\"\n")
	_, item, _ := against(url, "", "who", "--json", "room").Run(t)
	wantContains(t, item, `{"member":"`, `"topic":"room/1"`)
	member.Kill()
	listener.AwaitOutput(`"gone":true,"offline":true`)

	wantOutput(t, against(url, "1\r\n2\r\n", "join", "--lines", "room/2"), "")
	wantOutput(t, against(url, strings.Repeat("10%\r", 2000), "join", "--lines", "room/2"), "") // as one line, it would be too large
	wantFailure(t, against(url, "", "join", "room/2", strings.Repeat("x", 4097)), 1, "too_large")
	for _, mistake := range [][]string{{"join", "/join/room"}, {"who", ""}, {"join", "room", "two", "words"}} {
		wantFailure(t, against(url, "", mistake...), 2)
	}
}

func TestTheConsoleIsServedInAnyModeIfAskedFor(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]int{"--memory": http.StatusNotFound, "--console": http.StatusOK} {
		response, err := http.Get(binary.Start(t, "-m", "production", flag).URL) //nolint:noctx // the test's time-out ends it
		if err != nil {
			t.Fatal(err)
		}
		if _ = response.Body.Close(); response.StatusCode != want {
			t.Errorf("%s: got %s, want %d", flag, response.Status, want)
		}
	}
}
