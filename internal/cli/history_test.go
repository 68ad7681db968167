package cli

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/binary"
)

func TestHistoryReadsAllPagesInEitherDirection(t *testing.T) {
	t.Parallel()
	url := binary.Start(t, "--memory").URL
	since := fmt.Sprint("since=", time.Now().UnixMilli())
	var lines []string
	for i := range 2*fullPage + 100 {
		lines = append(lines, fmt.Sprintln(i))
	}
	wantOutput(t, against(url, strings.Join(lines, ""), "send", "--lines", "/pub/a"), "")
	_, item, _ := against(url, "", "history", "--json", "/sub/a?last=1").Run(t)
	wantContains(t, item, `"topic":"a","body":"2099"}`)
	newest := strings.Split(item, `"`)[3]

	for query, want := range map[string][]string{
		"": lines[2000:], "last=1500": lines[600:], since: lines, "latest=1": lines[2099:],
		"last=2&before=" + newest: lines[2097:2099], "after=" + newest: nil,
	} {
		wantOutput(t, against(url, "", "history", "/sub/a?"+query), strings.Join(want, ""))
	}
	slices.Reverse(lines)
	wantOutput(t, against(url, "", "history", "--reverse", "/sub/a"), strings.Join(lines, ""))
	for _, mistake := range [][]string{{"/pull/a"}, {"/sub/a?limit=5"}, {"/sub/a?since=0&before=" + newest}, {"--reverse", "/sub/a?since=0"}} {
		wantFailure(t, against(url, "", append([]string{"history"}, mistake...)...), 2)
	}
}

func TestHistoryPrintsWhatIsLeftAndFailsForTheRest(t *testing.T) {
	t.Parallel()
	earlier, url := binary.Start(t, "--memory", "--retain", "0").URL, binary.Start(t, "--memory").URL
	wantOutput(t, against(earlier, "", "send", "/pub/a", "gone"), "")
	status, _, stderr := against(earlier, "", "history", "/sub/a").Run(t)
	if wantContains(t, stderr, "partial"); status != 0 {
		t.Errorf("a short history gives the status %d", status)
	}

	_, foreign, _ := against(earlier, "", "set", "a", "for its id").Run(t)
	wantOutput(t, against(url, "", "send", "/pub/a", "held"), "")
	status, stdout, stderr := against(url, "", "history", "/sub/a?after="+strings.TrimSpace(foreign)).Run(t)
	if wantContains(t, stderr, "/sub/a", "reset"); status != 3 || stdout != "held\n" {
		t.Errorf("the status is %d, with the output %q", status, stdout)
	}
}
