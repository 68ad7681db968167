package admin

import (
	"maps"
	"slices"

	dto "github.com/prometheus/client_model/go"

	"github.com/hermod-broker/hermod/internal/door/link"
	"github.com/hermod-broker/hermod/internal/node"
	"github.com/hermod-broker/hermod/internal/pattern/topics"
	"github.com/hermod-broker/hermod/internal/wire"
)

// These label values show even at zero, so that a first occurrence is an increase.
var (
	knownDoors   = []string{"socket", "multi", "sse", "post", "matssocket", "local", link.Kind}
	knownReasons = []wire.LossReason{wire.Expired, wire.Reset}
	knownCodes   = []wire.Code{
		wire.BadRequest, wire.Unauthorized, wire.Forbidden, wire.NotFound, wire.Conflict,
		wire.TooLarge, wire.TooMany, wire.QueueFull, wire.StateFull, wire.NoStorage, wire.Unavailable,
	}
)

func nodeFamilies(s *node.Stats, isReady bool) []*dto.MetricFamily {
	windows := s.Logs.Windows
	families := []*dto.MetricFamily{
		gauge("ready", "Whether the node takes clients, as /readyz tells.", truth(isReady)),
		gauge("lag_seconds", "How far the node is behind the default log.", one(s.Logs.Lag.Seconds())),
		gauge("connections", "Open sockets, event streams and subscriptions made in process.", by("door", knownDoors, s.Connections)),
		gauge("subscriptions", "Subscriptions, pullers included.", one(s.Subscriptions)),
		gauge("subscriptions_behind", "Subscriptions that are being fed from the replay window.", one(s.Behind)),
		gauge("pending_bytes", "Memory of the output that waits to be written.", one(s.OutboxBytes)),
		gauge("revocations", "Revocations in force on this node.", one(s.Revocations)),

		counter("received_messages_total", "Messages and jobs accepted from senders.", one(s.In.Messages)),
		counter("received_bytes_total", "Bytes of the bodies accepted from senders.", one(s.In.Bytes)),
		counter("delivered_messages_total", "Messages and jobs queued for receivers, each copy counted.", one(s.Out.Messages)),
		counter("delivered_bytes_total", "Bytes of the bodies queued for receivers.", one(s.Out.Bytes)),
		counter("links_accepted_total", "Links that were accepted from edge brokers.", one(s.Admitted[link.Kind])),
		counter("replays_total", "Subscriptions that asked for a backlog.", one(s.Logs.Replays)),
		counter("redeliveries_total", "Jobs that were delivered again.", one(s.Redeliveries)),
		counter("calls_total", "Calls that have ended, on any node.", by("end", wire.Ends[1:], s.CallEnds)),
		counter("losses_total", "Times that a subscriber was told of lost messages.", by("reason", knownReasons, s.Logs.Losses)),
		counter("refusals_total", "Requests that were refused.", by("code", knownCodes, s.Refusals)),
		counter("revoked_connections_total", "Connections that were ended because their tokens were revoked.", one(s.Revoked)),

		gauge("window_bytes", "Memory of the replay window, overhead included.", one(windows.Bytes)),
		gauge("window_limit_bytes", "The most memory that the replay window may take.", one(windows.Budget)),
		gauge("window_messages", "Messages in the replay window.", one(windows.Messages)),
		gauge("window_topics", "Topics with messages in the replay window.", one(windows.Topics)),
		gauge("window_oldest_age_seconds", "Age of the oldest message in the replay window.", one(windows.OldestAge.Seconds())),
		gauge("window_retain_seconds", "How long the replay window may keep a message.", one(windows.Retain.Seconds())),

		gauge("state_values", "Topics that have a value.", one(s.State.Values)),
		gauge("state_bytes", "Size of the values, overhead included.", one(s.State.Bytes)),
		gauge("state_limit_bytes", "The most that the values may take.", one(s.State.Quota)),

		gauge("presence_members", "Members on all nodes, as this one sees them.", one(s.Presence.Members)),
		gauge("presence_local_members", "Members that are connected to this node.", one(s.Presence.Local)),
		gauge("presence_watchers", "Subscriptions to /who on this node.", one(s.Presence.Watchers)),
		gauge("presence_bytes", "Size of the members, overhead included.", one(s.Presence.Bytes)),
		gauge("presence_limit_bytes", "The most that the members may take.", one(s.Presence.Quota)),
	}
	if len(s.Logs.Each) > 0 {
		families = append(families, logFamilies(s.Logs.Each)...)
	}
	if s.Uplink == nil {
		return families
	}
	return append(families,
		gauge("upstream_up", "Whether the link to the upstream is open and has caught up.", truth(s.Uplink.Up)),
		counter("upstream_links_total", "Links to the upstream that have caught up.", one(s.Uplink.Made)),
	)
}

