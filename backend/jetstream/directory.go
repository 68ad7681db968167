package jetstream

import (
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
	"github.com/hermod-broker/hermod/internal/wire"
	"github.com/hermod-broker/hermod/internal/wire/codec"
)

// The nodes agree on the named logs through notices in the default log, which all read in one order.
//
//   - A node serves a segment from an edition only after a notice of that. Behind such a notice, no node
//     accepts a message of the segment in the default log. So nobody writes where others have stopped reading.
//   - The segment returns only once every edition that was noticed is known to be deleted.
//   - Both moves are recorded as a [backend.MovedTopic], which voids the segment's positions in the default log.
//
// A node that starts has missed the older notices, and lists the streams instead.

// noticeTopic is that of the notices, whose bodies are JSON. No client can name it.
const noticeTopic = "\x01logs"

// strayed is the topic that a message is given which came to the default log after its segment had left.
const strayed = "\x01strayed"

type notice struct {
	Log   edition `json:"log"`
	State string  `json:"state"`
}

// The states of an edition. Each node repeats one of the first two for as long as it is open.
const (
	stateKept    = "kept"
	stateWanted  = "wanted"  // by the settings of the notice's node
	stateClosing = "closing" // it takes no more sends, and is about to be deleted
	stateGone    = "gone"
)

// entry is what is known of an edition that is not known to be gone.
type entry struct {
	edition
	noticed  bool          // or else it has only been listed
	wantedAt time.Duration // by the log's clock
	closing  time.Time     // since when, if so
}

// directory is the default log's account of the named ones.
type directory struct {
	// listSome adds the editions whose streams answer, and listAll waits for those that no notice has told of. route moves a
	// segment to an edition, or with nil to the default log. The reader calls them, holding no lock.
	listSome, listAll func()
	route             func(name string, to *edition)

	mu      sync.Mutex
	entries []*entry  // a segment's first noticed one serves it
	gone    []edition // the latest
	loaded  bool      // the node has read an entry of its own
	seq     uint64
	now     time.Duration
	virgin  bool // the log is known never to have had a message

	// These are the reader's alone.
	unlisted bool
	changed  []string // the segments whose route must follow
}

func (d *directory) begin(e *journal.Entry) {
	d.unlisted = true
	defer d.listSome()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.virgin, d.now = e.Seq == 1, 0
	for _, each := range d.entries {
		each.wantedAt = 0
	}
}

func (d *directory) addListed(editions []edition) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, each := range editions {
		d.add(each)
	}
}

// add returns nil if the edition is gone. It needs d.mu, as do find and serving.
func (d *directory) add(e edition) *entry {
	known := d.find(e)
	if known == nil && !slices.Contains(d.gone, e) {
		known = &entry{edition: e, wantedAt: d.now}
		d.entries = append(d.entries, known)
	}
	return known
}

func (d *directory) find(e edition) *entry {
	if i := slices.IndexFunc(d.entries, func(each *entry) bool { return each.edition == e }); i >= 0 {
		return d.entries[i]
	}
	return nil
}

func (d *directory) serving(name string) *edition {
	if i := slices.IndexFunc(d.entries, func(each *entry) bool { return each.noticed && each.Name == name }); i >= 0 {
		return &d.entries[i].edition
	}
	return nil
}

// read takes the notices among an entry's messages, and marks the strays. A segment that leaves is moved at
// once, so that its subscribers are told only once.
func (d *directory) read(e *journal.Entry, messages []backend.Message, now time.Duration) {
	if e.Own && d.unlisted { // before any send of this node is answered
		d.listAll()
		d.unlisted = false
	}
	d.mu.Lock()
	d.seq, d.now = e.Seq, now
	for i := range messages {
		switch m := &messages[i]; {
		case m.Topic == noticeTopic:
			d.take(m)
		case len(d.entries) > 0 && d.hasLeft(wire.Segment(m.Topic)):
			m.Topic, m.Key = strayed, backend.Key{}
		default:
			d.virgin = false
		}
	}
	if e.Own && !d.loaded { // nobody had a chance to want them while this node was away
		d.loaded = true
		for _, each := range d.entries {
			each.wantedAt, d.changed = now, append(d.changed, each.Name)
		}
	}
	d.mu.Unlock()
	d.follow(false)
}

// hasLeft needs d.mu. Where the notice is older than the log, it errs toward forgetting the key of a send.
func (d *directory) hasLeft(segment string) bool {
	return slices.ContainsFunc(d.entries, func(each *entry) bool { return each.Name == segment && (each.noticed || d.seq > each.After) })
}

// take turns a notice that is news into a move, and withholds any other. It needs d.mu.
func (d *directory) take(m *backend.Message) {
	const mostGone = 256
	var n notice
	m.Topic = withheld
	if json.Unmarshal(m.Body, &n) != nil {
		return
	}
	known := d.add(n.Log)
	if known == nil {
		return
	}
	if n.State == stateGone || !known.noticed {
		m.Topic, m.Body = backend.MovedTopic, []byte(known.Name)
		if d.loaded {
			d.changed = append(d.changed, known.Name)
		}
	}
	switch known.noticed = true; n.State {
	case stateWanted:
		known.wantedAt = d.now
	case stateClosing:
		if known.closing.IsZero() {
			known.closing = time.Now()
		}
	case stateGone:
		d.entries = slices.DeleteFunc(d.entries, func(each *entry) bool { return each == known })
		d.gone = append(d.gone[max(len(d.gone)-mostGone, 0):], known.edition)
	}
}

// afterEntry moves the segments that have returned, now that the default log's window knows of that.
func (d *directory) afterEntry() {
	d.follow(true)
	d.changed = nil
}

func (d *directory) follow(returns bool) {
	for _, name := range d.changed {
		d.mu.Lock()
		to := d.serving(name)
		d.mu.Unlock()
		if to != nil || returns {
			d.route(name, to)
		}
	}
}

// view is a copy of what a directory knows.
type view struct {
	entries        []entry
	gone           []edition
	loaded, virgin bool
	seq            uint64
	now            time.Duration
}

func (v view) editions() (editions []edition) {
	for _, each := range v.entries {
		editions = append(editions, each.edition)
	}
	return editions
}

func (d *directory) view() view {
	d.mu.Lock()
	defer d.mu.Unlock()
	v := view{gone: d.gone, loaded: d.loaded, virgin: d.virgin, seq: d.seq, now: d.now}
	for _, each := range d.entries {
		v.entries = append(v.entries, *each)
	}
	return v
}

func (d *directory) isOpen(e edition) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	known := d.find(e)
	return known != nil && known.closing.IsZero()
}

// encodeNotices returns an item. The notices' time must be after that of all the segments' messages.
func encodeNotices(unixMilli int64, notices ...notice) []byte {
	var item codec.Writer
	for _, n := range notices {
		body, _ := json.Marshal(n) // it has nothing that could fail
		item.Message(&backend.Message{Topic: noticeTopic, Body: body, Time: unixMilli}, nil)
	}
	return item
}
