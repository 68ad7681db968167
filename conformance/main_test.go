// Package conformance_test is the one list of what a Hermod client does. Each test is a scenario that
// runs against the Go, JavaScript and Python clients, with the real broker behind a proxy that fails:
//
//	go test ./conformance -run 'Loss/python'
//
// A fault that is found in one client becomes a scenario here. world_test.go has what a scenario can do
// to the broker and the network, and client_test.go what it can ask of a client. driver_test.go has the
// protocol by which each language's driver is asked.
package conformance_test

import (
	"flag"
	"testing"

	"github.com/hermod-broker/hermod/internal/dev/brokertest/binary"
)

func TestMain(m *testing.M) {
	testing.Init()
	_ = flag.Set("test.parallel", "12") // scenarios mostly wait; the command line still wins
	binary.Main(m)
}

// forEachClient runs a scenario once for each language, with a broker of its own that has these flags.
func forEachClient(t *testing.T, scenario func(*world), flags ...string) {
	for _, l := range languages {
		l.keep(t)
	}
	t.Parallel()
	for _, l := range languages {
		t.Run(l.name, func(t *testing.T) {
			t.Parallel()
			scenario(newWorld(t, l.driver(t), flags))
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
