package link_test

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/backendtest"
	"github.com/hermod-broker/hermod/backend/memory"
	"github.com/hermod-broker/hermod/internal/dev/brokertest"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// startHub has the limits that the suite gives its nodes, as those of the queues are the hub's.
func startHub(t *testing.T, log backend.Backend) *brokertest.Broker {
	options := hermod.Options{Backend: log, QueueBytes: backendtest.QueueBytes, QueueTotal: backendtest.QueueTotal}
	if strings.Contains(t.Name(), "/NamedLogs/") {
		options.Logs = map[string]hermod.LogOptions{backendtest.NamedLog: {}}
	}
	return brokertest.StartHub(t, options)
}

func TestEdgesOfAHubInMemory(t *testing.T) {
	t.Parallel()
	backendtest.Run(t, func(t *testing.T) []backend.Backend {
		hub := startHub(t, memory.New())
		return []backend.Backend{hub.Edge(), hub.StartEdge(hermod.Options{}).Edge(), hub.Edge()}
	})
}

// startServer also makes the test parallel.
func startServer(t *testing.T) *storage.Servers {
	t.Parallel()
	servers, err := storage.StartServers(1)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := servers.Close(); err != nil {
			t.Error(err)
		}
	})
	return servers
}

func TestEdgesOfTwoNodesOnJetStream(t *testing.T) {
	servers := startServer(t)
	backendtest.Run(t, func(t *testing.T) []backend.Backend {
		d := servers.Deploy(t)
		return []backend.Backend{startHub(t, d.Node()).Edge(), startHub(t, d.Node()).Edge()}
	})
}
