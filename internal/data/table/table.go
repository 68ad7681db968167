package table

import (
	"cmp"
	"iter"
	"strings"

	"github.com/tidwall/btree"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/dedupe"
)

// Table is not safe for concurrent use.
type Table struct {
	// Changed, if set, follows each change. old is nil if the topic had no entry.
	Changed func(old, e *Entry)

	// A topic is in at most one of these. They are apart so that a search for values need not pass over tombstones.
	values, deleted btree.Map[string, *Entry]

	expiring   *btree.BTreeG[*Entry] // the values that expire, soonest first
	tombstones *btree.BTreeG[*Entry] // oldest first
	spaces     map[string]*Usage
	dead       Usage // of the tombstones
	keys       dedupe.Table

	head    backend.ID
	horizon uint64
	epochs  []epoch
}

// Usage counts entries and their sizes.
type Usage struct{ Entries, Bytes int64 }

// New returns an empty table.
func New() *Table {
	by := func(time func(*Entry) int64) *btree.BTreeG[*Entry] {
		return btree.NewBTreeGOptions(func(a, b *Entry) bool {
			return cmp.Or(cmp.Compare(time(a), time(b)), cmp.Compare(a.ID.Seq, b.ID.Seq)) < 0
		}, btree.Options{NoLocks: true})
	}
	return &Table{
		expiring:   by(func(e *Entry) int64 { return e.Expires }),
		tombstones: by(func(e *Entry) int64 { return e.Time }),
		spaces:     make(map[string]*Usage),
	}
}

// Head is the id of the last change, or zero.
func (t *Table) Head() backend.ID { return t.head }

// Horizon is the Seq of the newest tombstone that was pruned. What has changed since an earlier position is not known.
func (t *Table) Horizon() uint64 { return t.horizon }

// Get returns the topic's value or tombstone, or nil.
func (t *Table) Get(topic string) *Entry {
	e, found := t.values.Get(topic)
	if !found {
		e, _ = t.deleted.Get(topic)
	}
	return e
}

// Values yields, by topic, the values of root and of all topics below it that come after the
// given one. The empty root has all topics below it. The table must not change meanwhile.
func (t *Table) Values(root, after string) iter.Seq[*Entry] { return ascend(&t.values, root, after) }

// Tree is Values with the tombstones among them.
func (t *Table) Tree(root, after string) iter.Seq[*Entry] {
	if t.deleted.Len() == 0 {
		return t.Values(root, after)
	}
	return func(yield func(*Entry) bool) {
		next, stop := iter.Pull(ascend(&t.deleted, root, after))
		defer stop()
		tombstone, more := next()
		for value := range t.Values(root, after) {
			for ; more && tombstone.Topic() < value.Topic(); tombstone, more = next() {
				if !yield(tombstone) {
					return
				}
			}
			if !yield(value) {
				return
			}
		}
		for more && yield(tombstone) {
			tombstone, more = next()
		}
	}
}

func ascend(entries *btree.Map[string, *Entry], root, after string) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		if e, found := entries.Get(root); found && after < root && !yield(e) {
			return
		}
		prefix := root
		if root != "" {
			prefix += "/"
		}
		entries.Ascend(max(prefix, after), func(topic string, e *Entry) bool {
			return topic == after || strings.HasPrefix(topic, prefix) && yield(e)
		})
	}
}

// Usage is that of the values in a space, as [SpaceOf] names it.
func (t *Table) Usage(space string) Usage {
	if usage := t.spaces[space]; usage != nil {
		return *usage
	}
	return Usage{}
}

// Prune drops the tombstones from before a time, and more until they take at most maxBytes. It
// shows each to dropped. One call does a bounded amount of work for the time alone.
func (t *Table) Prune(before, maxBytes int64, dropped func(*Entry)) {
	for n := 0; t.dead.Entries > 0; n++ {
		e, _ := t.tombstones.Min()
		if t.dead.Bytes <= maxBytes && (e.Time >= before || n >= mostAtOnce) {
			return
		}
		t.deleted.Delete(e.Topic())
		t.unindex(e)
		t.horizon = max(t.horizon, e.ID.Seq)
		dropped(e)
	}
}

// Quiet reports whether the table holds nothing that time will remove.
func (t *Table) Quiet() bool { return t.expiring.Len()+t.tombstones.Len()+t.keys.Len() == 0 }

func (t *Table) put(e *Entry) {
	into, other := &t.values, &t.deleted
	if e.Gone {
		into, other = other, into
	}
	old, replaced := into.Set(e.Topic(), e)
	if !replaced {
		old, _ = other.Delete(e.Topic())
	}
	if old != nil {
		t.unindex(old)
	}
	usage, index := t.indexOf(e)
	usage.Entries, usage.Bytes = usage.Entries+1, usage.Bytes+e.Size()
	if index != nil {
		index.Set(e)
	}
	if t.Changed != nil {
		t.Changed(old, e)
	}
}

func (t *Table) unindex(e *Entry) {
	usage, index := t.indexOf(e)
	usage.Entries, usage.Bytes = usage.Entries-1, usage.Bytes-e.Size()
	if index != nil {
		index.Delete(e)
	}
}

// indexOf returns where an entry is counted, and the index by time that it belongs in, if any.
func (t *Table) indexOf(e *Entry) (*Usage, *btree.BTreeG[*Entry]) {
	if e.Gone {
		return &t.dead, t.tombstones
	}
	space := SpaceOf(e.Topic())
	usage := t.spaces[space]
	if usage == nil {
		usage = new(Usage)
		t.spaces[strings.Clone(space)] = usage
	}
	if e.Expires == 0 {
		return usage, nil
	}
	return usage, t.expiring
}
