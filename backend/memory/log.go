package memory

import (
	"slices"
	"sync"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/dedupe"
)

// log only numbers messages. It need not store them: its one follower is never
// behind.
type log struct {
	follower backend.Follower
	keys     dedupe.Keys

	mu   sync.Mutex
	head backend.ID
}

func (l *log) begin(follower backend.Follower, now time.Time) {
	l.follower, l.head.Mark = follower, newMark()
	follower.Begin(l.head, now)
	follower.NothingBefore()
	follower.Reach(nil)
}

func (l *log) Append(messages []backend.Message, done backend.Done) {
	l.mu.Lock()
	deliver := l.follower.Record(l.number(messages), 0)
	l.mu.Unlock()
	deliver()
	done(len(messages), nil)
}

// number gives every message its ID and returns those that are not repeats.
func (l *log) number(messages []backend.Message) []backend.Message {
	fresh, repeats, head := messages, false, l.head // a copy, which stays in registers
	for i := range messages {
		m := &messages[i]
		if m.Key != (backend.Key{}) {
			if first, seen := l.keys.Lookup(m.Key); seen {
				if m.ID = first; !repeats {
					fresh, repeats = slices.Clone(messages[:i]), true
				}
				continue
			}
			l.keys.Remember(m.Key, backend.ID{Mark: head.Mark, Seq: head.Seq + 1})
		}
		head.Seq++
		if m.ID = head; repeats {
			fresh = append(fresh, *m)
		}
	}
	l.head = head
	return fresh
}

func (*log) CatchUp(done func(error), _ ...backend.ID) { done(nil) }

func (l *log) Locate(id backend.ID) backend.Standing {
	l.mu.Lock()
	defer l.mu.Unlock()
	if id.Mark == l.head.Mark && id.Seq <= l.head.Seq {
		return backend.Known
	}
	return backend.Foreign
}
