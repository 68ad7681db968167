// Package arena has memory for the chunks of a large window, outside the collector's heap.
//
// There the window would let garbage pile up to its own size between two collections, and
// would take a page fault for every 4 KiB by which it grows. Here it takes one for 2 MiB,
// where the system has huge pages.
package arena

import "runtime"

// The sizes of blocks are the powers of two from Smallest to Largest.
const (
	Smallest = 4 << 10
	Largest  = 512 << 10

	classes  = 8
	slabSize = 2 << 20
)

// Arena is not safe for concurrent use. Its blocks are valid for as long as it is reachable.
type Arena struct {
	fresh    []byte      // what is left of the newest slab
	next     chan []byte // the slab after it, nil if none could be had
	mappings *[][]byte
	used     int
	idle     blocks
	released blocks // idle too, but with their pages given back
}

// New returns an empty arena.
func New() *Arena {
	a := &Arena{next: make(chan []byte, 1), mappings: new([][]byte)}
	runtime.AddCleanup(a, unmapAll, a.mappings)
	go a.prepare()
	return a
}

// prepare runs beside the arena's user, since clearing a huge page can take a millisecond.
func (a *Arena) prepare() {
	mapping, slab := mapSlab()
	if mapping != nil {
		*a.mappings = append(*a.mappings, mapping)
	}
	a.next <- slab
}

// Get returns an empty block with room for size bytes, or nil if the system has none.
func (a *Arena) Get(size int) []byte {
	b := a.idle.get(size)
	if b == nil {
		b = a.released.get(size)
	}
	if b == nil && a.grow() {
		b = a.idle.get(size)
	}
	a.used += cap(b)
	return b
}

// grow adds a block of the largest size to the idle ones.
func (a *Arena) grow() bool {
	if len(a.fresh) == 0 {
		if a.fresh = <-a.next; a.fresh == nil {
			a.next <- nil
			return false
		}
		go a.prepare()
	}
	a.idle.put(a.fresh[:0:Largest])
	a.fresh = a.fresh[Largest:]
	return true
}

// InUse reports whether any block has not been put back.
func (a *Arena) InUse() bool { return a.used > 0 }

// Put takes a block back. Idle blocks keep their memory up to a sixteenth of that of the others.
func (a *Arena) Put(b []byte) {
	a.used -= cap(b)
	for a.idle.put(b); a.idle.bytes > a.used/16; {
		b := a.idle.get(a.idle.commonest())
		release(b[:cap(b)])
		a.released.put(b)
	}
}
