package hub

import (
	"cmp"
	"slices"
	"time"
)

// outboxesOverflow starts shedding, unless the excess could be messages on their way
// to a single reader that keeps up.
func (h *Hub) outboxesOverflow() {
	if h.outboxExcess() > 0 && h.clients.shedding.CompareAndSwap(false, true) {
		go h.shed()
	}
}

func (h *Hub) outboxExcess() int64 {
	return h.outboxes.Used() - h.config.MaxPendingTotal - 2*int64(max(h.config.MaxMessage, h.config.MaxPost))
}

// shed drops the connections that have been behind for longest, until the outboxes
// are well within their total again. It spares those within an even share of that: dropping
// them gains little, and they may only be in line behind the fan-out that overflowed.
func (h *Hub) shed() {
	const timeToTakeEffect = 10 * time.Millisecond
	defer time.AfterFunc(timeToTakeEffect, func() {
		h.clients.shedding.Store(false)
		h.outboxesOverflow() // for an overflow that came meanwhile, and may be the last
	})

	type backlog struct {
		session *Session
		bytes   int
		since   uint64
	}
	var backlogs []backlog
	for _, s := range h.clients.list() {
		if bytes, since := s.outbox.Backlog(); bytes > 0 {
			backlogs = append(backlogs, backlog{s, bytes, since})
		}
	}
	margin := h.config.MaxPendingTotal / 4
	share := (h.config.MaxPendingTotal - margin) / int64(max(len(backlogs), 1))
	backlogs = slices.DeleteFunc(backlogs, func(b backlog) bool { return int64(b.bytes) <= share })
	slices.SortFunc(backlogs, func(a, b backlog) int { return cmp.Compare(a.since, b.since) })

	excess, dropped := h.outboxExcess(), 0
	if excess <= 0 || len(backlogs) == 0 {
		return
	}
	for excess += margin; excess > 0 && dropped < len(backlogs); dropped++ {
		backlogs[dropped].session.door.Drop()
		excess -= int64(backlogs[dropped].bytes)
	}
	h.config.Logger.Warn("dropped stalled connections, as the output that waits for all of them reached its limit",
		"connections", dropped, "setting", "--max-pending-total")
}
