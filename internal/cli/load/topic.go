package load

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strconv"
	"strings"
	"time"
)

// topic is one publisher's numbered messages, and the record of who still lacks which.
type topic struct {
	name          string
	tag           uint64
	destinations  []string // message n goes to the nth, counting round
	subscriptions []string // either one for all, or the destinations
	publisher     *Conn
	frames        []template // by destination

	flights  []flight // a ring, whose length is a power of two
	sent     uint64
	landed   uint64 // no message below this is in flight
	refilled bool   // it is not in generator.roomy
}

// template is message 0 as a masked frame. Other messages differ only in their tags.
type template struct {
	frame  []byte
	bodyAt int
}

type flight struct {
	sentAt  time.Duration
	waiting int // subscribers
}

func newTopic(prefix string, index int, s Scenario) *topic {
	name := prefix + strconv.Itoa(index) + strings.Repeat("/d", s.Depth)
	if n := len(s.FirstSegments); n > 0 {
		name = s.FirstSegments[index%n] + "/" + name
	}
	t := &topic{
		name:          name,
		tag:           tag(uint32(index)),
		subscriptions: []string{name},
		flights:       make([]flight, 1<<bits.Len(uint(s.inFlight()))),
	}
	for child := range s.Children {
		t.destinations = append(t.destinations, name+"/"+strconv.Itoa(child))
	}
	if s.Children == 0 {
		t.destinations = t.subscriptions
	} else if s.EachChild || s.Kind.storesValues() {
		t.subscriptions = t.destinations
	}
	return t
}

func (t *topic) flight(n uint64) *flight { return &t.flights[n&uint64(len(t.flights)-1)] }

func (t *topic) inFlight() int { return int(t.sent - t.landed) }

func (g *generator) makeTemplates(t *topic) {
	body := firstBody(t.tag, g.filler)
	for _, destination := range t.destinations {
		message := g.Protocol.Publish(destination, body)
		frame := appendFrame(nil, g.opcode, message)
		t.frames = append(t.frames, template{frame, len(frame) - len(message) + bytes.LastIndex(message, body)})
	}
}

// publish sends count messages, a frame each, in one write.
func (g *generator) publish(t *topic, count int) {
	out, at := &t.publisher.out, now()
	for range count {
		template := &t.frames[t.sent%uint64(len(t.frames))]
		bodyAt := len(out.bytes) + template.bodyAt
		out.bytes = append(out.bytes, template.frame...)
		change := tag(0) ^ tag(uint32(t.sent)) // passes through the mask
		flip(out.bytes[bodyAt:], change)
		flip(out.bytes[bodyAt+g.Scenario.Size-tagSize:], change)
		*t.flight(t.sent) = flight{at, g.audience}
		t.sent++
	}
	g.due += int64(count) * int64(g.audience)
	if g.Scenario.Kind.storesValues() {
		g.unanswered += count
	}
	t.publisher.flush()
}

func flip(p []byte, change uint64) {
	binary.LittleEndian.PutUint64(p, binary.LittleEndian.Uint64(p)^change)
}

// settle notes that one subscriber is no longer waiting for message n.
func (g *generator) settle(t *topic, n uint64) {
	g.due--
	f := t.flight(n)
	if f.waiting--; f.waiting > 0 {
		return
	}
	for t.landed < t.sent && t.flight(t.landed).waiting == 0 {
		t.landed++
	}
	if t.refilled {
		t.refilled, g.roomy = false, append(g.roomy, t)
	}
}
