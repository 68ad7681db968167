package jetstream

import (
	"sync"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
)

// An ID is an entry's sequence number and a place in the entry, marked with the entry's
// timestamp. Place 0 is before its first message.
const (
	placeBits = 20
	placeMask = 1<<placeBits - 1
)

func idAt(e *journal.Entry, place int) backend.ID {
	return backend.ID{Seq: e.Seq<<placeBits | uint64(place), Mark: uint64(e.Time)}
}

// tag tells the IDs of a named log from those of any other. It replaces the high bits of their marks, which the trail
// has no room for anyway. The default log has none, and no timestamp looks like one.
type tag uint64

const tagMask = placeMask << (64 - placeBits)

func newTag(random uint64) tag { return tag(random<<(64-placeBits) | 1<<63) }

func (t tag) idAt(e *journal.Entry, place int) backend.ID {
	id := idAt(e, place)
	if t != 0 {
		id.Mark = id.Mark&^tagMask | uint64(t)
	}
	return id
}

func (t tag) isOn(id backend.ID) bool {
	if t == 0 {
		return id.Mark>>63 == 0
	}
	return id.Mark&tagMask == uint64(t)
}

// trail remembers enough of each entry that has been read to check an ID against it,
// long after the entry has left the window. It is safe for concurrent use.
type trail struct {
	mu     sync.Mutex
	limit  int
	first  uint64   // the sequence number of prints[0]
	prints []uint64 // the low bits of each entry's timestamp, and its last place
}

func (t *trail) restart(first uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.first, t.prints = first, nil
}

// add takes the last position in the next entry.
func (t *trail) add(last backend.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.prints) == t.limit {
		t.first, t.prints = t.first+1, t.prints[1:]
	}
	t.prints = append(t.prints, last.Mark<<placeBits|last.Seq&placeMask)
}

func (t *trail) locate(id backend.ID) backend.Standing {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch seq := id.Seq >> placeBits; {
	case seq == 0 || seq >= t.first+uint64(len(t.prints)):
		return backend.Foreign
	case seq < t.first:
		return backend.Forgotten
	default:
		if last := t.prints[seq-t.first]; last&^placeMask == id.Mark<<placeBits && id.Seq&placeMask <= last&placeMask {
			return backend.Known
		}
		return backend.Foreign
	}
}
