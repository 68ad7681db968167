package jetstream

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/backend"
)

func TestStreamMadeByHandGetsTheSettingsThatThePromisesNeed(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	must(e.admin.CreateStream(t.Context(), jetstream.StreamConfig{
		Name: jobsStream, Subjects: []string{"hermod.jobs"}, MaxMsgs: 3, MaxMsgsPerSubject: 3, Duplicates: 100 * time.Millisecond,
	}))
	must(e.admin.CreateStream(t.Context(), jetstream.StreamConfig{
		Name: logStream, Subjects: []string{"hermod.log"}, Discard: jetstream.DiscardNew, Duplicates: time.Hour, Description: "kept",
	}))
	n := e.join(Options{Alone: true})
	bodies := strings.Fields("a b c d e")
	for _, body := range bodies {
		n.push(messages("q", body)...)
	}
	n.stop()
	e.join(Options{Alone: true}).pull("q", bodies...)

	log, jobs := e.stream(logStream).CachedInfo().Config, e.stream(jobsStream).CachedInfo().Config
	if log.Discard != jetstream.DiscardOld || log.Description != "kept" || jobs.Duplicates != time.Minute {
		t.Errorf("the log has %+v\nand the jobs have %+v", log, jobs)
	}
}

func TestLimitOfTheAccountStopsTheStart(t *testing.T) {
	t.Parallel()
	for cause, limits := range map[string]server.JetStreamAccountLimits{
		"max_streams":           {MaxMemory: -1, MaxStore: -1, MaxStreams: 1},
		"disk_max_stream_bytes": {MaxMemory: -1, MaxStore: -1, StoreMaxStreamBytes: 1 << 20},
		"max_bytes_required":    {MaxMemory: -1, MaxStore: -1, MaxBytesRequired: true},
		"max_file":              {MaxMemory: -1, MaxStore: 10 << 20},
	} {
		e := startEngine(t)
		must(e.admin.CreateStream(t.Context(), jetstream.StreamConfig{Name: "other"}))
		check(t, e.server.Load().GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": limits}))
		if err := e.newNode(Options{}).refusal(); !strings.Contains(err.Error(), cause) {
			t.Errorf("Start: %v, want an error with %q", err, cause)
		}
	}
}

func TestStreamMadeByHandTakesAndAcknowledgesEveryEntry(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	must(e.admin.CreateStream(t.Context(), jetstream.StreamConfig{Name: jobsStream, Subjects: []string{"hermod.jobs"}, MaxMsgSize: 1 << 10}))
	must(e.admin.CreateStream(t.Context(), jetstream.StreamConfig{Name: logStream, Subjects: []string{"hermod.log"}, NoAck: true}))
	n, body := e.join(Options{}), strings.Repeat("x", 2<<10)
	n.push(messages("q", body)...)
	n.pull("q", body)
	if e.stream(logStream).CachedInfo().Config.NoAck {
		t.Error("each entry of the log waits for an acknowledgement that never comes")
	}
}

// NATS may still be removing the old files, and would take the new ones along.
func TestDeletedStreamIsNotMadeAgainAtOnce(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n, deleted := e.join(Options{}), time.Now()
	check(t, e.admin.DeleteStream(t.Context(), logStream))
	n.until("a new history has begun", func() bool { return n.histories == 2 })
	if waited := e.stream(logStream).CachedInfo().Created.Sub(deleted); waited < time.Second {
		t.Errorf("it was made again after %v", waited)
	}
}

// withholdConsumers takes away the log's consumers and lets none be made, as when their
// server has died and JetStream has yet to elect a leader.
func (e *engine) withholdConsumers() (allow func()) {
	ctx, stream := e.t.Context(), e.stream(logStream)
	for name := range stream.ConsumerNames(ctx).Name() {
		check(e.t, stream.DeleteConsumer(ctx, name))
	}
	must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "only"}))
	config := stream.CachedInfo().Config
	config.MaxConsumers = 1
	must(e.admin.UpdateStream(ctx, config))
	return func() { check(e.t, stream.DeleteConsumer(ctx, "only")) }
}

