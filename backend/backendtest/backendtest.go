// Package backendtest checks a back end against the rules of package backend.
//
// The suite waits for conditions and assumes nothing about goroutines or timing, so
// it serves for a back end that answers at once and for one that spans machines.
package backendtest

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hermod-broker/hermod/backend"
)

// Run checks every rule, each in a subtest with a deployment of its own. Those of an optional
// interface, such as [backend.Table], are skipped for a back end that lacks it.
//
// open returns the nodes, one or more, of a new and empty deployment. The suite starts
// them in order, and closes them in reverse before any cleanup that open has registered.
func Run(t *testing.T, open func(*testing.T) []backend.Backend) {
	t.Helper()
	for _, r := range slices.Concat(logRules(), queueRules(), schedulerRules(), holderRules(), callRules(),
		tableRules(), namedLogRules(), []rule{{"SignalsReachAllOthers", signalsReachAllOthers}}) {
		t.Run(r.name, func(t *testing.T) {
			var d deployment
			for _, b := range open(t) {
				d = append(d, start(t, b, strings.HasPrefix(r.name, "NamedLogs/")))
			}
			if len(d) == 0 {
				t.Fatal("open returned no nodes")
			}
			for _, n := range d {
				eventually(t, "every node is ready", func() bool { return n.Ready() == nil && n.reached.Load() })
			}
			r.check(t, d)
		})
	}
}

// The limits that the suite starts its nodes with. A deployment whose queues take their
// limits from elsewhere must be given these.
const (
	QueueBytes = 256 << 10
	QueueTotal = 5 * QueueBytes / 2
)

// patience is how long any one step may take before its test fails.
const patience = 20 * time.Second

type rule struct {
	name  string
	check func(*testing.T, deployment)
}

// rulesOf has the rules skipped for a back end that lacks their interface.
func rulesOf[Optional any](rules []rule) []rule {
	for i, r := range rules {
		rules[i].check = func(t *testing.T, d deployment) {
			if _, ok := d.node(0).Backend.(Optional); !ok {
				t.Skip("the back end is no", reflect.TypeFor[Optional]())
			}
			r.check(t, d)
		}
	}
	return rules
}

type deployment []*node

// node counts round the nodes, so that a rule can name several when there is one.
func (d deployment) node(i int) *node { return d[i%len(d)] }

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if t.Failed() {
			t.FailNow()
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
