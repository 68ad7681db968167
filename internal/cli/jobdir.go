package cli

import (
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strconv"

	"github.com/hermod-broker/hermod/internal/cli/listen"
	"github.com/hermod-broker/hermod/internal/engine"
)

// jobDirectory is where a broker that has no storage flag keeps its jobs. The zero value is none.
type jobDirectory struct {
	path string
	// byPort is set if the broker would have another on another port.
	byPort bool
}

// jobDirectory is none for a broker whose port is picked at random, as it could never come
// back to its jobs.
func (c *brokerCommand) jobDirectory(getenv func(string) string, s settings, bound *listen.Listener) (d jobDirectory) {
	if c.Storage.chosen() || s.listen[0].AnyPort() {
		return d
	}
	if state := filepath.SplitList(getenv("STATE_DIRECTORY")); len(state) > 0 {
		d.path = state[0]
	} else {
		d.path, d.byPort = filepath.Join(s.home, "hermod-data", listenerName(bound)), true
	}
	if absolute, err := filepath.Abs(d.path); err == nil { // or else the working directory is gone, and a job will tell
		d.path = absolute
	}
	return d
}

// listenerName is the port, or the name of the socket's file.
func listenerName(l *listen.Listener) string {
	if tcp, ok := l.Addr().(*net.TCPAddr); ok {
		return strconv.Itoa(tcp.Port)
	}
	return filepath.Base(l.SocketPath)
}

func (d jobDirectory) announce(w io.Writer) {
	if d.path == "" {
		return
	}
	fmt.Fprintln(w, "Jobs and values are kept in", d.path)
	if d.byPort {
		for _, idle := range engine.IdleSiblings(d.path) {
			fmt.Fprintf(w, "No broker has %s open; to get any jobs that it holds, listen as before or use --data\n", idle)
		}
	}
}
