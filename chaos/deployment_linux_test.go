package chaos

import (
	"cmp"
	"context"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/binary"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/freeport"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/proxy"
)

func TestMain(m *testing.M) { binary.Main(m) }

// The window is small, so that a flood soon passes through it and through the log on disk.
const (
	window  = 32 << 20
	logSize = window*5/4 + 64<<20
)

// deployment is brokers that serve one log, none of them started yet.
type deployment struct {
	nodes []*node
	nats  *natsServer // for --nats only
	// forgets says that messages are in memory, so that a restart destroys them.
	forgets bool
}

// node is a broker, through all of its restarts.
type node struct {
	name, url string
	// disk is the working directory, and dir the data directory in it, if there is one.
	disk, dir string
	args      []string
	linger    string
	// hasMovingLog is for its next start.
	hasMovingLog bool
	// paths carry all that passes between the node and the rest of its deployment.
	paths []*proxy.Proxy

	t       testing.TB
	process *binary.Process // nil while it is down
	pastLog string
}

func newNode(t testing.TB, i int) *node {
	return &node{t: t, name: string(rune('a' + i)), url: "http://" + freeport.Reserve(t), disk: t.TempDir()}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inMemory owns up to forgetting only in the faults that are made for it.
func inMemory(t testing.TB) deployment {
	n := newNode(t, 0)
	n.args = []string{"--memory"}
	return deployment{nodes: []*node{n}}
}

// byDefault has no storage flag. Its fixed port names the directory of its jobs.
func byDefault(t testing.TB) deployment {
	n := newNode(t, 0)
	n.dir = filepath.Join(n.disk, "hermod-data")
	return deployment{nodes: []*node{n}, forgets: true}
}

func onDisk(t testing.TB) deployment {
	n := newNode(t, 0)
	n.useDisk()
	return deployment{nodes: []*node{n}}
}

func (n *node) useDisk() {
	n.dir = filepath.Join(n.disk, "data")
	n.args = append(n.args, "--data", "data")
}

// inCluster has each node reach each other through a proxy of their own.
func inCluster(t testing.TB) (d deployment) {
	var routes []string
	for i := range 3 {
		d.nodes, routes = append(d.nodes, newNode(t, i)), append(routes, freeport.Reserve(t))
	}
	for i, n := range d.nodes {
		var peers []string
		for j, other := range d.nodes {
			if i == j {
				peers = append(peers, routes[j])
				continue
			}
			path := proxy.Start(t, routes[j])
			n.paths, other.paths = append(n.paths, path), append(other.paths, path)
			peers = append(peers, strings.TrimPrefix(path.URL, "http://"))
		}
		n.useDisk()
		n.args = append(n.args, "--node", n.name, "--cluster", routes[i], "--peers", strings.Join(peers, ","),
			"--cluster-secret", "the secret of a cluster that is made to be broken")
	}
	return d
}

func onNATS(t testing.TB) deployment {
	d := deployment{nats: &natsServer{t: t, address: freeport.Reserve(t), dir: t.TempDir()}}
	d.nats.start()
	t.Cleanup(func() { d.nats.stop() })
	for i := range 2 {
		n, path := newNode(t, i), proxy.Start(t, d.nats.address)
		n.paths, n.args = []*proxy.Proxy{path}, []string{"--nats", strings.Replace(path.URL, "http", "nats", 1)}
		d.nodes = append(d.nodes, n)
	}
	return d
}

// linked is a hub on disk, an edge of it, and an edge of that.
func linked(t testing.TB) deployment {
	d := onDisk(t)
	for i := 1; i < 3; i++ {
		n, path := newNode(t, i), proxy.Start(t, strings.TrimPrefix(d.nodes[i-1].url, "http://"))
		n.paths, n.args = []*proxy.Proxy{path}, []string{"--upstream", path.URL}
		d.nodes = append(d.nodes, n)
	}
	for _, n := range d.nodes {
		n.args = append(n.args, "--link-secret", "the secret of links that are made to be broken")
	}
	return d
}

// start does not wait for the node.
func (n *node) start() {
	args := []string{
		"broker", "-l", n.url, "--ping", tickPeriod.String(), "--retain-bytes", strconv.Itoa(window), "--log-level", "debug", "--jwt-secret", tokenSecret,
	}
	n.process = binary.Command{Program: *program, Dir: n.disk, Env: []string{"HERMOD_LINGER=" + cmp.Or(n.linger, "1s")}, Args: slices.Concat(args, n.logFlags(), n.args)}.Launch(n.t)
}

func (n *node) kill() {
	n.process.Kill()
	n.pastLog, n.process = n.log(), nil
}

// stop shuts nodes down cleanly, all at once.
func stop(nodes ...*node) {
	for _, n := range nodes {
		n.process.Signal(syscall.SIGTERM)
	}
	for _, n := range nodes {
		if status := n.process.Wait(); status != 0 {
			n.t.Errorf("node %s exited with status %d", n.name, status)
		}
		n.pastLog, n.process = n.log(), nil
	}
}

func (n *node) log() string {
	if n.process == nil {
		return n.pastLog
	}
	return n.pastLog + n.process.Stderr()
}

// cutOff has the node's packets go nowhere, until they arrive late at the mending.
func (n *node) cutOff() (mend func()) {
	set := func(stalled proxy.Direction) {
		for _, path := range n.paths {
			path.Refuse(stalled != 0)
			path.Stall(stalled)
		}
	}
	set(proxy.Both)
	return func() { set(0) }
}

// onDisk returns the nodes that have a directory.
func (d deployment) onDisk() []*node {
	return slices.DeleteFunc(slices.Clone(d.nodes), func(n *node) bool { return n.dir == "" })
}

// copyDir replaces one directory with a copy of another.
func copyDir(t testing.TB, to, from string) {
	must(t, os.RemoveAll(to))
	must(t, os.CopyFS(to, os.DirFS(from)))
}

// elected matches a notice of the embedded server, which is logged at the debug level.
var elected = regexp.MustCompile(`(?m)^time=(\S+) .*new stream leader for '\$G > hermod_log'`)

// leader returns the node that was the last to be elected for the log's stream.
func (d deployment) leader(t testing.TB) (leader *node) {
	var latest time.Time
	for _, n := range d.nodes {
		for _, match := range elected.FindAllStringSubmatch(n.log(), -1) {
			at, err := time.Parse(time.RFC3339, match[1])
			must(t, err)
			if at.After(latest) {
				leader, latest = n, at
			}
		}
	}
	if leader == nil {
		t.Fatal("no node has logged its election")
	}
	return leader
}

// natsServer runs in the test's process.
type natsServer struct {
	t            testing.TB
	address, dir string
	server       *server.Server
}

func (s *natsServer) start() {
	address, err := net.ResolveTCPAddr("tcp", s.address)
	must(s.t, err)
	s.server, err = server.NewServer(&server.Options{
		Host: address.IP.String(), Port: address.Port, JetStream: true, StoreDir: s.dir, NoSigs: true, NoLog: true,
	})
	must(s.t, err)
	s.server.Start()
	if !s.server.ReadyForConnections(patience) {
		s.t.Fatal("NATS did not start")
	}
}

func (s *natsServer) stop() {
	s.server.Shutdown()
	s.server.WaitForShutdown()
}

func (s *natsServer) deleteStream(name string) {
	conn, err := nats.Connect("", nats.InProcessServer(s.server))
	must(s.t, err)
	defer conn.Close()
	js, err := jetstream.New(conn)
	must(s.t, err)
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	must(s.t, js.DeleteStream(ctx, name))
}
