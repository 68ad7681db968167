package cli

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/binary"
)

func TestRetainNamesLogs(t *testing.T) {
	t.Parallel()
	broker := binary.Command{
		Env:  []string{"HERMOD_RETAIN=10m, ticks=0,ai = 1h"},
		Args: []string{"broker", "-l", "http://127.0.0.1:0", "--retain", "ai=24h", "--retain-bytes", "ai=2GiB", "--retain-bytes", "a=b=1MiB"},
	}.Start(t)
	response, err := http.Get(broker.URL + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	metrics, _ := io.ReadAll(response.Body)
	for _, want := range []string{
		`retain_seconds{log=""} 600`, `retain_seconds{log="ai"} 86400`, `retain_seconds{log="ticks"} 0`, `retain_seconds{log="a=b"} 600`,
		`limit_bytes{log=""} 2.68435456e+08`, `limit_bytes{log="ai"} 2.147483648e+09`, `limit_bytes{log="a=b"} 1.048576e+06`,
	} {
		if !strings.Contains(string(metrics), "hermod_log_"+want+"\n") {
			t.Errorf("the metrics lack %s", want)
		}
	}
}

func TestABadListOfLogsIsRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	for flags, cause := range map[string]string{
		"--retain 1=1,2=1,3=1,4=1,5=1,6=1,7=1,8=1 --retain-bytes 9=1": "name 9 logs; the limit is 8",
		"--retain ai/chat=1h":           `"ai/chat" has a slash`,
		"--retain ai=1h --retain ai=2h": `"ai" is given twice`,
		"--retain ai=24hours":           `"24hours" is not a time`,
		"--retain-bytes ai=2GiBs":       `"2GiBs" is not a size`,
		"--retain-bytes ai=0,5GiB":      "write a fraction with a point",
		"--retain =1h":                  "needs a name",
		"--retain ai":                   `"ai" is not a time`,
	} {
		status, _, stderr := binary.Command{Args: append([]string{"broker"}, strings.Fields(flags)...)}.Run(t)
		if status != 2 || !strings.Contains(stderr, cause) {
			t.Errorf("%s gives status %d and %q, want %q", flags, status, stderr, cause)
		}
	}
}
