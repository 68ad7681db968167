// Package memory is the back end of a lone broker: the order of the log, the
// queues and the table live in the process, and end with it.
package memory

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/dedupe"
	"github.com/hermod-broker/hermod/internal/data/jobset"
)

// New returns an empty back end.
func New() backend.Backend {
	m := new(memory)
	m.Of = m
	return m
}

type memory struct {
	log
	queues
	table
	jobKeys dedupe.Keys // apart from the log's, whose traffic would push them out
	node    backend.Node

	wanted []backend.Retention
	router backend.Router
	named  []*log
}

func (m *memory) OpenLogs(wanted []backend.Retention, router backend.Router) {
	m.wanted, m.router = wanted, router
}

func (m *memory) Start(node backend.Node) error {
	m.node, m.began = node, time.Now()
	m.last.Mark = newMark()
	m.limits = jobset.Limits{QueueBytes: node.QueueBytes, QueueTotal: node.QueueTotal}
	m.jobs = jobset.Set{Keys: &m.jobKeys, Ended: m.watchers.Ended, Offer: func(j *jobset.Job) bool { return node.Taker.Take(&j.Job) }}
	for _, each := range m.wanted {
		named := new(log)
		named.begin(m.router.Split(each.Name, named), m.began)
		m.named = append(m.named, named)
	}
	m.begin(node.Follower, m.began)
	return nil
}

func newMark() uint64 { return rand.Uint64() } //nolint:gosec // marks must differ between runs, but are no secret

func (m *memory) MaxMessage() int { return m.node.MaxMessage }

func (*memory) Ready() error { return nil }

func (m *memory) Close() error {
	queues, err := m.List(context.Background())
	unfinished := 0
	for _, q := range queues {
		unfinished += q.Waiting + q.Taken
	}
	if unfinished > 0 {
		m.node.Logger.Warn("jobs that were held in memory are lost with the process", "jobs", unfinished)
	}
	m.keys.Close()
	m.jobKeys.Close()
	for _, named := range m.named {
		named.keys.Close()
	}
	m.queues.mu.Lock()
	defer m.queues.mu.Unlock()
	m.stopAlarm()
	return err
}

func (*memory) OpenSignals(func([]byte)) (shared bool) { return false }

func (*memory) Signal([]byte) {}

func (*memory) CheckSignals() error { return nil }
