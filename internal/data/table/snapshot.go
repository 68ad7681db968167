package table

import (
	"iter"
	"slices"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/dedupe"
	"github.com/hermod-broker/hermod/internal/wire/codec"
)

// A part is a series of records, each of which starts with one of these. They are stored data,
// which the package comment describes.
const (
	recordEpochs byte = iota + 1
	recordHead
	recordHorizon
	recordValue
	recordTombstone
	recordKey
)

// Part is some of a table, for another table to [Table.Restore].
type Part struct{ codec.Writer }

// Epochs must precede the entries and heads that lie in them.
func (p *Part) Epochs(t *Table) {
	p.Byte(recordEpochs)
	p.Uint(uint64(len(t.epochs)))
	for _, e := range t.epochs {
		p.ID(backend.ID{Seq: e.first, Mark: e.mark})
	}
}

// Head says that the parts so far have all that has changed up to the id, and not changed again since.
func (p *Part) Head(id backend.ID) {
	p.Byte(recordHead)
	p.ID(id)
}

// Horizon says that tombstones up to the Seq may be missing.
func (p *Part) Horizon(seq uint64) {
	p.Byte(recordHorizon)
	p.Uint(seq)
}

// Entry takes at most e.Size() bytes.
func (p *Part) Entry(e *Entry) {
	if e.Gone {
		p.Byte(recordTombstone)
	} else {
		p.Byte(recordValue)
	}
	p.ID(e.ID)
	p.Int(e.Expires)
	p.Message(new(e.Message()), nil)
}

const keyRecordSize = 48

// Size is at least the bytes of a snapshot.
func (t *Table) Size() int64 {
	size := backend.TableOverhead + t.dead.Bytes + int64(keyRecordSize*t.keys.Len())
	for _, usage := range t.spaces {
		size += usage.Bytes
	}
	return size
}

// Snapshot is as in [backend.Replica]. Reading it does not touch the table.
func (t *Table) Snapshot(partSize int) iter.Seq[[]byte] {
	var first Part
	first.Epochs(t)
	first.Head(t.head)
	first.Horizon(t.horizon)
	values, deleted, keys := t.values.Copy(), t.deleted.Copy(), slices.AppendSeq(make([]dedupe.Entry, 0, t.keys.Len()), t.keys.All())
	ids := make([]backend.ID, len(keys))
	for i, k := range keys {
		ids[i], _ = t.keys.Lookup(k.Key)
	}

	return func(yield func([]byte) bool) {
		p, more := Part{append(make([]byte, 0, partSize), first.Writer...)}, true
		makeRoom := func(size int64) bool {
			if more && int64(len(p.Writer))+size > int64(partSize) {
				more, p.Writer = yield(p.Writer), p.Writer[:0]
			}
			return more
		}
		add := func(_ string, e *Entry) bool {
			if makeRoom(e.Size()) {
				p.Entry(e)
			}
			return more
		}
		values.Scan(add)
		deleted.Scan(add)
		for i := 0; i < len(keys) && makeRoom(keyRecordSize); i++ {
			p.Byte(recordKey)
			p.Key(keys[i].Key)
			p.ID(ids[i])
			p.Int(keys[i].At.Milliseconds())
		}
		if more {
			yield(p.Writer)
		}
	}
}

// Restore adds a part to the table. After an error, the table may have some of it.
func (t *Table) Restore(part []byte) error {
	in := codec.NewReader(part)
	for in.More() {
		switch kind := in.Byte(); kind {
		case recordEpochs:
			t.restoreEpochs(in)
		case recordHead:
			t.advance(in.ID())
		case recordHorizon:
			t.horizon = max(t.horizon, in.Uint())
		case recordValue, recordTombstone:
			id, expires, m := in.ID(), in.Int(), in.Message(nil)
			if m.ID = id; in.Err() != nil || !fits(&m) {
				return codec.ErrMalformed
			}
			t.advance(id)
			t.put(newEntry(&m, expires, kind == recordTombstone))
		case recordKey:
			t.keys.Remember(in.Key(), in.ID(), time.Duration(in.Int())*time.Millisecond)
		default:
			in.Fail()
		}
	}
	return in.Err()
}

func (t *Table) restoreEpochs(in *codec.Reader) {
	count := in.Uint()
	if count > mostEpochs {
		in.Fail()
		return
	}
	t.epochs = make([]epoch, count)
	for i := range t.epochs {
		id := in.ID()
		t.epochs[i] = epoch{id.Seq, id.Mark}
	}
}

func (t *Table) advance(to backend.ID) {
	if to.Seq > t.head.Seq {
		t.head = to
	}
}
