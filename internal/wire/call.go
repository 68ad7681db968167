package wire

import (
	"cmp"
	"math"
	"strings"

	"github.com/hermod-broker/hermod/backend"
)

// End is how a call has ended, as its reply spells it.
type End string

// The ends.
const (
	Done         End = "done"
	Failing      End = "failed"
	Cancellation End = "cancelled"
)

// Ends has them by their [backend.End].
var Ends = [...]End{backend.Completed: Done, backend.Failed: Failing, backend.Cancelled: Cancellation}

// ErrNoCalls refuses all that needs a [backend.Calls] on a back end that is none.
var ErrNoCalls = Errorf(NotFound, "this broker's back end cannot keep calls: it does not implement backend.Calls")

// CheckCallKey refuses a key that could be guessed, or that a path would have to escape.
func CheckCallKey(key string) error {
	const shortest, longest = 16, 64
	unsafe := func(r rune) bool {
		return (r < '0' || r > '9') && (r|' ' < 'a' || r|' ' > 'z') && !strings.ContainsRune("-_.~", r)
	}
	if len(key) < shortest || len(key) > longest || strings.ContainsFunc(key, unsafe) {
		return Errorf(BadRequest, "a call needs a random key of %d to %d letters, digits or any of -_.~, not %.70q", shortest, longest, key)
	}
	return nil
}

// CallOf returns the endpoint and the key of the call that a reply's topic names.
func CallOf(topic string) (call Endpoint, key string) {
	slash := strings.LastIndexByte(topic, '/')
	return Endpoint{Call, topic[:max(slash, 0)]}, topic[slash+1:]
}

func checkReplyTopic(topic string) error {
	call, key := CallOf(topic)
	if call.Topic == "" {
		return Errorf(NotFound, "no such route: a reply is /reply/QUEUE/KEY")
	}
	return cmp.Or(Call.CheckTopic(call.Topic), CheckCallKey(key))
}

// ForReply returns the subscription to a call's reply, with the queue in the call's spelling.
func (r *Request) ForReply() Request {
	reply := Request{Endpoint: Endpoint{Replies, r.Topic + "/" + r.Key}}
	if queue, plain := strings.CutPrefix(r.Path, Call.Prefix); plain {
		reply.Path = Replies.Prefix + queue + "/" + r.Key
	} else {
		reply.Path = Replies.Path(reply.Topic)
	}
	return reply
}

// ForGrant returns the request whose endpoint a token must grant. Whoever may read a call may cancel it.
func (r *Request) ForGrant() *Request {
	if r.Route.Asks && r.Verb == Cancel {
		return new(r.ForReply())
	}
	return r
}

// partsPrefix has a control character, which keeps clients from naming such a topic.
const partsPrefix = "\x01parts "

// PartsTopic is where in the log the parts of a call are. Each has its [Place] as its Peer.
func PartsTopic(queue string, job backend.ID) string {
	if segment := Segment(queue); len(segment) <= maxLogName {
		return partsPrefix + job.String() + " " + segment
	}
	return partsPrefix + job.String()
}

// IsPartsTopic reports whether PartsTopic could have returned it.
func IsPartsTopic(topic string) bool {
	return strings.HasPrefix(topic, partsPrefix) && len(topic) <= len(partsPrefix)+backend.MaxIDLength+1+maxLogName
}

// Place is a position in a reply: a try, and how many of its parts lie behind. Later places are greater.
// It is the Seq of a delivery's id, so a reader can resume from it on any node, whatever the log still has.
type Place uint64

// EndPlace is behind a reply's end.
const EndPlace Place = math.MaxInt64

// PlaceOf takes numbers of up to 31 bits.
func PlaceOf(try, parts int) Place { return Place(try)<<32 | Place(parts) }

// Try is zero before the first part.
func (p Place) Try() int { return int(p >> 32) }

// Parts counts those of the try.
func (p Place) Parts() int { return int(p & math.MaxInt32) }

// IsPastEnd reports whether a subscription to a reply resumes after its end.
func (q *Query) IsPastEnd() bool {
	after, ours := backend.ParseID(q.After)
	return ours && Place(after.Seq) == EndPlace
}
