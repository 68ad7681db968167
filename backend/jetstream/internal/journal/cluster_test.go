package journal

import (
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/freeport"
)

const (
	streamName, subject = "log", "entries"
	metaGroup           = "_meta_"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > 90*time.Second {
			t.Fatal("gave up waiting until", what)
		}
	}
}

// cluster is three NATS servers in this process, whose roles a test can choose.
type cluster struct {
	t       *testing.T
	servers []*server.Server
	group   string // the stream's Raft group
}

func startCluster(t *testing.T) *cluster {
	c, addresses := &cluster{t: t}, freeport.Several(t, 3)
	var routes []*url.URL
	for _, address := range addresses {
		routes = append(routes, &url.URL{Scheme: "nats", Host: address})
	}
	for i, address := range addresses {
		s := must(server.NewServer(&server.Options{
			ServerName: fmt.Sprint("n", i), Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true,
			JetStream: true, StoreDir: t.TempDir(), Routes: routes,
			Cluster: server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: must(net.ResolveTCPAddr("tcp", address)).Port},
		}))
		s.Start()
		t.Cleanup(s.WaitForShutdown)
		t.Cleanup(s.Shutdown)
		c.servers = append(c.servers, s)
	}
	first := c.join(c.servers[0])
	first.awaitLoaded()
	first.Close()
	await(t, "each server has its replica", func() bool {
		stream, err := first.config.JetStream.Stream(t.Context(), streamName)
		if err == nil {
			c.group = stream.CachedInfo().Cluster.RaftGroup
		}
		return !slices.ContainsFunc(c.servers, func(s *server.Server) bool { return raft(s, c.group) == nil })
	})
	return c
}

// raft reaches into the server, which exports the type but no way to it.
func raft(s *server.Server, group string) server.RaftNode {
	fields := reflect.ValueOf(s).Elem()
	mu := (*sync.RWMutex)(fields.FieldByName("rnMu").Addr().UnsafePointer())
	mu.RLock()
	defer mu.RUnlock()
	return (*(*map[string]server.RaftNode)(fields.FieldByName("raftNodes").Addr().UnsafePointer()))[group]
}

func (c *cluster) leader(group string) (leader *server.Server) {
	await(c.t, "there is a leader", func() bool {
		i := slices.IndexFunc(c.servers, func(s *server.Server) bool { return raft(s, group).Leader() })
		leader = c.servers[max(i, 0)]
		return i >= 0
	})
	return leader
}

func (c *cluster) elect(group string, s *server.Server) {
	await(c.t, s.Name()+" leads", func() bool {
		leader := c.leader(group)
		if leader != s {
			_ = raft(leader, group).StepDown(raft(s, group).ID()) // it may have lost the lead meanwhile
		}
		return leader == s
	})
}

// slowDown keeps taking the lock that the server holds while it syncs an entry of the group.
func (c *cluster) slowDown(s *server.Server, group string, perSync time.Duration) {
	var syncing sync.WaitGroup
	lock := raft(s, group).(sync.Locker)
	syncing.Go(func() {
		for c.t.Context().Err() == nil {
			lock.Lock()
			time.Sleep(perSync)
			lock.Unlock()
		}
	})
	c.t.Cleanup(syncing.Wait)
}

// stall stops a follower's replica from storing entries.
func (c *cluster) stall(s *server.Server) {
	replica := raft(s, c.group)
	await(c.t, s.Name()+" follows", func() bool { return replica.PauseApply() == nil })
	c.t.Cleanup(replica.ResumeApply)
}

// node is a journal, and the items that it has read.
type node struct {
	*Journal
	t       *testing.T
	written int

	mu    sync.Mutex
	items []string
	log   string
}

// nodeLog is a node as its logger sees it.
type nodeLog node

func (l *nodeLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.log += string(line)
	return l.t.Output().Write(line)
}

func (n *node) hasLogged(text string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return strings.Contains(n.log, text)
}

func (c *cluster) join(s *server.Server) *node {
	await(c.t, "NATS listens", func() bool { return s.ReadyForConnections(time.Second) })
	conn := must(nats.Connect(s.ClientURL(), nats.Timeout(time.Minute)))
	c.t.Cleanup(conn.Close)
	n := &node{t: c.t}
	n.Journal = New(Config{
		JetStream: must(jetstream.New(conn)), Stream: jetstream.StreamConfig{Name: streamName, Subjects: []string{subject}, Replicas: len(c.servers)},
		Reader: n, Logger: slog.New(slog.NewTextHandler((*nodeLog)(n), &slog.HandlerOptions{Level: slog.LevelDebug})), MaxPayload: int(conn.MaxPayload()),
	})
	n.Start()
	c.t.Cleanup(n.Close)
	return n
}

// joinReadingFrom starts nodes until NATS happens to put the consumer of one on that server.
func (c *cluster) joinReadingFrom(host, own *server.Server) (n *node) {
	await(c.t, "a node reads from "+host.Name(), func() bool {
		n = c.join(own)
		if n.awaitLoaded(); slices.Equal(n.hosts(), []string{host.Name()}) {
			return true
		}
		n.Close()
		return false
	})
	return n
}

// hosts names the servers of the consumers that are being read.
func (n *node) hosts() (names []string) {
	stream, err := n.config.JetStream.Stream(n.t.Context(), streamName)
	if err != nil {
		return nil
	}
	for consumer := range stream.ListConsumers(n.t.Context()).Info() {
		if consumer.NumWaiting > 0 {
			names = append(names, consumer.Cluster.Leader)
		}
	}
	return names
}

func (n *node) awaitLoaded() { await(n.t, "the node has loaded the stream", n.isLoaded) }

func (n *node) Restart() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.items != nil {
		n.t.Error("the history has a break")
	}
}

func (n *node) Apply(e *Entry) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, it := range e.Items {
		if len(it.Data) > 0 {
			n.items = append(n.items, string(it.Data))
		}
		if it.Waiter != nil {
			it.Waiter.Done(nil)
		}
	}
}

// roundTrip writes an item, and checks that the node reads it back behind all that it wrote before.
func (n *node) roundTrip() {
	n.t.Helper()
	outcome := make(chan error, 1)
	n.Write([]byte(strconv.Itoa(n.written)), WaiterFunc(func(err error) { outcome <- err }))
	if err := <-outcome; err != nil {
		n.t.Fatal(err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.written++; len(n.items) != n.written || n.items[n.written-1] != strconv.Itoa(n.written-1) {
		n.t.Fatalf("it wrote %d items, and read %v", n.written, n.items)
	}
}
