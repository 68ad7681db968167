package brokertest

import (
	"net/http"
	"net/http/httptest"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/pipes"
)

// Behind returns the same broker as it is reached under prefix through another server,
// whose handler must lead to it. In a bubble, that server is in the bubble too.
func (b *Broker) Behind(config *http.Server, prefix string) *Broker {
	var (
		server *httptest.Server
		piped  *pipes.Listener
	)
	if b.patience == bubblePatience {
		piped = pipes.Listen()
		server = &httptest.Server{Listener: piped}
	} else {
		server = httptest.NewUnstartedServer(nil)
	}
	server.Config = config
	server.Start()
	b.t.Cleanup(server.Close)
	if piped != nil {
		server.Client().Transport.(*http.Transport).DialContext = piped.Dial
	}
	front := *b
	front.URL, front.client = server.URL+prefix, server.Client()
	return &front
}
