package wire

import (
	"slices"
	"strings"
)

// Route is the first segment of a path, and all that the protocol allows on it. The doors, the
// command line and the Go client read these rows, and know no route that is not in [Routes].
type Route struct {
	// Prefix precedes the topic in a path, and Noun stands for the topic in a usage text.
	Prefix, Noun string
	// Sends and Receives say which way messages go. On a route with both, a send subscribes too.
	Sends, Receives bool
	// Asks is set if a request is a send that has a reply, and Answers on the route of those replies. Neither takes a socket of its own.
	Asks, Answers bool
	// Joins is set if a request starts a subscription that receives nothing, and gives it a body of up to MaxBody bytes.
	Joins   bool
	MaxBody int
	// Methods are the HTTP methods that send. On a route with the verb Cancel, DELETE is that.
	// Streams is set if an event stream can receive, and Reads if a plain GET can.
	Methods        []string
	Streams, Reads bool
	// Usage answers an HTTP request that is none of those, and no WebSocket handshake.
	Usage string
	// Parameters are those of a send or a subscription. Verbs lists those of each other request.
	Parameters []string
	Verbs      map[Verb][]string

	// Logged is set if its messages are in the log, so that a tick's id is a position for them.
	Logged bool
	// Listed is set if a subscription starts with a whole list, and after a loss starts anew.
	Listed bool
	// NeedsMeta is set if a delivery means nothing without its envelope.
	NeedsMeta bool
	// Subtopics is set if a subscription also receives from all topics below its own.
	Subtopics bool
	// NoBacklog, if not empty, is why a subscription cannot ask for past messages.
	NoBacklog string
	// Patient makes a socket on this route wait while there is no room, instead of being closed.
	Patient bool
	// FreeSuffix may follow a topic that is at the limits already.
	FreeSuffix string
}

// Routes is the route table.
var Routes = []*Route{Pub, Sub, Bus, Push, Pull, Set, Get, Join, Who, Call, Replies}

// The routes.
var (
	Pub = &Route{
		Prefix: "/pub/", Noun: "TOPIC", Sends: true, Methods: []string{"POST"},
		Usage:      "/pub takes a WebSocket or a POST",
		Parameters: []string{"key"},
	}
	Sub = &Route{
		Prefix: "/sub/", Noun: "TOPIC", Receives: true, Subtopics: true, Streams: true, Logged: true,
		Usage:      "/sub takes a WebSocket, or a GET with Accept: text/event-stream or with after, since, last or latest",
		Parameters: []string{"after", "since", "last", "latest"},
		Verbs:      map[Verb][]string{Stop: nil},
	}
	Bus = &Route{
		Prefix: "/bus/", Noun: "TOPIC", Sends: true, Receives: true, Methods: []string{"POST"}, Streams: true, Logged: true,
		Usage:      "/bus takes a WebSocket, a POST, or a GET with Accept: text/event-stream or with after, since, last or latest",
		Parameters: []string{"key", "join", "echo", "after", "since", "last", "latest"},
		Verbs:      map[Verb][]string{Stop: nil},
	}
	Push = &Route{
		Prefix: "/push/", Noun: "QUEUE", Sends: true, Methods: []string{"POST", "DELETE"},
		Usage:      "/push takes a WebSocket, a POST or a DELETE",
		Parameters: []string{"key", "delay", "tries"},
		Verbs:      map[Verb][]string{Cancel: {"id"}},
		Patient:    true,
	}
	Pull = &Route{
		Prefix: "/pull/", Noun: "QUEUE", Receives: true,
		Usage:      "/pull takes a WebSocket",
		Parameters: []string{"ack", "prefetch", "timeout", "hold", "after", "since", "last", "latest"},
		Verbs: map[Verb][]string{
			Stop: nil, Ack: {"id", "try", "n"}, Nack: {"id", "try", "n", "delay", "final"},
			Return: {"id", "try"}, Touch: {"id", "try"}, Part: {"id", "try", "n"},
		},
		NoBacklog:  "/pull takes no backlog: a queue holds its jobs until they are taken",
		FreeSuffix: DeadSuffix, // or the dead queue of the longest topic would be out of reach
	}
	Set = &Route{
		Prefix: "/set/", Noun: "TOPIC", Sends: true, Methods: []string{"POST", "PUT", "DELETE"},
		Usage:      "/set takes a WebSocket, a POST, a PUT or a DELETE",
		Parameters: []string{"key", "ttl", "if", "delete", "tree"},
	}
	Get = &Route{
		Prefix: "/get/", Noun: "TOPIC", Receives: true, Subtopics: true, Streams: true, Reads: true, Listed: true,
		Usage:      "/get takes a WebSocket or a GET",
		Parameters: []string{"after", "tree", "limit", "page"},
		Verbs:      map[Verb][]string{Stop: nil},
	}
	Join = &Route{
		Prefix: "/join/", Noun: "TOPIC", Joins: true, MaxBody: 4 << 10, Streams: true,
		Usage: "/join takes a WebSocket, or a GET with Accept: text/event-stream",
		Verbs: map[Verb][]string{Stop: nil},
	}
	Who = &Route{
		Prefix: "/who/", Noun: "TOPIC", Receives: true, Subtopics: true, Streams: true, Reads: true, Listed: true, NeedsMeta: true,
		Usage:      "/who takes a WebSocket with meta=1, or a GET",
		Parameters: []string{"count", "limit", "page"},
		Verbs:      map[Verb][]string{Stop: nil},
	}
	Call = &Route{
		Prefix: "/call/", Noun: "QUEUE", Asks: true, NeedsMeta: true, Methods: []string{"POST", "DELETE"},
		Usage:      "/call takes a POST, a DELETE, or a request on /multi?meta=1",
		Parameters: []string{"key", "delay", "tries", "wait", "for"},
		Verbs:      map[Verb][]string{Cancel: {"key"}},
	}
	Replies = &Route{
		Prefix: "/reply/", Noun: "QUEUE/KEY", Answers: true, NeedsMeta: true, Streams: true,
		Usage:      "/reply takes a GET with Accept: text/event-stream, or a request on /multi?meta=1",
		Parameters: []string{"after"},
		Verbs:      map[Verb][]string{Stop: nil},
	}
)

