package brokertest

import (
	"net/http"
	"testing"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/link"
	"github.com/hermod-broker/hermod/backend/memory"
)

// LinkSecret is what the brokers of this file know each other by.
const LinkSecret = "the secret of all the tests' links"

// EdgeOf returns the back end of an edge that reaches url as client does.
func EdgeOf(t testing.TB, url string, client *http.Client) backend.Backend {
	t.Helper()
	transport, _ := client.Transport.(*http.Transport)
	if transport == nil {
		transport = new(http.Transport) // with no proxy, whatever the environment says
	}
	edge, err := link.New(link.Options{URL: url, Secret: LinkSecret, Transport: transport})
	if err != nil {
		t.Fatal(err)
	}
	return edge
}

// Edge returns the back end of one more edge of the broker, which must have [LinkSecret].
func (b *Broker) Edge() backend.Backend {
	b.t.Helper()
	return EdgeOf(b.t, b.URL, b.client)
}

// StartHub runs a broker that accepts links, in memory unless the options have a back end.
func StartHub(t testing.TB, options hermod.Options) *Broker {
	t.Helper()
	if options.LinkSecret = LinkSecret; options.Backend == nil {
		options.Backend = memory.New()
	}
	return Start(t, options)
}

// StartEdge runs an edge of the broker, which accepts links in turn.
func (b *Broker) StartEdge(options hermod.Options) *Broker {
	b.t.Helper()
	options.Backend = b.Edge()
	return StartHub(b.t, options)
}

// Linked is a [Storage] that makes the broker the edge of a hub, which has only those of
// its options that an edge leaves to the hub.
func Linked(t testing.TB, options hermod.Options) []backend.Backend {
	t.Helper()
	return []backend.Backend{StartHub(t, hermod.Options{
		QueueBytes: options.QueueBytes, QueueTotal: options.QueueTotal, StateBytes: options.StateBytes, MaxMessage: 16 << 20,
		Logs: options.Logs,
	}).Edge()}
}
