package bench_test

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/hermod-broker/hermod/internal/brokertest/binary"
)

// modes start a deployment and return its nodes.
var modes = []struct {
	name  string
	start func(*testing.B) []*binary.Process
}{
	{"memory", func(b *testing.B) []*binary.Process { return []*binary.Process{binary.Start(b)} }},
	{"data", func(b *testing.B) []*binary.Process { return []*binary.Process{binary.Start(b, "--data", b.TempDir())} }},
	{"nats", startOnNATS},
	{"cluster", startCluster},
}

func startOnNATS(b *testing.B) []*binary.Process {
	nats, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: b.TempDir(), NoSigs: true, NoLog: true,
	})
	if err != nil {
		b.Fatal(err)
	}
	nats.Start()
	b.Cleanup(func() {
		nats.Shutdown()
		nats.WaitForShutdown()
	})
	if !nats.ReadyForConnections(time.Minute) {
		b.Fatal("NATS did not start")
	}
	return []*binary.Process{binary.Start(b, "--nats", nats.ClientURL()), binary.Start(b, "--nats", nats.ClientURL())}
}

func startCluster(b *testing.B) (nodes []*binary.Process) {
	peers := freeAddresses(b, 3)
	for i, peer := range peers {
		nodes = append(nodes, binary.Start(b, "--data", b.TempDir(), "--node", fmt.Sprint("n", i), "--cluster", peer,
			"--peers", strings.Join(peers, ","), "--cluster-secret", strings.Repeat("s", 32)))
	}
	return nodes
}

// freeAddresses holds each until it has all, so that none comes twice.
func freeAddresses(b *testing.B, n int) (addresses []string) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			b.Fatal(err)
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses
}

func awaitReady(b *testing.B, node *binary.Process) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if response, err := client.Get(node.URL + "/readyz"); err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK {
			return
		}
	}
	b.Fatalf("the node did not become ready:\n%s", node.Stderr())
}