// DeadSuffix turns a queue's name into that of its dead queue.
const DeadSuffix = "/dead"

// Verb is what a request on /multi does to an endpoint, as in /multi/stop/sub/news. A send
// and a subscription have none.
type Verb string

// The verbs. Auth is the only one that has no endpoint.
const (
	Stop   Verb = "stop"
	Ack    Verb = "ack"
	Nack   Verb = "nack"
	Return Verb = "return"
	Touch  Verb = "touch"
	Part   Verb = "part"
	Cancel Verb = "cancel"
	Auth   Verb = "auth"
)

// Any selects all routes.
func Any(*Route) bool { return true }

// Sending selects the routes on which messages can be sent.
func Sending(r *Route) bool { return r.Sends }

// Receiving selects the routes that can be subscribed to.
func Receiving(r *Route) bool { return r.Receives }

// Names lists the selected routes for a sentence: "/pub, /bus or /push".
func Names(selected func(*Route) bool) string {
	return list(selected, func(r *Route) string { return strings.TrimSuffix(r.Prefix, "/") })
}

// Forms is [Names] for a usage text: "/pub/TOPIC, /bus/TOPIC or /push/QUEUE".
func Forms(selected func(*Route) bool) string {
	return list(selected, func(r *Route) string { return r.Prefix + r.Noun })
}

func list(selected func(*Route) bool, spell func(*Route) string) string {
	var words []string
	for _, r := range Routes {
		if selected(r) {
			words = append(words, spell(r))
		}
	}
	if last := len(words) - 1; last > 0 {
		return strings.Join(words[:last], ", ") + " or " + words[last]
	}
	return strings.Join(words, "")
}

// Resumes reports whether a subscription can go on from a position.
func (r *Route) Resumes() bool { return r.takes("", "after") && r.NoBacklog == "" }

// CheckBody refuses what is too large for a route that has a limit of its own.
func (r *Route) CheckBody(body []byte) error {
	if r.MaxBody > 0 && len(body) > r.MaxBody {
		return Errorf(TooLarge, "the body is %d bytes long; the limit on %s is %d", len(body), r.Prefix+r.Noun, r.MaxBody)
	}
	return nil
}

// takes reports whether the parameter means anything in a request with that verb.
func (r *Route) takes(verb Verb, parameter string) bool {
	if verb == "" {
		return slices.Contains(r.Parameters, parameter)
	}
	return slices.Contains(r.Verbs[verb], parameter)
}
