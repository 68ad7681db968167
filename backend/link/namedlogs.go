package link

import (
	"errors"
	"net/url"
	"slices"
	"sync"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire/linkwire"
)

// namedLogs follows the upstream's list. Each log is an edge of its own, of which only the log is used.
type namedLogs struct {
	router        backend.Router // nil if they were not opened
	unmatched     []backend.Retention
	logs          map[string]*edge
	closing       sync.WaitGroup
	carriesOneLog bool // this is such an edge
}

// OpenLogs takes the wanted logs only as the sizes of windows, which are the broker's business.
func (e *edge) OpenLogs(wanted []backend.Retention, router backend.Router) {
	e.router, e.unmatched, e.logs = router, wanted, make(map[string]*edge)
}

func (e *edge) noteLogs(names []string) error {
	if e.router == nil && len(names) > 0 {
		return refusal{errors.New("it has named logs, and this back end is wrapped in one that does not implement backend.NamedLogs")}
	}
	for _, window := range e.unmatched {
		if !slices.Contains(names, window.Name) {
			e.node.Logger.Warn("the upstream has no such log, so those topics share the default window: name it in the hub's --retain", "log", window.Name)
		}
	}
	e.unmatched = nil
	for name := range e.logs {
		if !slices.Contains(names, name) {
			e.router.Merge(name)
			e.closeLog(name)
		}
	}
	for _, name := range names {
		if e.logs[name] == nil {
			e.openLog(name)
		}
	}
	return nil
}

func (e *edge) openLog(name string) {
	d := *e.dialer
	d.header = d.header.Clone()
	d.header.Set(linkwire.LogHeader, url.QueryEscape(name))
	log := newEdge(e.name, &d)
	log.carriesOneLog, e.logs[name] = true, log
	log.start(backend.Node{Follower: e.router.Split(name, log), Logger: e.node.Logger.With("log", name), MaxMessage: e.node.MaxMessage})
}

func (e *edge) closeLog(name string) {
	log := e.logs[name]
	delete(e.logs, name)
	e.closing.Go(func() { _ = log.Close() }) // which never fails
}
