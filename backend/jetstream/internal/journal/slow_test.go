package journal

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func TestASlowLeaderIsReplaced(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	slow, healthy := c.servers[0], c.servers[1]
	c.elect(metaGroup, healthy)
	n := c.join(healthy)
	n.awaitLoaded()
	c.elect(c.group, slow)
	term := raft(healthy, c.group).Term()
	c.slowDown(slow, c.group, slowWrite)

	await(t, "another server leads", func() bool {
		n.roundTrip()
		return raft(healthy, c.group).Term() > term && c.leader(c.group) != slow
	})
	n.roundTrip()
}

func TestANodeLeavesASlowReplica(t *testing.T) {
	t.Parallel()
	for name, firstLeader := range map[string]int{"that has always followed": 1, "that led when the node began to read": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t)
			slow, healthy := c.servers[0], c.servers[1]
			c.elect(c.group, c.servers[firstLeader])
			n := c.joinReadingFrom(slow, healthy)
			c.elect(c.group, healthy)
			c.stall(slow)

			n.roundTrip()
			noticed := n.hasLogged("replica="+slow.Name()) && !n.hasLogged(nats.ErrTimeout.Error())
			if starved := n.hasLogged(jetstream.ErrNoHeartbeat.Error()); !noticed && !starved {
				t.Error("it did not notice that the replica is behind")
			}
			await(t, "it reads from another", func() bool {
				n.roundTrip()
				hosts := n.hosts()
				return len(hosts) == 1 && hosts[0] != slow.Name()
			})
		})
	}
}

// Each consumer waits for several syncs of JetStream's own leader, which no client can replace.
func TestANodeGetsAConsumerFromASlowLeaderOfJetStream(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	slow, healthy := c.servers[0], c.servers[1]
	c.elect(c.group, healthy)
	c.elect(metaGroup, slow)
	term := raft(healthy, metaGroup).Term()
	c.slowDown(slow, metaGroup, requestTimeout/2)

	n := c.join(healthy)
	n.awaitLoaded()
	n.roundTrip()
	if raft(healthy, metaGroup).Term() != term {
		t.Skip("this machine is so busy that JetStream has elected another leader")
	}
}

func TestOnlyALateReplicaOfAPromptLeaderIsSuspected(t *testing.T) {
	stored := time.Now().Add(-time.Hour)
	for took, want := range map[time.Duration]uint64{time.Millisecond: 7, time.Hour: 0} {
		j := &Journal{unread: []unreadEntry{{seq: 7, written: stored.Add(-took), stored: stored}}}
		if got := j.overdue(); got != want {
			t.Errorf("after a write of %v, entry %d is overdue, want %d", took, got, want)
		}
	}
}

func TestWhoSucceedsASlowLeader(t *testing.T) {
	const term = time.Minute
	type peers = []*jetstream.PeerInfo
	for name, c := range map[string]struct {
		led       time.Duration
		own, want string
		replicas  peers
	}{
		"another than the node's own": {term, "b", "c", peers{{Name: "b"}, {Name: "c"}}},
		"one that keeps up":           {term, "a", "c", peers{{Name: "b", Lag: 50}, {Name: "c", Lag: 1}, {Name: "d"}, {Name: "e"}}},
		"none while it is new":        {term / 2, "a", "", peers{{Name: "b"}, {Name: "c"}}},
		"none if another is down":     {term, "a", "", peers{{Name: "b"}, {Name: "c", Offline: true}}},
		"none if another is silent":   {term, "a", "", peers{{Name: "b"}, {Name: "c", Active: 2 * slowRun}}},
		"none if another is slow":     {term, "a", "", peers{{Name: "b"}, {Name: "c", Lag: 50}}},
	} {
		now := time.Now()
		info := &jetstream.StreamInfo{
			Config: jetstream.StreamConfig{Replicas: 1 + len(c.replicas)}, TimeStamp: now,
			Cluster: &jetstream.ClusterInfo{Leader: "a", LeaderSince: new(now.Add(-c.led)), Replicas: c.replicas},
		}
		if got := successor(info, term, slowRun, c.own); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

// countedStream counts the batches of requests, each of which has a context of its own, and the most that were under way.
type countedStream struct {
	jetstream.Stream
	mu             sync.Mutex
	batches        map[context.Context]bool
	inFlight, most int
}

func (s *countedStream) GetMsg(ctx context.Context, seq uint64, options ...jetstream.GetMsgOpt) (*jetstream.RawStreamMsg, error) {
	s.mu.Lock()
	s.inFlight++
	s.batches[ctx], s.most = true, max(s.most, s.inFlight)
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.inFlight--
	}()
	return s.Stream.GetMsg(ctx, seq, options...)
}

// stopper ends the reading with the last item.
type stopper struct {
	*node
	last int
	stop func()
}

func (s stopper) Apply(e *Entry) {
	if s.node.Apply(e); len(s.items) == s.last {
		s.stop()
	}
}

// Three nodes write up to three entries in the time of one round trip.
func TestANodeWithNoConsumerReadsFasterThanTheOthersWrite(t *testing.T) {
	t.Parallel()
	const entries = 300
	c := startCluster(t)
	writer := c.join(c.servers[0])
	for range entries {
		writer.roundTrip()
	}
	writer.Close()

	stream := &countedStream{Stream: must(writer.config.JetStream.Stream(t.Context(), streamName)), batches: map[context.Context]bool{}}
	first, reader := must(stream.Stream.GetMsg(t.Context(), 1)), &node{t: t}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	f := follower{Journal: New(Config{Reader: stopper{reader, entries, cancel}}), seq: first.Sequence, time: first.Time.UnixNano()}
	f.readByRequests(ctx, stream)
	if !slices.Equal(reader.items, writer.items) || len(stream.batches) > entries/6 || stream.most < 2 {
		t.Errorf("it read %d of %d entries in %d batches, and %d at once", len(reader.items), entries, len(stream.batches), stream.most)
	}
}
