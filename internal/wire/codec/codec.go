package codec

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/hermod-broker/hermod/backend"
)

// Writer is bytes that values are appended to.
type Writer []byte

// Byte appends one byte.
func (w *Writer) Byte(b byte) { *w = append(*w, b) }

// Flag appends a byte that is 1 or 0.
func (w *Writer) Flag(set bool) {
	if set {
		w.Byte(1)
	} else {
		w.Byte(0)
	}
}

// Uint appends an unsigned varint.
func (w *Writer) Uint(n uint64) { *w = binary.AppendUvarint(*w, n) }

// Int appends a signed varint.
func (w *Writer) Int(n int64) { *w = binary.AppendVarint(*w, n) }

// Fixed appends eight bytes, little-endian.
func (w *Writer) Fixed(n uint64) { *w = binary.LittleEndian.AppendUint64(*w, n) }

// Bytes appends a length and that many bytes.
func (w *Writer) Bytes(b []byte) { *w = append(binary.AppendUvarint(*w, uint64(len(b))), b...) }

// Text is Bytes for a string.
func (w *Writer) Text(s string) { *w = append(binary.AppendUvarint(*w, uint64(len(s))), s...) }

// Key appends sixteen bytes.
func (w *Writer) Key(k backend.Key) { *w = append(*w, k[:]...) }

// ID appends a Uint and a Fixed.
func (w *Writer) ID(id backend.ID) {
	w.Uint(id.Seq)
	w.Fixed(id.Mark)
}

// The flags that begin a message.
const (
	onBus = 1 << iota
	isBinary
	hasTopic // or else it is that of the message before
	hasTime  // likewise
	hasFrom
	hasPeer
	hasKey
	hasTerms // which the first release takes for malformed
)

// MessageOverhead is the most that a message takes beyond its topic, sender and body.
const MessageOverhead = 64

// Message appends all of m but its ID. previous is the message before it in the same
// item, or nil.
func (w *Writer) Message(m, previous *backend.Message) {
	at := len(*w)
	w.Byte(0)
	flag := func(set bool, flag byte) bool {
		if set {
			(*w)[at] |= flag
		}
		return set
	}
	flag(m.Bus, onBus)
	flag(m.Binary, isBinary)
	if flag(previous == nil || m.Topic != previous.Topic, hasTopic) {
		w.Text(m.Topic)
	}
	if flag(previous == nil || m.Time != previous.Time, hasTime) {
		w.Int(m.Time)
	}
	if flag(m.From != "", hasFrom) {
		w.Text(m.From)
	}
	if flag(m.Peer != 0, hasPeer) {
		w.Fixed(m.Peer)
	}
	if flag(m.Key != backend.Key{}, hasKey) {
		w.Key(m.Key)
	}
	if flag(m.HasTerms(), hasTerms) {
		w.Byte(m.MostFailures)
		w.Uint(uint64(m.DelayMillis))
		if w.Flag(m.Call != nil); m.Call != nil {
			w.CallTerms(*m.Call)
		}
	}
	w.Bytes(m.Body)
}

// ErrMalformed is bytes that no release wrote.
var ErrMalformed = errors.New("the entry is malformed")

// Reader reads what a [Writer] wrote. After a fault it gives only zero values, so a
// caller may check [Reader.Err] once, before it acts on any.
type Reader struct {
	rest []byte
	err  error
}

// NewReader returns a reader whose byte slices point into data.
func NewReader(data []byte) *Reader { return &Reader{rest: data} }

// More reports whether there is anything left to read.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Len counts the bytes that are left to read.
func (r *Reader) Len() int { return len(r.rest) }

// Err is [ErrMalformed] or nil.
func (r *Reader) Err() error { return r.err }

// Fail marks the input as malformed.
func (r *Reader) Fail() { r.rest, r.err = nil, ErrMalformed }

func (r *Reader) take(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.Fail()
		return nil
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	var b [1]byte
	copy(b[:], r.take(1))
	return b[0]
}

// Flag reads one byte.
func (r *Reader) Flag() bool { return r.Byte() != 0 }

// Uint reads an unsigned varint.
func (r *Reader) Uint() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.Fail()
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// Int reads a signed varint.
func (r *Reader) Int() int64 {
	zigzag := r.Uint()
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

// Fixed reads eight bytes.
func (r *Reader) Fixed() uint64 {
	var b [8]byte
	copy(b[:], r.take(8))
	return binary.LittleEndian.Uint64(b[:])
}

// Bytes reads a length and that many bytes.
func (r *Reader) Bytes() []byte { return r.take(r.Uint()) }

// Text is Bytes as a string.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Key reads sixteen bytes.
func (r *Reader) Key() (k backend.Key) {
	copy(k[:], r.take(uint64(len(k))))
	return k
}

// ID reads a Uint and a Fixed.
func (r *Reader) ID() backend.ID { return backend.ID{Seq: r.Uint(), Mark: r.Fixed()} }

// Message reads a message. previous is as in [Writer.Message].
func (r *Reader) Message(previous *backend.Message) backend.Message {
	flags := r.Byte()
	m := backend.Message{Bus: flags&onBus != 0, Binary: flags&isBinary != 0}
	if previous != nil {
		m.Topic, m.Time = previous.Topic, previous.Time
	}
	if flags&hasTopic != 0 {
		m.Topic = r.Text()
	}
	if flags&hasTime != 0 {
		m.Time = r.Int()
	}
	if flags&hasFrom != 0 {
		if from := r.Bytes(); previous != nil && previous.From == string(from) {
			m.From = previous.From // to spare a copy
		} else {
			m.From = string(from)
		}
	}
	if flags&hasPeer != 0 {
		m.Peer = r.Fixed()
	}
	if flags&hasKey != 0 {
		m.Key = r.Key()
	}
	if flags&hasTerms != 0 {
		m.MostFailures, m.DelayMillis = r.Byte(), uint32(min(r.Uint(), math.MaxUint32))
		if r.Flag() {
			m.Call = new(r.CallTerms())
		}
	}
	if m.Body = r.Bytes(); m.Topic == "" || flags&hasTerms != 0 && !m.HasTerms() {
		r.Fail()
	}
	return m
}

// Messages appends to dst the messages that make up the rest of the input.
func (r *Reader) Messages(dst []backend.Message) []backend.Message {
	var previous *backend.Message
	for r.More() {
		dst = append(dst, r.Message(previous))
		previous = &dst[len(dst)-1]
	}
	return dst
}
