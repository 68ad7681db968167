package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

const (
	connected = "connections made"
	delivered = "messages delivered and checked"
)

// tally counts what happens, so that a soak cannot pass by leaving something out.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

// expect names things that must happen.
func (t *tally) expect(things ...string) {
	for _, thing := range things {
		t.add(thing, 0)
	}
}

func (t *tally) count(thing string) { t.add(thing, 1) }

func (t *tally) add(thing string, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[thing] += n
}

func (t *tally) of(thing string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[thing]
}

func (t *tally) things() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(maps.Keys(t.counts))
}

func (t *tally) missing() (things []string) {
	for _, thing := range t.things() {
		if t.of(thing) == 0 {
			things = append(things, thing)
		}
	}
	return things
}

func (t *tally) String() string {
	var table strings.Builder
	for _, thing := range t.things() {
		fmt.Fprintf(&table, "%9d  %s\n", t.of(thing), thing)
	}
	return table.String()
}
