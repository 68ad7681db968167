package access

import (
	"math"
	"slices"

	"github.com/hermod-broker/hermod/auth"
	"github.com/hermod-broker/hermod/internal/util/shrinkmap"
	"github.com/hermod-broker/hermod/internal/wire"
)

// question is one thing that a check asks about a subject.
type question struct {
	subject
	reach reach
	topic string
}

type reach uint8

const (
	wholeToken reach = iota
	anyTopic
	atTopic
	inTree // the topic, or one below it
)

// questions yields each question to which r is an answer.
func (r *Revocation) questions(yield func(question) bool) {
	who := r.subject()
	if len(r.Topics) == 0 {
		yield(question{who, wholeToken, ""})
		return
	}
	yield(question{who, anyTopic, ""})
	for _, topic := range r.Topics {
		yield(question{who, atTopic, topic})
		for more := true; more; topic, more = wire.Parent(topic) {
			yield(question{who, inTree, topic})
		}
	}
}

// index holds the answers ready, so that a check costs the same however many revocations there are.
type index struct {
	byID  shrinkmap.Map[string, *Revocation]
	times shrinkmap.Map[question, []int64] // of the revocations that answer it, in order
}

func (x *index) add(id string, r *Revocation) {
	x.remove(id)
	x.byID.Set(id, r)
	for q := range r.questions {
		times := x.times.Get(q)
		i, _ := slices.BinarySearch(times, r.IssuedBefore)
		x.times.Set(q, slices.Insert(times, i, r.IssuedBefore))
	}
}

func (x *index) remove(id string) {
	r := x.byID.Get(id)
	if r == nil {
		return
	}
	x.byID.Delete(id)
	for q := range r.questions {
		switch times := x.times.Get(q); {
		case len(times) == 1:
			x.times.Delete(q)
		case times[0] == r.IssuedBefore: // the oldest is the one that usually goes, and needs no copying
			x.times.Set(q, times[1:])
		default:
			i, _ := slices.BinarySearch(times, r.IssuedBefore)
			x.times.Set(q, slices.Delete(times, i, i+1))
		}
	}
}

// count returns how many revoked topics, or else revocations, of that reach apply to the token.
func (x *index) count(grant *auth.Grant, reach reach, topic string) (n int) {
	issued := int64(math.MinInt64)
	if !grant.Issued.IsZero() {
		issued = grant.Issued.UnixMilli()
	}
	for _, who := range subjectsOf(grant) {
		if who.name != "" {
			times := x.times.Get(question{who, reach, topic})
			spared, _ := slices.BinarySearch(times, issued+1)
			n += len(times) - spared
		}
	}
	return n
}
