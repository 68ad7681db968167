package node

import (
	"context"
	"slices"
	"strings"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire"
)

// TopicInfo describes a /sub, /bus or /pull path that is in use.
type TopicInfo struct {
	wire.Endpoint
	Subscribers int
	// Messages and Bytes are what the window holds of this very topic, or what waits
	// in the queue.
	Messages int
	Bytes    int64
	// Taken counts the queue's jobs that pullers have.
	Taken int
}

// Topics returns, sorted, the first limit paths that have the prefix and come after
// the given path.
func (n *Node) Topics(ctx context.Context, prefix, after string, limit int) ([]TopicInfo, error) {
	list, err := n.Queues.List(ctx)
	if err != nil {
		return nil, err
	}
	page := pathPage{prefix: prefix, after: after, limit: limit}
	queues := make(map[string]backend.QueueInfo, len(list))
	for _, q := range list {
		queues[q.Name] = q
		page.consider(wire.Endpoint{Route: wire.Pull, Topic: q.Name})
	}
	n.Queues.EachEndpoint(page.consider)
	for _, l := range n.Logs.All() {
		l.EachEndpoint(page.consider)
	}
	page.trim()

	topics := make([]TopicInfo, len(page.paths))
	for i, path := range page.paths {
		t := &topics[i]
		if t.Endpoint, _ = wire.ParseEndpoint(path); t.Route == wire.Pull {
			q := queues[t.Topic]
			t.Subscribers, t.Messages, t.Bytes, t.Taken = n.Queues.Pullers(t.Topic), q.Waiting, q.Bytes, q.Taken
		} else {
			t.Subscribers, t.Messages, t.Bytes = n.Logs.Of(t.Topic).Describe(t.Endpoint)
		}
	}
	return topics, nil
}

// pathPage keeps the smallest of the paths that it is shown, in bounded memory.
type pathPage struct {
	prefix, after string
	limit         int

	paths   []string
	ceiling string // once it is full, no path from this one on can get in
	scratch []byte
}

func (p *pathPage) consider(e wire.Endpoint) {
	p.scratch = append(append(p.scratch[:0], e.Route.Prefix...), e.Topic...)
	if string(p.scratch) <= p.after || p.ceiling != "" && string(p.scratch) >= p.ceiling {
		return
	}
	if path := string(p.scratch); strings.HasPrefix(path, p.prefix) {
		if p.paths = append(p.paths, path); len(p.paths) > 2*p.limit {
			p.trim()
		}
	}
}

func (p *pathPage) trim() {
	slices.Sort(p.paths)
	if p.paths = slices.Compact(p.paths); len(p.paths) > p.limit {
		p.paths, p.ceiling = p.paths[:p.limit], p.paths[p.limit]
	}
}
