package presence

import (
	"github.com/hermod-broker/hermod/internal/util/shrinkmap"
	"github.com/hermod-broker/hermod/internal/wire"
)

// owner is a user, or else a client that has none.
type owner struct {
	user string
	peer uint64
}

// usage is the bytes of this node's seats. All in this file needs Presence.mu.
type usage struct {
	seated  int64
	byOwner shrinkmap.Map[owner, int64]
}

func (u *usage) resize(st *seat, size int64) {
	growth := size - st.size
	if growth == 0 {
		return
	}
	st.size, u.seated = size, u.seated+growth
	if total := u.byOwner.Get(st.owner) + growth; total > 0 {
		u.byOwner.Set(st.owner, total)
	} else {
		u.byOwner.Delete(st.owner)
	}
}

func (p *Presence) free() int64 { return p.config.Quota - max(p.roster.Bytes(), p.seated) }

// isTight reports whether growth would take from the last eighth of the quota.
func (p *Presence) isTight(growth int64) bool { return p.free()-growth < p.config.Quota/8 }

// checkRoom keeps that eighth for owners that have little, so that no one of them can lock the others out.
// Each node decides alone, so joins that race on several nodes can overdraw the quota.
func (p *Presence) checkRoom(who owner, growth int64) error {
	const little = 16 << 10
	switch has, quota := p.byOwner.Get(who), p.config.Quota; {
	case growth <= 0 || !p.isTight(growth):
		return nil
	case growth > p.free():
		return wire.Errorf(wire.TooMany, "the members take all of their %d bytes (--presence-bytes)", quota)
	case has > 0 && has+growth > little:
		return wire.Errorf(wire.TooMany, "the members take nearly all of their %d bytes (--presence-bytes), and the rest is kept for other clients", quota)
	}
	return nil
}
