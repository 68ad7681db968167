package chaos

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

var (
	slowDisks = fault{"slow each disk in turn", func(r *run) {
		delays := []time.Duration{50 * time.Millisecond, 200 * time.Millisecond, 400 * time.Millisecond}
		for _, n := range r.nodes {
			r.slowDisk(n, delays[r.random.IntN(len(delays))])
			r.settle()
		}
	}}
	slowLink = fault{"slow a link", func(r *run) { r.slowLink(r.nodes[1+r.random.IntN(len(r.nodes)-1)]) }}
)

// slowDisk sends more than the slow node can sync, so that a node which depends on it falls
// behind by several seconds each second. The healthy nodes must not.
func (r *run) slowDisk(slow *node, delay time.Duration) {
	const headStart, inARow = 4 * time.Second, 3
	healthy := slices.DeleteFunc(slices.Clone(r.nodes), func(n *node) bool { return n == slow })
	mend, err := r.delaySyncs(slow, delay)
	if err != nil {
		r.cannot("a slow disk needs strace, and the right to trace: %v", err)
		return
	}
	defer mend()
	defer r.keepSending(healthy)()
	began := time.Now()
	time.Sleep(headStart)

	// isPrompt allows a second, and a starved machine a tenth of the time that has passed.
	isPrompt := func(n *node) bool {
		asked := time.Now()
		status := n.status(r.t.Context(), http.MethodPost, "/pub/probe")
		if status == 0 && n != slow {
			r.abort(fmt.Sprintf("node %s is healthy, but gave no answer in %v while the syncs of node %s took %v; its /readyz gives %d",
				n.name, time.Since(asked).Round(time.Second), slow.name, delay, n.status(r.t.Context(), http.MethodGet, "/readyz")))
		}
		return status == http.StatusOK && time.Since(asked) < max(time.Second, asked.Sub(began)/10)
	}
	r.await(func() string {
		for _, n := range slices.Repeat(healthy, inARow) {
			if !isPrompt(n) {
				return fmt.Sprintf("node %s is healthy, but lags while the syncs of node %s take %v", n.name, slow.name, delay)
			}
		}
		return ""
	})
	r.await(func() string {
		if slow.status(r.t.Context(), http.MethodGet, "/readyz") != http.StatusServiceUnavailable && !isPrompt(slow) {
			return "node " + slow.name + " lags on its slow disk, and is ready"
		}
		return ""
	})
	r.carryOnWithout(slow)
}

// delaySyncs returns once a sync of the node has been delayed.
func (r *run) delaySyncs(n *node, delay time.Duration) (mend func(), err error) {
	trace := filepath.Join(r.t.TempDir(), "trace")
	var complaints strings.Builder
	strace := exec.Command("strace", "-f", "-qq", "-o", trace, "-e", "signal=none", "-e", "trace=fsync,fdatasync",
		"-e", fmt.Sprint("inject=fsync,fdatasync:delay_enter=", delay.Microseconds()), "-p", strconv.Itoa(n.process.PID()))
	strace.Stderr = &complaints
	if err := strace.Start(); err != nil {
		return nil, err
	}
	ended := make(chan struct{})
	go func() {
		_ = strace.Wait() // its complaints say more
		close(ended)
	}()
	r.await(func() string {
		select {
		case <-ended:
			err = fmt.Errorf("it said %q", complaints.String())
		default:
			if calls, _ := os.ReadFile(trace); !strings.Contains(string(calls), "DELAYED") {
				return "no sync of node " + n.name + " has been delayed"
			}
		}
		return ""
	})
	return func() {
		_ = strace.Process.Signal(syscall.SIGTERM) // it has gone if the node has
		<-ended
	}, err
}

// keepSending has each node sent 50 messages a second. Unlike the crowd, it does not wait for answers.
func (r *run) keepSending(nodes []*node) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var sending sync.WaitGroup
	for _, n := range nodes {
		sending.Go(func() {
			for pause(ctx, 20*time.Millisecond) {
				if l, err := dial(ctx, n, longestWait); err == nil {
					sending.Go(func() { // which answers pings
						for err := error(nil); err == nil; {
							_, _, err = l.Read(ctx)
						}
					})
					for ctx.Err() == nil && l.write(ctx, "/pub/unread", "") {
						pause(ctx, 20*time.Millisecond)
					}
					l.drop()
				}
			}
		})
	}
	return func() {
		cancel()
		sending.Wait()
	}
}

// slowLink sends the hub a burst that nobody reads, and that takes the edge's link 48 s or more.
// The edge must say that it is behind, and keep its link for longer than a request may take.
func (r *run) slowLink(edge *node) {
	const burst, perWrite, watched = 24 << 20, 64 * time.Millisecond, 38 * time.Second
	path := edge.paths[0]
	links, began := path.Accepted(), time.Now()
	path.Slow(perWrite)
	defer path.Slow(0)
	r.floodBytes(burst, r.nodes[:1])

	said := false
	r.await(func() string {
		said = said || edge.status(r.t.Context(), http.MethodGet, "/readyz") == http.StatusServiceUnavailable
		if path.Accepted() != links || path.Open() == 0 {
			r.abort(fmt.Sprintf("node %s lost a link that was only slow, after %v", edge.name, time.Since(began).Round(time.Second)))
		}
		if !said || time.Since(began) < watched {
			return "node " + edge.name + " is far behind on a slow link, and is ready"
		}
		return ""
	})
}
