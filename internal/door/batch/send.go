package batch

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/door"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// mostInFlight is how much of one request the back end may have before the rest waits.
const mostInFlight = 4 << 20

var errOvertaking = wire.AsError(wire.Errorf(wire.Unavailable, "an earlier item failed, and this one must not overtake it: retry them in order"))

// sending takes a request's items to their stores, in order. It does not wait for one answer before the next store.
type sending struct {
	hub       *hub.Hub
	began     time.Duration // the hub's uptime
	caller    hub.Caller
	client    string
	keyPrefix string // empty if the request has no key
	items     []item
	messages  []backend.Message // one for each item

	to      string // the last that was parsed
	request wire.Request
	fault   error

	answers  chan group // has room for all, since a back end must not wait
	inFlight int
	// After a refusal that a client is to repeat, later items would overtake that one.
	overRate *wire.Error
	failed   map[hub.Store]bool
}

// group is items in a row that have one destination, and are stored together.
type group struct {
	to         hub.Destination
	start, end int
	bytes      int
	refusal    func(i int) *wire.Error
}

func newSending(h *hub.Hub, req *door.Request, items []item) *sending {
	return &sending{
		hub: h, began: h.Uptime(), caller: req.Caller(), client: req.Client, items: items,
		messages: make([]backend.Message, len(items)), answers: make(chan group, len(items)),
	}
}

// run leaves each item with a refusal, or its message with an id.
func (s *sending) run(ctx context.Context) error {
	for next := 0; next < len(s.items) || s.inFlight > 0; {
		if next < len(s.items) && s.inFlight < mostInFlight {
			next = s.burst(next)
			continue
		}
		select {
		case g := <-s.answers:
			s.note(g)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// burst sends as many items as the outbox of a subscriber that keeps up has room for, and writes
// them out. It returns the index of the next one.
func (s *sending) burst(next int) int {
	outboxes := s.hub.Outboxes()
	outboxes.Cork()
	defer outboxes.Uncork()
	var g group
	for bytes := 0; next < len(s.items); next++ {
		it := &s.items[next]
		size := hub.RequestOverhead + len(it.to) + len(it.body)
		if bytes > 0 && bytes+size > outboxes.BurstSize() {
			break
		}
		bytes += size
		to := s.compose(next)
		if it.refusal != nil {
			continue
		}
		if to != g.to || next != g.end {
			s.store(g)
			g = group{to: to, start: next}
		}
		g.end, g.bytes = next+1, g.bytes+size
	}
	s.store(g)
	return next
}

// compose makes an item's message, or refuses the item.
func (s *sending) compose(i int) (to hub.Destination) {
	it := &s.items[i]
	if it.refusal != nil {
		return to
	}
	if it.to != s.to {
		s.to = it.to
		s.request, s.fault = parseTo(it.to)
		s.request.Client = cmp.Or(s.request.Client, s.client)
	}
	req, err := &s.request, s.fault
	if s.keyPrefix != "" && req.Key == "" {
		req.Key = s.keyPrefix + strconv.Itoa(i)
		defer func() { req.Key = "" }()
	}
	switch {
	case err != nil:
	case s.overRate != nil:
		err = s.overRate
	default:
		if err = s.hub.Admit(s.caller, req); err == nil {
			to, err = s.hub.Compose(&s.messages[i], s.caller, req, it.body, it.binary)
		}
	}
	if err != nil {
		if it.refusal = wire.AsError(err); it.refusal.Retry {
			s.overRate = it.refusal
		}
	}
	return to
}

func parseTo(to string) (req wire.Request, err error) {
	target, err := wire.ParseTarget(to)
	if err != nil {
		return req, err
	}
	if req, err = target.Request(false); req.Route == nil || !req.Route.Sends {
		err = wire.Errorf(wire.NotFound, "an item of a batch goes to %s", wire.Forms(wire.Sending))
	}
	return req, err
}

func (s *sending) store(g group) {
	for len(s.answers) > 0 {
		s.note(<-s.answers)
	}
	switch {
	case g.start == g.end:
	case s.failed[g.to.Store], g.to.Moved > s.began:
		for i := g.start; i < g.end; i++ {
			s.items[i].refusal = errOvertaking
		}
	default:
		s.inFlight += g.bytes
		s.hub.Store(g.to, s.messages[g.start:g.end], func(refusal func(int) *wire.Error) {
			g.refusal = refusal
			s.answers <- g
		})
	}
}

// note takes in a group's answer.
func (s *sending) note(g group) {
	s.inFlight -= g.bytes
	for i := g.start; i < g.end; i++ {
		refusal := g.refusal(i - g.start)
		if s.items[i].refusal = refusal; refusal != nil && !refusal.IsFinal() {
			if s.failed == nil {
				s.failed = make(map[hub.Store]bool)
			}
			s.failed[g.to.Store] = true
		}
	}
}
