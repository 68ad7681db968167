package journal

import (
	"bytes"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/hermod-broker/hermod/internal/wire/codec"
)

// The versions of the format, which covers entries and all that is in them.
const (
	FirstFormat = 1
	// TableFormat has the same entries. It keeps out the releases that know of no table.
	TableFormat   = 2
	formatVersion = TableFormat
)

const magic = "Hm"

// basisHeader has [Entry.Basis] outside the entry's bytes, where earlier releases do not look.
const basisHeader = "Hermod-Basis"

// Entry is one message of the stream. It is valid until Apply returns, though the
// bytes of its items are never reused.
type Entry struct {
	Seq uint64
	// Time is the engine's timestamp in Unix nanoseconds. It is the same on every node
	// and differs if Seq is reused, but it need not rise.
	Time int64
	// Age is how long ago it was stored if it is being loaded, and otherwise zero.
	Age time.Duration
	// Capacity is the stream's limit in bytes, as last seen. Without a limit it is not positive.
	Capacity int64

	// Writer stands for the node that wrote it, and Own says that this one did, and not
	// before the last break.
	Writer uint64
	Own    bool
	// Sent is when this node began to write the entry, if it did and still waits for it.
	Sent time.Time
	// Number counts the writer's entries from 1. A reader must pass over an entry whose
	// number is not above all that it has had from that writer.
	Number uint64
	Stamp  int64
	// Basis is the least that [Config.Sift] gave for an item, or zero.
	Basis uint64
	Items []Item
	// Malformed says that no release wrote it. It then has no writer, number or items.
	Malformed bool

	format int
}

// Item is one call of [Journal.Write].
type Item struct {
	Data []byte
	// Waiter is nil unless this node wrote the item, and still waits for it.
	Waiter Waiter
}

// entryName tells an entry from all others of every node.
type entryName struct{ writer, number uint64 }

func (n entryName) String() string { return fmt.Sprintf("%x.%x", n.writer, n.number) }

func encodeEntry(into []byte, format byte, name entryName, stamp int64, items []item) []byte {
	w := codec.Writer(append(into, magic...))
	w.Byte(format)
	w.Fixed(name.writer)
	w.Uint(name.number)
	w.Int(stamp)
	for _, it := range items {
		w.Bytes(it.data)
	}
	return w
}

// NewerFormatError is stored data that a later release wrote.
type NewerFormatError struct{ Version int }

func (e NewerFormatError) Error() string {
	return fmt.Sprintf("the stored data has format version %d, and this release of Hermod reads up to version %d: upgrade it", e.Version, formatVersion)
}

func basisOf(header nats.Header) uint64 {
	text := header.Get(basisHeader)
	if text == "" {
		return 0
	}
	basis, _ := strconv.ParseUint(text, 10, 64) // what no release wrote counts as none
	return basis
}

// decode fills in what the entry's own bytes say.
func (e *Entry) decode(data []byte) (entryName, error) {
	rest, ours := bytes.CutPrefix(data, []byte(magic))
	r := codec.NewReader(rest)
	version := r.Byte()
	if ours && version > formatVersion {
		return entryName{}, NewerFormatError{int(version)}
	}
	name := entryName{writer: r.Fixed(), number: r.Uint()}
	e.Writer, e.Number, e.Stamp, e.format = name.writer, name.number, r.Int(), int(version)
	for r.More() {
		e.Items = append(e.Items, Item{Data: r.Bytes()})
	}
	if e.Malformed = !ours || version == 0 || name.writer == 0 || r.Err() != nil; e.Malformed {
		name, e.Writer, e.Number, e.Stamp, e.format, e.Items = entryName{}, 0, 0, 0, 0, nil
	}
	return name, nil
}

// Clock is time as all readers of a stream agree on it. It follows the timestamps,
// except that it never runs back, nor leaps further than the gap between ticks can be.
// So a leader whose clock is wrong, or a spell without a leader, moves it only a little.
type Clock struct {
	Now time.Duration
	// Time is that of the last entry.
	Time int64
}

// MaxLeap is the most that one entry moves a [Clock].
const MaxLeap = TickPeriod + time.Second

// Advance moves the clock to an entry.
func (c *Clock) Advance(e *Entry) {
	c.Now += min(max(time.Duration(e.Time-c.Time), 0), MaxLeap)
	c.Time = e.Time
}
