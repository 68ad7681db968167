package window

import "github.com/hermod-broker/hermod/backend"

// WholeLog is no topic's name. It selects every message, those of buses too.
const WholeLog = ""

// Selection is the messages that a subscription wants.
type Selection struct {
	// Topic selects itself and, unless it is a Bus, every topic below it.
	Topic string
	Bus   bool
	// Without, unless zero, is the peer whose messages are left out.
	Without uint64
}

func (s Selection) skips(peer uint64) bool { return s.Without != 0 && s.Without == peer }

// Cursor is a reader's place in the log. It holds nothing in the window, so it may
// be left for any length of time.
type Cursor struct {
	selection Selection
	position  uint64 // the reader is done with everything up to this Seq
	excused   uint64 // departures up to this Seq have been reported, or don't count
	missed    bool   // a loss is yet to be reported
	rewind    int    // messages still to go back over before reading begins
	floor     uint64 // and the position beyond which it does not go back
	latestAt  uint64 // up to this Seq, only each topic's newest message is wanted
	pickedAt  uint64 // the head when Last or Latest made it
	partial   bool   // a message that they asked for may have left
}

// Reached reports whether there is nothing left to read up to seq.
func (c *Cursor) Reached(seq uint64) bool { return c.rewind == 0 && c.position >= seq }

// Pass moves the cursor over messages that [Window.Peek] returned.
func (c *Cursor) Pass(last *backend.Message) { c.position = last.ID.Seq }

// After returns a cursor at the position seq.
func After(s Selection, seq uint64) Cursor { return Cursor{selection: s, position: seq} }

// Missed has the cursor report a loss first.
func (c *Cursor) Missed() { c.missed = true }

// Partial reports whether a message that [Window.Last] or [Window.Latest] asked for may
// have left before the cursor came to it. That is known once [Window.Peek] has returned
// messages or reached the head, and after that changes only if more of them leave.
func (c *Cursor) Partial() bool { return c.partial }

// Oldest returns a cursor before everything that is held, with no loss to report
// for what has left already.
func (w *Window) Oldest(s Selection) Cursor {
	return Cursor{selection: s, excused: w.Departed(s).Seq}
}

// Restart is Oldest for a cursor of an earlier window. What it had yet to pick is gone.
func (w *Window) Restart(s Selection, earlier *Cursor) Cursor {
	c := w.Oldest(s)
	c.partial = earlier.partial || !earlier.Reached(earlier.pickedAt)
	return c
}

// Resume returns a cursor at head for a reader that has been told of all losses so far.
func (w *Window) Resume(s Selection, head uint64) Cursor {
	c := w.Oldest(s)
	c.position = head
	return c
}

// Last returns a cursor before the newest count messages up to head, as far as no
// gap lies between them.
func (w *Window) Last(s Selection, count int, head uint64) Cursor {
	c := w.Resume(s, head)
	c.rewind, c.excused = count, min(c.excused, head) // a gap can lie ahead
	c.floor, c.pickedAt = min(max(w.gapBefore(s), w.cut(s).Seq), head), head
	return c
}

// Latest returns a cursor that, up to head, reads only each topic's newest message.
func (w *Window) Latest(s Selection, head uint64) Cursor {
	if s.Bus {
		return w.Last(s, 1, head)
	}
	return Cursor{selection: s, excused: head, latestAt: head, pickedAt: head, partial: !w.fromStart || w.cut(s).Seq != 0}
}

// Since returns a cursor before the first message of the whole log whose Time is
// at least unixMilli, or at head if there is none.
func (w *Window) Since(s Selection, unixMilli int64, head uint64) Cursor {
	departed := w.Departed(s)
	c := Cursor{selection: s, position: head, excused: departed.Seq}
	c.missed = departed.Seq != 0 && departed.Time >= unixMilli

	n := w.selected(s)
	if n == nil {
		return c
	}
	at := n.index.search(func(r *run) bool { return r.oldest().clock() >= unixMilli })
	at, _ = n.index.previous(at) // the run before may reach the time part-way
	for r := range n.index.from(at) {
		for rec := range r.records() {
			if rec.clock() >= unixMilli {
				c.position = rec.seq() - 1
				return c
			}
		}
	}
	return c
}

// Lost reports, once for each loss, that messages ahead of the cursor have left the
// window. Ask it before each [Window.Peek].
func (w *Window) Lost(c *Cursor) bool {
	departed := w.Departed(c.selection).Seq
	lost := c.missed || departed > max(c.position, c.excused)
	c.missed, c.excused = false, max(c.excused, departed)
	return lost
}

// judge notes whether a message that c has yet to pick has left. c has gone back as far as it will.
func (w *Window) judge(c *Cursor) {
	if c.partial || c.position >= c.pickedAt || w.Departed(c.selection).Seq <= c.position {
		return
	}
	c.partial = c.latestAt == 0 || w.Missing(c.position) || w.losses.lacksLatest(c.selection.Topic, c.latestAt)
}
