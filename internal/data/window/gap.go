package window

import (
	"slices"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire"
)

// NothingBefore says that the window has been there since the log's first message. Until
// it is called, any topic may have had messages before.
func (w *Window) NothingBefore() { w.fromStart = true }

// FromStart reports whether NothingBefore was called.
func (w *Window) FromStart() bool { return w.fromStart }

// Miss counts the messages of a gap as having left, whatever their topics, although some
// may still be appended. It reports whether that is news.
func (w *Window) Miss(gap backend.Gap) bool {
	known := w.missing
	w.missing, w.departed = widen(known, gap), widen(w.departed, gap)
	return w.missing.Seq > known.Seq
}

// MarkGap notes that the messages up to seq are followed by a gap, so that [Window.Last]
// does not join them to those after it.
func (w *Window) MarkGap(seq uint64) {
	const most = 1024
	if len(w.gaps) == most {
		w.oldGap, w.gaps = w.gaps[0], w.gaps[1:]
	}
	w.gaps = append(w.gaps, seq)
}

// gapBefore returns the last gap before the newest message of a selection, or zero.
func (w *Window) gapBefore(s Selection) uint64 {
	if n := w.selected(s); n != nil {
		if i, _ := slices.BinarySearch(w.gaps, n.index.newest()); i > 0 {
			return w.gaps[i-1]
		}
	}
	return w.oldGap
}

// Cut says that a first segment has had messages elsewhere, up to the end of the gap. They count as
// having left, and so do those that the window holds from before.
func (w *Window) Cut(segment string, gap backend.Gap) {
	const most = 1024
	if len(w.cuts) == most {
		w.Miss(gap)
		w.MarkGap(gap.Seq)
		w.cuts = nil
	}
	if w.cuts == nil {
		w.cuts = make(map[string]backend.Gap)
	}
	w.cuts[segment] = widen(w.cuts[segment], gap)
}

func (w *Window) cut(s Selection) backend.Gap {
	if w.cuts == nil {
		return backend.Gap{}
	}
	return w.cuts[wire.Segment(s.Topic)]
}

// Missing reports whether messages after the position seq may never come.
func (w *Window) Missing(seq uint64) bool { return w.missing.Seq > seq }

// Departed bounds the messages of a selection that are not held. It is zero if all are.
func (w *Window) Departed(s Selection) backend.Gap {
	if s.Topic == WholeLog {
		return w.departed
	}
	newest := w.losses.newest(s)
	return widen(widen(w.missing, w.cut(s)), backend.Gap{Seq: newest.seq, Time: newest.clock})
}

func widen(a, b backend.Gap) backend.Gap {
	return backend.Gap{Seq: max(a.Seq, b.Seq), Time: max(a.Time, b.Time)}
}
