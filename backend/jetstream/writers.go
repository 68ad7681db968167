package jetstream

import (
	"errors"
	"maps"
	"time"

	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
)

// writers is what a reader knows of the nodes that have written lately. It depends on
// nothing but the entries.
type writers map[uint64]*writer

type writer struct {
	seen    time.Duration // the clock at its last entry
	number  uint64        // the highest of its entries
	refused uint64        // in the jobs, the last of its batches of which a job was refused
}

// writerLifetime is far longer than a node takes to count as dead, since what a node
// that was frozen or cut off had sent may still arrive.
const writerLifetime = time.Hour

// errLate is the fate of the items of an entry that is late.
var errLate = errors.New("the entry reached the log twice, or after a later one")

func (ws writers) of(node uint64) *writer {
	if ws[node] == nil {
		ws[node] = new(writer)
	}
	return ws[node]
}

// note takes an entry that has moved the clock from before to now, and reports whether it
// is late: a copy of one that was read, or overtaken by one that its node wrote after it.
//
// The engine drops a copy only within its duplicate window, and a retry can lie in a
// socket's buffer for longer than that.
func (ws writers) note(e *journal.Entry, before, now time.Duration) (late bool) {
	if now/time.Minute != before/time.Minute {
		maps.DeleteFunc(ws, func(_ uint64, w *writer) bool { return now-w.seen > writerLifetime })
	}
	w := ws.of(e.Writer)
	late = e.Number != 0 && e.Number <= w.number
	w.seen, w.number = now, max(w.number, e.Number)
	return late
}
