package jetstream

import (
	"errors"
	"sync"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
	"github.com/hermod-broker/hermod/internal/data/dedupe"
	"github.com/hermod-broker/hermod/internal/wire/codec"
)

// repeats decides which sends to the log are repeats. Nodes start reading at different
// entries, and so know different keys. The decision must not depend on that.
//
// So a writer leaves out the repeats of all that it has read, and names the last such entry
// as its own entry's basis. A reader drops only the repeats of what lies between the two. If
// it started after the basis it cannot tell, and reports the message as missing.
//
// It is safe for concurrent use.
type repeats struct {
	tag tag
	// elsewhere, unless nil, knows the keys of the sends that went to other logs before their segment moved.
	elsewhere func(backend.Key) (backend.ID, bool)

	mu          sync.Mutex
	history     uint32
	first, last uint64       // the entries that have been read
	read        dedupe.Table // the keys of those
	inherited   dedupe.Table // keys from before the first, learnt from a copy
}

func (r *repeats) restart(first uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history++
	r.first, r.last, r.read, r.inherited = first, first-1, dedupe.Table{}, dedupe.Table{}
}

// lookup needs r.mu.
func (r *repeats) lookup(key backend.Key) (backend.ID, bool) {
	if id, ok := r.read.Lookup(key); ok {
		return id, true
	}
	return r.inherited.Lookup(key)
}

// recall is lookup for another log.
func (r *repeats) recall(key backend.Key) (backend.ID, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lookup(key)
}

// sifted is what the writer has left out of an item. It is guarded by repeats.mu.
type sifted struct {
	firsts  map[int]backend.ID // of the repeats, by their place in the part
	history uint32             // in which those IDs are
}

// sift is the log's [journal.Config.Sift].
func (r *repeats) sift(data []byte, waiter journal.Waiter) (kept []byte, basis uint64) {
	p, _ := waiter.(*part)
	if p == nil || p.keys == nil {
		return data, 0
	}
	var moved []backend.ID
	for i := 0; r.elsewhere != nil && i < len(p.keys); i++ { // which takes the locks of other logs
		if id, repeat := r.elsewhere(p.keys[i]); repeat {
			moved = append(append(moved, make([]backend.ID, i-len(moved))...), id)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, key := range p.keys {
		id, repeat := r.lookup(key)
		if !repeat && i < len(moved) {
			id, repeat = moved[i], moved[i] != backend.ID{}
		}
		if repeat {
			if p.firsts == nil {
				p.sifted = sifted{make(map[int]backend.ID), r.history}
			}
			p.firsts[i] = id
		}
	}
	if p.firsts == nil {
		return data, r.last
	}

	var (
		w        codec.Writer
		previous *backend.Message
	)
	messages := codec.NewReader(data).Messages(nil)
	for i := range messages {
		if _, repeat := p.firsts[i]; !repeat {
			w.Message(&messages[i], previous)
			previous = &messages[i]
		}
	}
	return w, r.last
}

var errStaleRepeat = errors.New("the send was taken for a repeat, and then the log lost its history")

// identify gives the messages of a part their IDs. written are those that were not sifted out.
func (r *repeats) identify(p *part, written []backend.Message) (err error) {
	if p.keys != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		if p.firsts != nil && p.history != r.history {
			return errStaleRepeat
		}
	}
	for i := range p.messages {
		id, repeat := p.firsts[i]
		switch {
		case repeat:
		case written[0].Topic != strayed:
			id, written = written[0].ID, written[1:]
		case err == nil:
			p.accepted, err = i, backend.ErrMoving
			fallthrough
		default:
			written = written[1:]
		}
		p.messages[i].ID = id
	}
	return err
}

// withheld is the topic that judge gives a message which is not to be delivered.
const withheld = ""

// judge gives an entry's messages their IDs, and returns the gap of those that it cannot judge.
func (r *repeats) judge(e *journal.Entry, messages []backend.Message, now time.Duration) (unknown backend.Gap) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last = e.Seq
	r.read.Expire(now - keyLifetime)
	r.inherited.Expire(now - keyLifetime)

	// An earlier release wrote every repeat, and no basis. One from another history is no better.
	sifted := e.Basis != 0 && e.Basis < e.Seq
	for i := range messages {
		m := &messages[i]
		if m.ID = r.tag.idAt(e, i+1); m.Key == (backend.Key{}) {
			continue
		}
		first, seen := r.read.Lookup(m.Key)
		if !seen && !sifted {
			first, seen = r.inherited.Lookup(m.Key)
		}
		switch {
		case seen && sifted && first.Seq>>placeBits <= e.Basis: // its writer did not know the first
			r.read.Replace(m.Key, m.ID, now)
		case seen:
			m.ID, m.Topic = first, withheld
		default:
			r.read.Remember(m.Key, m.ID, now)
			if sifted && e.Basis+1 < r.first {
				m.Topic, unknown = withheld, backend.Gap{Seq: m.ID.Seq, Time: max(unknown.Time, m.Time)}
			}
		}
	}
	return unknown
}
