package topics

import (
	"slices"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/window"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Tail reads one topic for another pattern, from the oldest message that is held. It tells of no
// loss, so it is for messages that show by themselves when one is missing. Its
// methods must not overlap, and it is guarded by Log.mu.
type Tail struct {
	logs      *Logs
	log       *Log
	selection window.Selection
	take      func(*backend.Message) bool
	wake      func()
	live      bool
	cursor    window.Cursor
	history   uint32
	// last is the Seq of the newest message that has been taken, in the history lastIn.
	last   uint64
	lastIn uint32
}

// Follow passes the topic's messages to take, which runs under the log's lock and must not keep them. At first,
// and after take has reported that it has no room, they come only through [Tail.Read], until the tail is live.
// wake runs under that lock too, and asks for a Read.
func (ls *Logs) Follow(topic string, take func(*backend.Message) bool, wake func()) *Tail {
	t := &Tail{logs: ls, selection: window.Selection{Topic: topic}, take: take, wake: wake}
	t.attach()
	return t
}

func (t *Tail) attach() {
	topic := t.selection.Topic
	l := t.logs.Of(topic)
	l.mu.Lock()
	defer l.mu.Unlock()
	t.log, t.live, t.last = l, false, 0
	t.cursor, t.history = l.window.Oldest(t.selection), l.history
	l.tails.Set(topic, append(l.tails.Get(topic), t))
}

// wakeTails has each look whether its topic is still in this log.
func (l *Log) wakeTails() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for tails := range l.tails.Values() {
		for _, t := range tails {
			t.wake()
		}
	}
}

// Read passes on a bounded amount from the window. It reports whether the tail is live then, and whether take had room for any.
func (t *Tail) Read() (live, room bool) {
	const mostBytes = 64 << 10
	for t.log != t.logs.Of(t.selection.Topic) {
		t.Close()
		t.attach()
	}
	l := t.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.live {
		return true, true
	}
	if t.history != l.history {
		t.cursor, t.history = l.window.Oldest(t.selection), l.history
	}
	l.window.Lost(&t.cursor)
	messages := l.window.Peek(&t.cursor, l.head.Seq, mostBytes)
	for i, m := range messages {
		if !t.pass(m) {
			t.cursor = window.After(t.selection, m.ID.Seq-1)
			return false, i > 0
		}
	}
	if len(messages) > 0 {
		t.cursor.Pass(messages[len(messages)-1])
	}
	t.live = t.cursor.Reached(l.head.Seq)
	return t.live, true
}

// Doubt returns why messages may have been missed since the last that was taken or, if there is none,
// since that Unix millisecond. It returns nothing if none can have been.
func (t *Tail) Doubt(since int64) wire.LossReason {
	l := t.log
	l.mu.Lock()
	defer l.mu.Unlock()
	cursor := window.After(t.selection, t.last)
	if t.last == 0 || t.lastIn != l.history {
		if cursor = l.window.Since(t.selection, since, l.head.Seq); since < l.began.UnixMilli() {
			return wire.Reset
		}
	}
	if l.window.Lost(&cursor) {
		return wire.Expired
	}
	return ""
}

// Close ends the calls of take.
func (t *Tail) Close() {
	l, topic := t.log, t.selection.Topic
	l.mu.Lock()
	defer l.mu.Unlock()
	if left := slices.DeleteFunc(l.tails.Get(topic), func(other *Tail) bool { return other == t }); len(left) > 0 {
		l.tails.Set(topic, left)
	} else {
		l.tails.Delete(topic)
	}
}

// The rest needs Log.mu.

func (t *Tail) pass(m *backend.Message) (room bool) {
	if room = t.take(m); room {
		t.last, t.lastIn = m.ID.Seq, t.log.history
	}
	return room
}

// showTails is for new messages of one topic.
func (l *Log) showTails(messages []backend.Message) {
	for _, t := range l.tails.Get(messages[0].Topic) {
		for i := 0; t.live && i < len(messages); i++ {
			if m := &messages[i]; !t.pass(m) {
				t.live, t.cursor, t.history = false, window.After(t.selection, m.ID.Seq-1), l.history
			}
		}
	}
}
