package soak

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"
)

// room is a topic or a queue with the senders to it, each of which numbers its messages from 1.
type room struct {
	sendPath, receivePath string
	sources               [len(sendingDoors)]source
	// A flooded room fills the outbox of a reader that stalls, and the window.
	flooded bool
}

// source is how far a sender has got.
type source struct {
	mu sync.Mutex
	// The broker may have the messages up to begun, and does have those up to accepted.
	begun, accepted int
	// The jobs up to settled are done, and so are those in done.
	settled int
	done    map[int]bool
}

func (s *source) progress() (begun, accepted int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.begun, s.accepted
}

func (s *source) begin(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begun = n
}

func (s *source) accept(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.accepted = max(s.accepted, n)
}

var padding = strings.Repeat("é.", maxMessage/3)

// body is the one text that a sender's nth message has.
func (m *room) body(sender, n int) string {
	length := n % 50
	if m.flooded {
		length = len(padding)/3 - 20
	}
	return fmt.Sprintf("%d %d %s %s", sender, n, m.receivePath, padding[:3*length])
}

// identify reports false for a body that nobody sent here. Any other has been accepted.
func (m *room) identify(body string) (sender, n int, ok bool) {
	first, rest, _ := strings.Cut(body, " ")
	second, _, _ := strings.Cut(rest, " ")
	sender, _ = strconv.Atoi(first)
	n, _ = strconv.Atoi(second)
	if sender < 0 || sender >= len(m.sources) || n < 1 || body != m.body(sender, n) {
		return 0, 0, false
	}
	m.sources[sender].accept(n)
	return sender, n, true
}

const (
	floodTopic = "flooded"
	// floodInterval makes about 1 MiB a second of the three senders.
	floodInterval = 100 * time.Millisecond
	// floodToFill is how many of its messages fill a reader's outbox and the kernel's buffers.
	floodToFill = (maxPending + 512<<10) / maxMessage

	kindsOfRoom      = 9
	receiversPerRoom = 18
	// openPerRoom is how many of a room's clients have a socket or a stream at a time.
	openPerRoom = 18
)

// populate starts all clients.
func (r *run) populate() {
	r.startProbes()
	flood := &room{sendPath: "/pub/" + floodTopic, receivePath: "/sub/" + floodTopic, flooded: true}
	r.startSenders(flood, floodInterval)
	r.startSubscribers(flood, len(receivingDoors))
	for i := range max(*connections/openPerRoom, kindsOfRoom) {
		m, topic := new(room), "room"+strconv.Itoa(i)
		switch i % kindsOfRoom {
		case 0, 1, 2:
			m.sendPath, m.receivePath = "/pub/"+topic+"/below", "/sub/"+topic
			r.startSubscribers(m, receiversPerRoom)
		case 3:
			m.sendPath, m.receivePath = "/bus/"+topic, "/bus/"+topic
			r.startSubscribers(m, receiversPerRoom)
		case 4, 5:
			m.sendPath, m.receivePath = "/push/"+topic, "/pull/"+topic
			r.startWorkers(m, i%kindsOfRoom == 4)
		case 6:
			r.startValues(topic)
		case 7:
			r.startMembers(topic)
		default:
			r.startCalls(topic)
		}
		if m.sendPath != "" {
			r.startSenders(m, r.life/15)
		}
	}
}

// route is a path's first segment, such as /sub.
func route(path string) string { return path[:1+strings.IndexByte(path[1:], '/')] }
