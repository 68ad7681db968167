package load

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/hermod-broker/hermod/internal/util/limit"
)

// Kind is what the clients of a scenario do.
type Kind uint8

// The kinds. Each gives [Scenario.N] its meaning.
const (
	// Flood keeps N messages of each topic in flight. One is in flight until the last
	// subscriber has it, so N caps what a server can put into one write.
	Flood Kind = iota
	// Paced sends N messages a second to each topic.
	Paced
	// Idle holds the subscribers' connections open, and has no publisher.
	Idle
	// Resume sends N messages while the subscribers are away, and times their return.
	Resume
	// Churn has the subscribers leave and join again in turn, N of them at a time.
	Churn
	// Work keeps N jobs or calls of each topic in flight, and its one subscriber is their worker.
	// It needs a [Requester]. One is in flight until it is finished, and no order is wanted.
	Work

	// The kinds from here on need the protocol of a key-value store, whose keys are the
	// Children. Each keeps N sets in flight, and wants every one answered.

	// Watch is a Flood of sets. With at least N keys, no value is replaced before every
	// subscriber has it, so a store that may skip replaced values has none to skip.
	Watch
	// Set counts the answers, and has no subscriber until it reads the values back at the end.
	Set
	// Fetch sets each key once, and times the subscribers' first load of them.
	Fetch
)

func (k Kind) storesValues() bool { return k >= Watch }

// Scenario is a load: topics that each have a publisher and subscribers of their own.
type Scenario struct {
	Kind        Kind
	N           int
	Topics      int
	Subscribers int // of each topic
	Size        int // of a body, in bytes
	Content     Content

	// Compress has every connection ask for permessage-deflate, and fails unless the server
	// agrees and compresses. Publishers send as they would without it.
	Compress bool
	// FirstSegments, if any, are put before the topics' names in turn.
	FirstSegments []string
	// Depth is the number of segments that are added to each topic's name.
	Depth int
	// Children, if not zero, has the publisher send to so many children of its topic in turn.
	Children int
	// EachChild subscribes to every child, rather than to their parent.
	EachChild bool
}

const (
	largestN = 1_000_000
	// mostInFlight bounds the bytes that wait in the publishers' buffers.
	mostInFlight = 1 << 30
	// pacedBacklog is how many seconds a server may fall behind before pacing pauses.
	pacedBacklog = 5
)

var named = map[string]Scenario{
	"fanout": {Kind: Flood, N: 32, Topics: 1, Subscribers: 1000},
	"pairs":  {Kind: Flood, N: 16, Topics: 500, Subscribers: 1},
	"pipe":   {Kind: Flood, N: 4096, Topics: 1, Subscribers: 1},
	"paced":  {Kind: Paced, N: 50, Topics: 1, Subscribers: 1000},
	"idle":   {Kind: Idle, Topics: 10_000, Subscribers: 1},
	"resume": {Kind: Resume, N: 100, Topics: 1, Subscribers: 5000},
	"churn":  {Kind: Churn, N: 32, Topics: 1, Subscribers: 1000},
}

// Parse reads NAME or NAME:N. The bodies are 128 bytes of ASCII.
func Parse(text string) (Scenario, error) {
	name, number, hasNumber := strings.Cut(text, ":")
	s, ok := named[name]
	if !ok {
		return s, fmt.Errorf("%.20q is no scenario: there are fanout, pairs, pipe, paced, idle, resume and churn", name)
	}
	s.Size = 128
	if !hasNumber {
		return s, nil
	}
	if s.Kind == Idle {
		return s, fmt.Errorf("%s takes no number", name)
	}
	var err error
	if s.N, err = strconv.Atoi(number); err != nil || s.N < 1 || s.N > largestN {
		return s, fmt.Errorf("%s: %.20q is not a whole number from 1 to %d", name, number, largestN)
	}
	return s, nil
}

// WithSubscribers gives a scenario n subscribers in all, by changing whichever it has
// many of: topics, or subscribers of its one topic. A lone pair stays as it is.
func (s Scenario) WithSubscribers(n int) Scenario {
	if s.Topics > 1 {
		s.Topics = n
	} else if s.Subscribers > 1 {
		s.Subscribers = n
	}
	return s
}

// Connections is the number of sockets that the scenario holds open.
func (s Scenario) Connections() int {
	if s.Kind == Idle {
		return s.Topics * s.Subscribers
	}
	return s.Topics * (s.audience() + 1)
}

// audience is how many connections receive each message. In Resume it includes one
// that stays, and so tells when the server has what the others miss.
func (s Scenario) audience() int {
	if s.Kind == Resume {
		return s.Subscribers + 1
	}
	return s.Subscribers
}

// inFlight is the most messages of one topic that can be on their way.
func (s Scenario) inFlight() int {
	if s.Kind == Paced {
		return s.N * pacedBacklog
	}
	if s.Kind == Set || s.Kind == Fetch {
		return s.Children
	}
	return s.N
}

// Check returns the reason why this process cannot run the scenario, if there is one.
func (s Scenario) Check() error {
	const ownFiles, ports = 32, 1 << 16
	if s.Size < smallestBody {
		return fmt.Errorf("a body needs at least %d bytes, to carry its number", smallestBody)
	}
	if s.Kind.storesValues() && s.Children < s.N {
		return fmt.Errorf("%d sets in flight need as many keys", s.N)
	}
	files, limited := limit.OpenFiles()
	if !limited {
		files = ports
	}
	if need := s.Connections() + ownFiles; need > files {
		return fmt.Errorf("it needs %d open files and the limit is %d: raise that (ulimit -n), or use fewer subscribers", need, files)
	}
	if float64(s.Topics)*float64(s.inFlight())*float64(s.Size) > mostInFlight {
		return fmt.Errorf("over 1 GiB could be in flight: use smaller bodies, or a number below %d after the colon", s.N)
	}
	return nil
}
