// Package revocation keeps the revocations in the table, from which every node learns of them.
// What they mean for a token is for package access to say.
//
// A link carries the table's changes in order, so a revocation is late at an edge that is still
// being sent many values that were set before it.
package revocation

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/access"
	"github.com/hermod-broker/hermod/internal/data/table"
	"github.com/hermod-broker/hermod/internal/pattern/state"
	"github.com/hermod-broker/hermod/internal/wire"
)

// A record is the value of the topic prefix+ID, which no client can name. It is stored data: the JSON object that
// GET /admin/revocations lists, with its ttl as the value's. The ID begins with the time in hexadecimal
// milliseconds.
const (
	space  = table.Private + "revocations"
	prefix = space + "/"
)

// Record is a revocation as operators see it.
type Record struct {
	ID string `json:"id"`
	access.Revocation
	// TTL is in milliseconds, and zero if it is never forgotten.
	TTL int64 `json:"ttl,omitempty"`
}

// List is the revocations of all nodes. It is safe for concurrent use.
type List struct {
	state       *state.State
	largestBody func() int
}

// New returns the list in st, and keeps inForce up to date with it. The back end takes bodies of up to largestBody.
func New(st *state.State, inForce *access.Revocations, largestBody func() int) *List {
	st.Observe(space, observer{inForce})
	return &List{st, largestBody}
}

// Add stores a record that [Parse] returned, and fills in its id and any missing time.
//
// A token's iat has whole seconds, so one that is minted later in this second looks as old as
// those that are revoked. Add therefore returns only once the issuer's next second has begun.
func (l *List) Add(ctx context.Context, r *Record) error {
	now := time.Now().UnixMilli() + 1 // so that what was issued in this millisecond is before it
	if r.IssuedBefore == 0 {
		r.IssuedBefore = now
	}
	r.ID = fmt.Sprintf("%011x-%s", now, strings.ToLower(rand.Text()[:16])) // the oldest sorts first
	w := write(table.Set, r.ID)
	w.Body, _ = json.Marshal(r) // it has only strings and numbers
	if limit := l.largestBody() + backend.TableOverhead - itemMargin; len(w.Body) > limit {
		return wire.Errorf(wire.TooLarge, "the revocation takes %d bytes; the limit is %d, so split its topics", len(w.Body), limit)
	}
	if _, err := l.state.Write(ctx, w, time.Duration(r.TTL)*time.Millisecond, true); err != nil {
		return err
	}
	nextSecond := time.UnixMilli(now + 999 - (r.IssuedBefore+999)%1000)
	select {
	case <-time.After(time.Until(nextSecond)):
	case <-ctx.Done():
	}
	return nil
}

// itemMargin is more than a record's write, or its part of a snapshot, takes beyond its body.
const itemMargin = 512

// Lift deletes a record, and returns it.
func (l *List) Lift(ctx context.Context, id string) (*Record, error) {
	e, err := l.state.Get(ctx, prefix+id)
	if err != nil {
		return nil, err
	}
	r := recordOf(e)
	if r == nil {
		return nil, wire.Errorf(wire.NotFound, "there is no revocation with the id %.64q", id)
	}
	_, err = l.state.Write(ctx, write(table.Delete, id), 0, false)
	return r, err
}

// Page returns at most limit records that follow the one with an id, oldest first. If
// there are more, next is the id to go on from.
func (l *List) Page(ctx context.Context, after string, limit int) (records []*Record, next string, err error) {
	entries, more, err := l.state.Page(ctx, space, prefix+after, limit)
	records = make([]*Record, 0, len(entries))
	for _, e := range entries {
		if r := recordOf(e); r != nil {
			records = append(records, r)
		}
	}
	if more {
		next = idOf(entries[len(entries)-1])
	}
	return records, next, err
}

func write(op table.Op, id string) table.Write {
	return table.Write{Op: op, Message: backend.Message{Topic: prefix + id}}
}

func idOf(e *table.Entry) string { return strings.Clone(strings.TrimPrefix(e.Topic(), prefix)) }

// recordOf returns nil if e is nil or holds none.
func recordOf(e *table.Entry) (r *Record) {
	if e == nil || e.Gone || json.Unmarshal(e.Message().Body, &r) != nil {
		return nil
	}
	return r
}

// observer is a [state.Observer]. A record whose ttl has passed stays in force until the table has deleted it.
type observer struct{ inForce *access.Revocations }

func (o observer) Loaded(entries iter.Seq[*table.Entry]) {
	o.inForce.Load(func(yield func(string, *access.Revocation) bool) {
		for e := range entries {
			if r := recordOf(e); r != nil && !yield(idOf(e), &r.Revocation) {
				return
			}
		}
	})
}

func (o observer) Changed(e *table.Entry) {
	if r := recordOf(e); r != nil {
		o.inForce.Add(idOf(e), &r.Revocation)
	} else {
		o.inForce.Remove(idOf(e))
	}
}