func logFamilies(logs []topics.LogStats) []*dto.MetricFamily {
	eachLog := func(value func(topics.LogStats) float64) (samples []sample) {
		for _, l := range logs {
			samples = append(samples, sample{[]*dto.LabelPair{{Name: new("log"), Value: &l.Name}}, value(l)})
		}
		return samples
	}
	return []*dto.MetricFamily{
		gauge("log_bytes", "Memory of a log's window, overhead included.", eachLog(func(l topics.LogStats) float64 { return float64(l.Bytes) })),
		gauge("log_limit_bytes", "The most memory that a log's window may take.", eachLog(func(l topics.LogStats) float64 { return float64(l.Budget) })),
		gauge("log_messages", "Messages in a log's window.", eachLog(func(l topics.LogStats) float64 { return float64(l.Messages) })),
		gauge("log_retain_seconds", "How long a log may keep a message.", eachLog(func(l topics.LogStats) float64 { return l.Retain.Seconds() })),
		gauge("log_reach_seconds", "For how long back a log has every message.", eachLog(func(l topics.LogStats) float64 { return l.Reach.Seconds() })),
		gauge("log_lag_seconds", "How far the node is behind a log.", eachLog(func(l topics.LogStats) float64 { return l.Lag.Seconds() })),
	}
}

func queueFamilies(s *node.Stats) []*dto.MetricFamily {
	jobs := map[string]int64{"waiting": int64(s.Queues.Waiting), "taken": int64(s.Queues.Taken)}
	return []*dto.MetricFamily{
		gauge("queues", "Queues with unfinished jobs.", one(s.QueueCount)),
		gauge("queue_jobs", "Unfinished jobs of all queues.", by("state", nil, jobs)),
		gauge("queue_delayed_jobs", "Waiting jobs whose time has not come.", one(s.Queues.Delayed)),
		gauge("queue_oldest_age_seconds", "For how long the oldest waiting job has been due, dead queues aside.", one(s.OldestJob.Seconds())),
		gauge("queue_waiting_bytes", "Size of the waiting jobs, overhead included.", one(s.Queues.Bytes)),
	}
}

// sample is one line of a metric.
type sample struct {
	labels []*dto.LabelPair
	value  float64
}

func one[N int | int64 | float64](value N) []sample { return []sample{{value: float64(value)}} }

func truth(holds bool) []sample {
	if holds {
		return one(1)
	}
	return one(0)
}

// by has a sample for each value of the label that is known or counted, in order.
func by[V ~string](label string, known []V, counts map[V]int64) (samples []sample) {
	values := slices.AppendSeq(slices.Clone(known), maps.Keys(counts))
	slices.Sort(values)
	for _, value := range slices.Compact(values) {
		samples = append(samples, sample{[]*dto.LabelPair{{Name: &label, Value: new(string(value))}}, float64(counts[value])})
	}
	return samples
}

func gauge(name, help string, samples []sample) *dto.MetricFamily {
	return family(dto.MetricType_GAUGE, name, help, samples)
}

func counter(name, help string, samples []sample) *dto.MetricFamily {
	return family(dto.MetricType_COUNTER, name, help, samples)
}

func family(kind dto.MetricType, name, help string, samples []sample) *dto.MetricFamily {
	f := &dto.MetricFamily{Name: new("hermod_" + name), Help: &help, Type: &kind}
	for _, s := range samples {
		m := &dto.Metric{Label: s.labels}
		if kind == dto.MetricType_COUNTER {
			m.Counter = &dto.Counter{Value: &s.value}
		} else {
			m.Gauge = &dto.Gauge{Value: &s.value}
		}
		f.Metric = append(f.Metric, m)
	}
	return f
}
