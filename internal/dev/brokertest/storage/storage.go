// Package storage gives tests the back ends of each storage mode, on real NATS servers.
package storage

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/freeport"
	"github.com/hermod-broker/hermod/internal/engine"
)

const patience = 30 * time.Second

// Servers is one NATS server or a cluster of them, which tests share.
type Servers struct {
	dir         string
	servers     []*server.Server
	releases    []func() // of the ports
	deployments atomic.Int64
}

// StartServers runs n servers on loopback, and returns once they can make streams.
func StartServers(n int) (_ *Servers, err error) {
	s := new(Servers)
	if s.dir, err = os.MkdirTemp("", "hermod-nats"); err != nil {
		return nil, err
	}
	routes, err := s.reserveRoutes(n)
	for i := 0; i < n && err == nil; i++ {
		err = s.add(routes, i)
	}
	for deadline := time.Now().Add(patience); err == nil && !s.ready(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			err = errors.New("NATS did not start")
		}
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Servers) reserveRoutes(n int) (routes []*url.URL, err error) {
	for range n {
		address, release, err := freeport.Hold()
		if err != nil {
			return nil, err
		}
		routes, s.releases = append(routes, &url.URL{Scheme: "nats", Host: address}), append(s.releases, release)
	}
	return routes, nil
}

func (s *Servers) add(routes []*url.URL, i int) error {
	name := "n" + strconv.Itoa(i)
	options := &server.Options{
		ServerName: name, Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, NoLog: true, MaxPayload: 17 << 20,
		// Each stream reserves room for a full window, and uses little of it.
		JetStream: true, StoreDir: filepath.Join(s.dir, name), JetStreamMaxStore: 1 << 50, JetStreamMaxMemory: 1 << 30,
	}
	if len(routes) > 1 {
		port, _ := strconv.Atoi(routes[i].Port())
		options.Cluster, options.Routes = server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: port}, routes
	}
	started, err := server.NewServer(options)
	if err != nil {
		return err
	}
	started.Start()
	s.servers = append(s.servers, started)
	return nil
}

func (s *Servers) ready() bool {
	if len(s.servers) == 1 {
		return s.servers[0].ReadyForConnections(patience)
	}
	for _, each := range s.servers {
		if each.JetStreamIsLeader() {
			return len(each.JetStreamClusterPeers()) == len(s.servers)
		}
	}
	return false
}

// Close stops the servers and deletes their data.
func (s *Servers) Close() error {
	for _, each := range s.servers {
		each.Shutdown()
		each.WaitForShutdown()
	}
	for _, release := range s.releases {
		release()
	}
	return os.RemoveAll(s.dir)
}

// Addr is the host and port of the first server.
func (s *Servers) Addr() string { return s.servers[0].Addr().String() }

// Deployment is a test's own streams, with a replica on each server.
type Deployment struct {
	*Servers
	t      testing.TB
	prefix string
	nodes  int
}

// Deploy picks a prefix, whose streams are deleted when the test ends.
func (s *Servers) Deploy(t testing.TB) *Deployment {
	d := &Deployment{Servers: s, t: t, prefix: fmt.Sprint("test", s.deployments.Add(1))}
	t.Cleanup(d.DeleteStreams)
	return d
}

// connect returns a client, whose connection the caller closes.
func (d *Deployment) connect() jetstream.JetStream {
	conn, err := nats.Connect(d.Addr(), nats.Timeout(patience))
	if err != nil {
		d.t.Fatal(err)
	}
	js, _ := jetstream.New(conn) // only an option can make it fail
	return js
}

// TrimLog drops the entries before that of a message, as the stream's limits would in time.
func (d *Deployment) TrimLog(id string) {
	const placeBits = 20
	js := d.connect()
	defer js.Conn().Close()
	kept, _ := backend.ParseID(id)
	stream, err := js.Stream(d.t.Context(), d.prefix+"_log")
	if err == nil {
		err = stream.Purge(d.t.Context(), jetstream.WithPurgeSequence(kept.Seq>>placeBits))
	}
	if err != nil {
		d.t.Fatal(err)
	}
}

// DeleteStreams deletes those that there are.
func (d *Deployment) DeleteStreams() {
	js := d.connect()
	defer js.Conn().Close()
	streams := []string{d.prefix + "_log", d.prefix + "_jobs"}
	for name := range js.StreamNames(context.Background(), jetstream.WithStreamListSubject(d.prefix+".log.*")).Name() {
		streams = append(streams, name)
	}
	for _, stream := range streams {
		if err := js.DeleteStream(context.Background(), stream); err != nil {
			d.t.Logf("deleting %s: %v", stream, err)
		}
	}
}

// Node returns the back end of one more node, on the next server in turn.
func (d *Deployment) Node() backend.Backend {
	d.t.Helper()
	d.nodes++
	return d.NodeThrough(d.servers[d.nodes%len(d.servers)].Addr().String())
}

// NodeThrough returns the back end of one more node, which knows only this address.
func (d *Deployment) NodeThrough(addr string) backend.Backend {
	d.t.Helper()
	return open(d.t, engine.Config{URL: addr, Prefix: d.prefix, Replicas: len(d.servers)})
}
