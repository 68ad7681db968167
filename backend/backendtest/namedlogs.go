package backendtest

import (
	"testing"

	"github.com/hermod-broker/hermod/backend"
)

// NamedLog is the log that the nodes want in the rules whose names begin with "NamedLogs/". A deployment
// that takes its list from elsewhere must be given it there.
const NamedLog = "own"

func namedLogRules() []rule {
	return rulesOf[backend.NamedLogs]([]rule{{"NamedLogs/ShareNothingWithTheDefault", namedLogSharesNothing}})
}

// withLog is a back end whose log is a named one.
type withLog struct {
	backend.Log
	backend.Queues
	rest
}

type rest interface {
	Start(backend.Node) error
	MaxMessage() int
	Ready() error
	Close() error
}

func (n *node) Split(name string, log backend.Log) backend.Follower {
	named := newNode(n.t, withLog{log, n.Backend, n.Backend})
	if name != NamedLog || n.named.Swap(named) != nil {
		n.t.Errorf("%q is given a log, though the list has not changed", name)
	}
	return named
}

func (n *node) Merge(name string) { n.t.Errorf("%q loses its log, though every node wants it", name) }

func namedLogSharesNothing(t *testing.T, d deployment) {
	var named deployment
	for _, n := range d {
		eventually(t, "every node reads the named log", func() bool { return n.named.Load() != nil && n.named.Load().reached.Load() })
		named = append(named, n.named.Load())
	}
	inside := named.node(0).startAppend(texts(NamedLog+"/a", "1", "2")...).stored()
	outside := d.node(1).startAppend(texts(NamedLog+"er", "3")...).stored()
	inside = append(inside, named.node(1).startAppend(texts(NamedLog, "4")...).stored()...)
	for i, n := range d {
		knownHere, _ := named[i].locate(inside[len(inside)-1].ID)
		knownOutside, _ := n.locate(inside[0].ID)
		if foreignKnown, _ := named[i].locate(outside[0].ID); !knownHere || knownOutside || foreignKnown {
			t.Errorf("node %d does not tell the IDs of the logs apart", i)
		}
		named[i].holds(func() bool {
			expectMessages(t, named[i].log, inside)
			return true
		})
	}
}