func TestNodeReadsOnWhileNoConsumerCanBeMade(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n := e.join(Options{})
	n.send(messages("t", "before")...)
	mend := n.link.cut()
	allow := e.withholdConsumers()
	mend()
	n.send(messages("t", "meanwhile")...)

	allow()
	eventually(t, "the node has a consumer", func() bool { return e.state(logStream).Consumers == 1 })
	n.send(messages("t", "after")...)
	n.expectLog(1, "before", "meanwhile", "after")
}

func TestNodeWithNoConsumerDoesNotReadOnIntoAnotherHistory(t *testing.T) {
	t.Parallel()
	e := startEngine(t)
	n := e.join(Options{})
	old := n.send(messages("t", "old")...)
	mend := n.link.cut()
	end := e.state(logStream).LastSeq
	check(t, e.admin.DeleteStream(t.Context(), logStream))
	other := e.join(Options{})
	for e.state(logStream).LastSeq <= end {
		check(t, other.catchUp())
	}
	other.send(messages("t", "new")...)
	other.stop()

	allow := e.withholdConsumers()
	requests := must(e.admin.Conn().SubscribeSync("$JS.API.CONSUMER.CREATE." + logStream + ".>"))
	mend()
	must(requests.NextMsg(patience))
	must(requests.NextMsg(patience)) // so it has been without one for a whole attempt
	allow()
	n.expectLog(2, "new")
	n.expectStanding(old, backend.Foreign, backend.Forgotten)
}

func TestNodeWorksWithinTheLimitsOnConsumers(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		server server.JSLimitOpts
		stream jetstream.StreamConsumerLimits
	}{
		"batches of 1":   {server: server.JSLimitOpts{MaxRequestBatch: 1}},
		"batches of 100": {server: server.JSLimitOpts{MaxRequestBatch: 100}},
		"few pending":    {server: server.JSLimitOpts{MaxAckPending: 1}},
		"short-lived":    {stream: jetstream.StreamConsumerLimits{InactiveThreshold: 5 * time.Second, MaxAckPending: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := (&engine{t: t, configure: func(o *server.Options) { o.JetStreamLimits = c.server }}).launch()
			must(e.admin.CreateStream(t.Context(), jetstream.StreamConfig{Name: logStream, Subjects: []string{"hermod.log"}, ConsumerLimits: c.stream}))

			n, bodies := e.join(Options{}), slices.Repeat([]string{"x"}, 250)
			for _, body := range bodies {
				n.send(messages("t", body)...)
			}
			n.push(messages("q", "job")...)
			late := e.join(Options{})
			late.expectLog(1, bodies...)
			late.pull("q", "job")
		})
	}
}

func TestANodeLoadsFromAServerThatLetsLittleBePending(t *testing.T) {
	t.Parallel()
	e := (&engine{t: t, configure: func(o *server.Options) { o.MaxPending = 3 << 20 }}).launch()
	n, bodies := e.join(Options{}), slices.Repeat([]string{strings.Repeat("x", 200<<10)}, 100)
	for _, body := range bodies {
		n.send(messages("t", body)...)
	}
	n.stop()

	pulls := must(e.admin.Conn().SubscribeSync("$JS.API.CONSUMER.MSG.NEXT." + logStream + ".*"))
	check(t, e.admin.Conn().Flush())
	late := e.join(Options{})
	late.expectLog(1, bodies...)
	if late.js.Conn().Stats().Reconnects == 0 {
		t.Skip("the node read so fast that NATS never dropped it")
	}
	// How often it is dropped depends on timing. But a drop ends a consumer, and the next must ask for less.
	var limits []int
	for seen := map[string]bool{}; len(limits) == 0 || slices.Min(limits) == limits[0]; {
		pull, err := pulls.NextMsg(patience)
		if err != nil {
			t.Fatalf("its consumers began by asking for %v bytes", limits)
		}
		var request struct {
			MaxBytes int `json:"max_bytes"`
		}
		if check(t, json.Unmarshal(pull.Data, &request)); !seen[pull.Subject] {
			seen[pull.Subject], limits = true, append(limits, request.MaxBytes)
		}
	}
}
