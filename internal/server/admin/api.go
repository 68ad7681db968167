package admin

import (
	"encoding/json"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hermod-broker/hermod/internal/data/window"
	"github.com/hermod-broker/hermod/internal/node"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Prefix begins the path of everything that [Serve] serves.
const Prefix = "/admin/"

// Serve answers a request, or returns why not. The path is decoded, and permit returns nil
// while the request is an administrator's.
func Serve(w http.ResponseWriter, r *http.Request, n *node.Node, path string, permit func() error) error {
	if err := permit(); err != nil {
		return err
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	name := strings.TrimPrefix(path, Prefix)
	queue, isJobs := TopicOf(path), strings.HasPrefix(name, "jobs/")
	id, isRevocation := strings.CutPrefix(name, "revocations/")
	profileName, isProfile := strings.CutPrefix(name, "pprof/")
	switch {
	case r.Method == http.MethodGet && name == "stats":
		return stats(w, r, n)
	case r.Method == http.MethodGet && name == "topics":
		return listTopics(w, r, n)
	case r.Method == http.MethodGet && name == "nodes":
		return listNodes(w, r, n.Signals)
	case r.Method == http.MethodGet && name == "connections":
		return listConnections(w, r, n.Signals)
	case r.Method == http.MethodGet && isProfile:
		return profile(w, r, profileName)
	case r.Method == http.MethodDelete && queue != "" && !isJobs:
		return purge(w, r, n, queue)
	case r.Method == http.MethodGet && isJobs:
		return listJobs(w, r, n, queue)
	case r.Method == http.MethodPost && isJobs:
		return requeue(w, r, n, queue)
	case r.Method == http.MethodPost && name == "revocations":
		return revoke(w, r, n.Revocations, permit)
	case r.Method == http.MethodGet && name == "revocations":
		return listRevocations(w, r, n.Revocations)
	case r.Method == http.MethodDelete && isRevocation:
		return liftRevocation(w, r, n.Revocations, id)
	}
	return wire.Errorf(wire.NotFound, "no such route: there are GET /admin/stats, GET /admin/topics, GET /admin/nodes, GET /admin/connections, "+
		"GET /admin/pprof/, DELETE /admin/queues/T, GET /admin/jobs/T, POST /admin/jobs/T/dead?requeue=1, "+
		"GET and POST /admin/revocations, and DELETE /admin/revocations/ID")
}

// TopicOf returns the topic that a decoded path acts on, if any.
func TopicOf(path string) string {
	for _, route := range []string{"queues/", "jobs/"} {
		if queue, ok := strings.CutPrefix(path, Prefix+route); ok {
			return queue
		}
	}
	return ""
}

type object = map[string]any

func stats(w http.ResponseWriter, r *http.Request, n *node.Node) error {
	s, err := n.Stats(r.Context())
	if err != nil {
		return err
	}
	return writeJSON(w, totals(&s))
}

func windowTotals(w window.Stats) object {
	return object{
		"bytes": w.Bytes, "limit_bytes": w.Budget, "messages": w.Messages, "topics": w.Topics,
		"oldest_age_ms": w.OldestAge.Milliseconds(), "retain_ms": w.Retain.Milliseconds(),
	}
}

func totals(s *node.Stats) object {
	logs := make([]object, len(s.Logs.Each))
	for i, l := range s.Logs.Each {
		logs[i] = windowTotals(l.Stats)
		maps.Copy(logs[i], object{"name": l.Name, "reach_ms": l.Reach.Milliseconds(), "lag_ms": l.Lag.Milliseconds()})
	}
	return object{
		"time":                 time.Now().UnixMilli(),
		"connections":          sum(s.Connections),
		"subscriptions":        s.Subscriptions,
		"subscriptions_behind": s.Behind,
		"received_messages":    s.In.Messages,
		"delivered_messages":   s.Out.Messages,
		"received_bytes":       s.In.Bytes,
		"delivered_bytes":      s.Out.Bytes,
		"losses":               sum(s.Logs.Losses),
		"window":               windowTotals(s.Logs.Windows),
		"logs":                 logs,
		"state":                object{"values": s.State.Values, "bytes": s.State.Bytes, "limit_bytes": s.State.Quota},
		"queues": object{
			"count": s.QueueCount, "waiting": s.Queues.Waiting, "taken": s.Queues.Taken, "bytes": s.Queues.Bytes,
			"delayed": s.Queues.Delayed, "oldest_age_ms": s.OldestJob.Milliseconds(),
		},
		"presence": object{
			"members": s.Presence.Members, "local_members": s.Presence.Local, "watchers": s.Presence.Watchers,
			"bytes": s.Presence.Bytes, "limit_bytes": s.Presence.Quota,
		},
	}
}

func sum[K comparable](counts map[K]int64) (total int64) {
	for _, n := range counts {
		total += n
	}
	return total
}

func listTopics(w http.ResponseWriter, r *http.Request, n *node.Node) error {
	const mostPerPage = 1000
	query, limit := r.URL.Query(), 100
	if query.Has("limit") {
		if limit, _ = strconv.Atoi(query.Get("limit")); limit < 1 || limit > mostPerPage {
			return wire.Errorf(wire.BadRequest, "limit must be a whole number from 1 to %d", mostPerPage)
		}
	}
	found, err := n.Topics(r.Context(), query.Get("prefix"), query.Get("after"), limit+1)
	if err != nil {
		return err
	}

	page, rows := object{}, []object{}
	if len(found) > limit {
		found, page["next"] = found[:limit], found[limit-1].String()
	}
	for _, t := range found {
		row := object{"path": t.String(), "subscribers": t.Subscribers, "messages": t.Messages, "bytes": t.Bytes}
		if t.Route == wire.Pull {
			row["taken"] = t.Taken
		}
		rows = append(rows, row)
	}
	page["topics"] = rows
	return writeJSON(w, page)
}

func writeJSON(w http.ResponseWriter, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(append(body, '\n'))
	return nil
}
