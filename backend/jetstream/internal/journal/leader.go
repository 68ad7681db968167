package journal

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A stream's leader syncs each entry before it passes it on, so one with a slow disk slows every
// node, and NATS keeps it for as long as it lives. A node whose writes are slow therefore has
// another replica take the lead.

const (
	// slowWrite is far more than a write takes on any sound disk.
	slowWrite = 200 * time.Millisecond
	// slowRun is for how long all writes must be slow, so that a hiccup does not count.
	slowRun = 1500 * time.Millisecond
)

// noteWriteTime takes a write that began then and has taken so long. It need not have been
// acknowledged yet, as a leader can be too slow to answer any attempt in time.
func (j *Journal) noteWriteTime(began time.Time, took time.Duration) {
	switch {
	case took < slowWrite:
		j.slowSince = time.Time{}
		return
	case j.slowSince.IsZero():
		j.slowSince = began
	}
	if time.Since(j.slowSince) >= slowRun {
		select {
		case j.slowed <- j.slowSince:
		default: // it is dealing with the last run
		}
		j.slowSince = time.Now()
	}
}

// watchLeader replaces slow leaders. That does not help if all servers are slow, so each leader
// is left in office twice as long as the last, until the writes have been prompt for a while.
func (j *Journal) watchLeader() {
	const shortestTerm, longestTerm, calm = 2 * slowRun, 10 * time.Minute, time.Minute
	var (
		term    time.Duration
		lastRun time.Time
	)
	for {
		select {
		case began := <-j.slowed:
			if began.Sub(lastRun) > calm {
				term = shortestTerm
			}
			asked, err := j.replaceLeader(term, began)
			if lastRun = time.Now(); asked {
				term = min(2*term, longestTerm)
			}
			if err != nil {
				j.config.Logger.Debug("the leader of a slow stream was not replaced", "stream", j.config.Stream.Name, "error", err)
			}
		case <-j.ctx.Done():
			return
		}
	}
}

// replaceLeader asks a leader to step down, if it has served its term and another could do better.
func (j *Journal) replaceLeader(term time.Duration, slowSince time.Time) (asked bool, err error) {
	const patience = 15 * time.Second // each answer waits for several of the leader's syncs
	j.mu.Lock()
	applies := j.loaded && j.replicated
	j.mu.Unlock()
	if !applies || !j.isConnectionPrompt(j.ctx, slowWrite/2) {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(j.ctx, patience)
	defer cancel()
	conn, name := j.config.JetStream.Conn(), j.config.Stream.Name
	stream, err := j.config.JetStream.Stream(ctx, name)
	if err != nil {
		return false, err
	}
	info := stream.CachedInfo()
	next := successor(info, term, time.Since(slowSince), conn.ConnectedServerName())
	if next == "" {
		return false, nil
	}
	j.config.Logger.Warn("writes are slow, so this node asks for another leader: the disk or the network of the present one may be slow",
		"stream", name, "leader", info.Cluster.Leader, "next", next)
	// With the successor named, a request that crosses another node's cannot bring the slow leader back.
	request, err := json.Marshal(map[string]any{"placement": map[string]string{"preferred": next}})
	if err == nil {
		_, err = conn.RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.LEADER.STEPDOWN."+name, request)
	}
	return true, err
}

// successor names the server that should lead instead, if any. It is never the node's own, since
// all else looks slow from behind a slow network.
func successor(info *jetstream.StreamInfo, term, slowFor time.Duration, own string) string {
	const mostLag = 2 // entries that are on their way
	cluster := info.Cluster
	if cluster == nil || cluster.LeaderSince == nil || info.TimeStamp.Sub(*cluster.LeaderSince) < max(term, slowFor) {
		return ""
	}
	var sound []string
	for _, replica := range cluster.Replicas {
		if !replica.Offline && replica.Lag <= mostLag && replica.Active < slowFor {
			sound = append(sound, replica.Name)
		}
	}
	i := slices.IndexFunc(sound, func(name string) bool { return name != own })
	if i < 0 || len(sound) <= info.Config.Replicas/2 { // without a majority, writes would still wait for the present leader
		return ""
	}
	return sound[i]
}
