package access

import (
	"iter"
	"sync"
	"sync/atomic"

	"github.com/hermod-broker/hermod/auth"
	"github.com/hermod-broker/hermod/internal/util/shrinkmap"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Revocation takes back tokens that were issued before a time. Its JSON is stored data.
type Revocation struct {
	// Exactly one of User and TokenID says whose.
	User    string `json:"user,omitempty"`
	TokenID string `json:"jti,omitempty"`
	// Topics, if there are any, are all that the tokens lose, with the topics below them.
	Topics []string `json:"topics,omitempty"`
	// IssuedBefore is in Unix milliseconds.
	IssuedBefore int64 `json:"issued_before"`
}

// subject is a user or a token, as a revocation names it.
type subject struct {
	name    string
	isToken bool
}

func (r *Revocation) subject() subject {
	if r.User != "" {
		return subject{r.User, false}
	}
	return subject{r.TokenID, true}
}

// subjectsOf returns the user, and then the token. Either may have no name.
func subjectsOf(grant *auth.Grant) [2]subject {
	return [2]subject{{grant.User, false}, {grant.ID, true}}
}

// Revocations is those in force on a node, and the passes that a new one may concern. It is safe for
// concurrent use, and its methods call nothing outside this package while they run.
//
// A pass enters under the lock that a revocation is added under. So either it is refused, or it is told.
type Revocations struct {
	mu      sync.RWMutex
	index   *index // nil until they are known
	holders shrinkmap.Map[subject, []*Pass]
	edition atomic.Uint64
}

var errUnknownRevocations = wire.Errorf(wire.Unavailable, "the broker has not yet learnt which tokens are revoked")

// Load replaces all revocations with the given ones, by their ids.
func (rs *Revocations) Load(all iter.Seq2[string, *Revocation]) {
	x := new(index)
	for id, r := range all {
		x.add(id, r)
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.index = x
	rs.edition.Add(1)
	for _, r := range x.byID.All() {
		rs.alert(r.subject())
	}
}

// Add puts r in force, and must follow Load. It keeps r.
func (rs *Revocations) Add(id string, r *Revocation) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.index.add(id, r)
	rs.edition.Add(1)
	rs.alert(r.subject())
}

// Remove lifts a revocation, if there is one with the id. It must follow Load.
func (rs *Revocations) Remove(id string) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.index.remove(id)
}

// Edition changes whenever a token may have lost something.
func (rs *Revocations) Edition() uint64 { return rs.edition.Load() }

// Len counts the revocations in force.
func (rs *Revocations) Len() int {
	rs.mu.RLock()
	defer rs.mu.RUnlock()
	if rs.index == nil {
		return 0
	}
	return rs.index.byID.Len()
}

// checkToken returns nil unless the whole token is revoked.
func (rs *Revocations) checkToken(grant *auth.Grant) error {
	rs.mu.RLock()
	defer rs.mu.RUnlock()
	return rs.judge(grant)
}

// takesTopic reports whether the token has lost the topic. With tree it also counts the topics
// below, except those within the given ones, of which none may be within another.
func (rs *Revocations) takesTopic(grant *auth.Grant, topic string, tree bool, except iter.Seq[string]) bool {
	rs.mu.RLock()
	defer rs.mu.RUnlock()
	x := rs.index
	if x.count(grant, anyTopic, "") == 0 {
		return false
	}
	for above, more := topic, true; more; above, more = wire.Parent(above) {
		if x.count(grant, atTopic, above) > 0 {
			return true
		}
	}
	if !tree {
		return false
	}
	lost := x.count(grant, inTree, topic)
	for spared := range except {
		lost -= x.count(grant, inTree, spared)
	}
	return lost > 0
}

// Everything below needs rs.mu.

func (rs *Revocations) judge(grant *auth.Grant) error {
	switch {
	case rs.index == nil:
		return errUnknownRevocations
	case rs.index.count(grant, wholeToken, "") == 0:
		return nil
	case grant.Issued.IsZero():
		return errRevokedUndated
	}
	return errRevoked
}

func (rs *Revocations) alert(who subject) {
	for _, p := range rs.holders.Get(who) {
		p.alert()
	}
}

// enter lists p under the subjects of its grant.
func (rs *Revocations) enter(p *Pass, grant *auth.Grant) {
	for i, who := range subjectsOf(grant) {
		if who.name != "" {
			holders := rs.holders.Get(who)
			p.places[i] = len(holders)
			rs.holders.Set(who, append(holders, p))
		}
	}
}

// exit undoes enter.
func (rs *Revocations) exit(p *Pass, grant *auth.Grant) {
	for i, who := range subjectsOf(grant) {
		switch holders := rs.holders.Get(who); {
		case who.name == "":
		case len(holders) == 1:
			rs.holders.Delete(who)
		default:
			last := len(holders) - 1
			holders[last].places[i] = p.places[i]
			holders[p.places[i]], holders[last] = holders[last], nil
			rs.holders.Set(who, holders[:last])
		}
	}
}
