package soak

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/binary"
)

const (
	secret   = "a secret of more than thirty-two bytes"
	adminKey = "the-key-of-the-soak"

	// The limits are small, so that little traffic reaches them.
	maxMessage       = 32 << 10
	maxSubscriptions = 16
	maxRate          = 200
	maxPending       = 128 << 10
	maxPendingTotal  = 2 << 20
	queueBytes       = 256 << 10
	queueTotal       = 8 << 20
	retainBytes      = 12 << 20

	// edgeShare is the part of the connections that goes to the edge.
	edgeShare = 0.2

	fedFromWindow = "limit: a reader with a full outbox was seen being fed from the window"
)

type broker struct {
	*binary.Process
	run        *run
	name       string
	data       string // its directory, if it has one
	maxClients int
	idle       usage // before any client came
	samples    []usage
}

func (r *run) brokers() []*broker { return []*broker{r.hub, r.edge} }

func (r *run) startBrokers() {
	r.tally.expect(fedFromWindow)
	r.hub = r.startBroker("hub", 1-edgeShare, "--queue-bytes", strconv.Itoa(queueBytes), "--queue-total", strconv.Itoa(queueTotal))
	r.edge = r.startBroker("edge", edgeShare, "--upstream", r.hub.URL)
	if !r.eventually(func() bool { return r.edge.scrape()["hermod_upstream_up"] == 1 }) {
		r.t.Fatalf("the edge did not link:\n%s", r.edge.Stderr())
	}
	for _, b := range r.brokers() {
		b.idle = b.measure()
	}
}

func (r *run) startBroker(name string, share float64, args ...string) *broker {
	b := &broker{run: r, name: name, maxClients: int(1.25*share*float64(*connections)) + 200}
	for flag, value := range map[string]any{
		"jwt-secret": secret, "link-secret": secret, "admin-key": adminKey,
		"retain": r.retain, "retain-bytes": retainBytes, "ping": r.ping, "keep-alive": keepAlive, "linger": r.life / 4, "clients": b.maxClients,
		"max-message": maxMessage, "max-subscriptions": maxSubscriptions, "max-rate": maxRate,
		"max-pending": maxPending, "max-pending-total": maxPendingTotal,
	} {
		args = append(args, fmt.Sprintf("--%s=%v", flag, value))
	}
	if name == "hub" && *duration >= steadyAfter { // a shorter run could not judge the disk
		b.data = r.t.TempDir()
		args = append(args, "--data", b.data)
	}
	b.Process = binary.Start(r.t, args...)
	r.t.Cleanup(func() {
		if r.t.Failed() {
			r.t.Logf("the %s's log:\n%s", name, b.Stderr())
		}
	})
	return b
}

// usage is what a broker takes at one moment. Memory and the disk are in MiB.
type usage struct {
	connections, members, resident, window, goroutines, descriptors, disk, cpu float64
}

func (u usage) String() string {
	return fmt.Sprintf("%.0f connections, %.0f MiB, %.0f goroutines, %.0f descriptors, %.1f MiB on disk",
		u.connections, u.resident, u.goroutines, u.descriptors, u.disk)
}

func (b *broker) record() { b.samples = append(b.samples, b.measure()) }

func (b *broker) latest() usage { return b.samples[len(b.samples)-1] }

// measure also enforces the memory cap.
func (b *broker) measure() usage {
	if peak := b.peak(); peak > float64(*memoryCap) {
		b.run.fail("the %s took %.0f MiB, and is killed", b.name, peak)
		b.Kill()
		return usage{}
	}
	m := b.scrape()
	if m["hermod_subscriptions_behind"] > 0 {
		b.run.tally.count(fedFromWindow)
	}
	return usage{
		connections: m["hermod_connections"], resident: m["process_resident_memory_bytes"] / (1 << 20),
		window: m["hermod_window_bytes"] / (1 << 20), members: m["hermod_presence_members"], disk: b.disk(),
		goroutines: m["go_goroutines"], descriptors: m["process_open_fds"], cpu: m["process_cpu_seconds_total"],
	}
}

func (b *broker) disk() (mib float64) {
	_ = filepath.Walk(b.data, func(_ string, info fs.FileInfo, err error) error {
		if err == nil { // or else the broker has just removed it, or has no directory
			mib += float64(info.Size()) / (1 << 20)
		}
		return nil
	})
	return mib
}

// peak is the kernel's high-water mark of resident memory, which misses no burst between samples.
func (b *broker) peak() float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.PID())) // scrape reports an exit
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kiB float64
	_, _ = fmt.Sscan(rest, &kiB)
	return kiB / 1024
}

var web = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}

// scrape sums each metric over its labels.
func (b *broker) scrape() map[string]float64 {
	text, err := b.admin(http.MethodGet, "/metrics")
	if err != nil {
		b.run.fail("the %s does not answer (exited: %t): %v\n%s", b.name, b.Exited(), err, b.Stderr())
	}
	metrics := map[string]float64{}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) == 2 {
			name, _, _ := strings.Cut(fields[0], "{")
			value, _ := strconv.ParseFloat(fields[1], 64)
			metrics[name] += value
		}
	}
	return metrics
}

func (b *broker) admin(method, path string) (string, error) {
	request, err := http.NewRequestWithContext(context.Background(), method, b.URL+path, nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("Authorization", "Bearer "+adminKey)
	response, err := web.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode >= 300 {
		return "", statusError{response.StatusCode, string(text)}
	}
	return string(text), err
}

func ownCPU() time.Duration {
	var used syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used) // cannot fail with these arguments
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}
