package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/memory"
	"github.com/hermod-broker/hermod/internal/data/outbox"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// meddledLog is the memory back end with the liberties that a distributed one takes.
type meddledLog struct {
	backend.Backend
	backend.Follower

	skew       time.Duration // of the clock that stamps the next messages
	head       backend.ID
	late       bool     // deliveries and answers to CatchUp are postponed
	postponed  []func() // until catchUp
	locateFail error
}

func (l *meddledLog) Start(node backend.Node) error {
	l.Follower, node.Follower = node.Follower, l
	return l.Backend.Start(node)
}

func (l *meddledLog) Record(messages []backend.Message, age time.Duration) func() {
	messages = slices.Clone(messages)
	for i := range messages {
		messages[i].Time += l.skew.Milliseconds()
		l.head = messages[i].ID
	}
	deliver := l.Follower.Record(messages, age)
	return func() { l.run(deliver) }
}

func (l *meddledLog) CatchUp(done func(error), _ ...backend.ID) {
	l.run(func() { done(l.locateFail) })
}

func (l *meddledLog) run(work func()) {
	if l.late {
		l.postponed = append(l.postponed, work)
	} else {
		work()
	}
}

func (l *meddledLog) catchUp() {
	synctest.Wait()
	for _, work := range l.postponed {
		work()
	}
	l.late, l.postponed = false, nil
}

// replayRig is a node on a meddled log, in a bubble.
type replayRig struct {
	*Node
	t   *testing.T
	log *meddledLog
}

func withReplayRig(t *testing.T, test func(*replayRig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		log := &meddledLog{Backend: memory.New()}
		h, err := New(Config{
			Backend: log, Logger: slog.New(slog.DiscardHandler), Retain: 5 * time.Minute, RetainBytes: 1 << 20,
			QueueBytes: 1 << 20, QueueTotal: 1 << 20,
			Limits: hub.Limits{MaxMessage: 100, MaxPost: 100, MaxSubscriptions: 100, MaxPending: 256, MaxPendingTotal: 1 << 20, MaxClients: 100},
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = h.Shutdown(context.WithoutCancel(t.Context())) })
		test(&replayRig{h, t, log})
	})
}

func (r *replayRig) parse(line string) *wire.Request {
	req, err := wire.ParseLine(line)
	if err != nil {
		r.t.Fatal(err)
	}
	return &req
}

// publish returns the id of the last message.
func (r *replayRig) publish(endpoint string, bodies ...string) (id string) {
	for _, body := range bodies {
		var err error
		read := func() ([]byte, bool, error) { return []byte(body), false, nil }
		if id, err = r.Hub.Send(r.t.Context(), hub.Caller{}, r.parse(endpoint), read); err != nil {
			r.t.Fatal(err)
		}
	}
	return id
}

// transcript is a client that notes what it gets, a word for each frame: a body, or
// a notice such as "ok@3", with the Seq of its position.
type transcript struct {
	hub.Door // the methods that nothing here calls
	*hub.Session
	rig      *replayRig
	outbox   outbox.Outbox
	notified func() // if set, follows each notice

	mu      sync.Mutex
	text    strings.Builder
	stalled chan struct{}
}

func (r *replayRig) listen(line string) *transcript {
	c := &transcript{rig: r}
	c.outbox.Init(r.Hub.Outboxes())
	var err error
	if c.Session, err = r.Hub.Connect(hub.Client{Door: c, Outbox: &c.outbox, Format: wordFormat{}}); err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(c.Close)
	c.outbox.Start(&outbox.Pump{Outbox: &c.outbox, Writer: c})
	c.ask(line)
	return c
}

func (c *transcript) ask(line string) {
	if err := c.Subscribe(c.rig.parse(line)); err != nil {
		c.rig.t.Fatal(err)
	}
}

func (c *transcript) Notify(n wire.Notice) {
	word := string(n.Kind)
	if id, ok := backend.ParseID(n.ID); ok {
		word += fmt.Sprint("@", id.Seq)
	} else if n.Err != nil {
		word = string(n.Err.Code)
	} else if n.Reason != "" {
		word = string(n.Reason)
	}
	if n.Partial {
		word += ",partial"
	}
	c.outbox.Answer([]byte(word + " "))
	if c.notified != nil {
		c.notified()
	}
}

func (c *transcript) Write(p []byte) (int, error) {
	c.mu.Lock()
	stalled := c.stalled
	c.text.Write(p)
	c.mu.Unlock()
	if stalled != nil {
		<-stalled
	}
	return len(p), nil
}

func (*transcript) Pumped(outbox.State) {}

func (c *transcript) stall() (resume func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	stalled := make(chan struct{})
	c.stalled = stalled
	return func() { close(stalled) }
}

// expect checks all that has come since its last call.
func (c *transcript) expect(words string) *transcript {
	c.rig.t.Helper()
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	if got := strings.TrimSpace(c.text.String()); got != words {
		c.rig.t.Errorf("got %q, want %q", got, words)
	}
	c.text.Reset()
	return c
}

type wordFormat struct{}

func (wordFormat) Size(_ string, m *backend.Message) int { return len(m.Body) + 1 }

func (wordFormat) Append(dst []byte, _ string, m *backend.Message, _ wire.Attributes) []byte {
	return append(append(dst, m.Body...), ' ')
}

func TestSinceMissesNothingWhenClocksDisagree(t *testing.T) {
	withReplayRig(t, func(r *replayRig) {
		time.Sleep(time.Hour)
		start := time.Now()
		since := func(seconds int) *transcript {
			return r.listen(fmt.Sprint("/sub/a?since=", start.Add(time.Duration(seconds)*time.Second).UnixMilli()))
		}
		var ids []string
		for i, stamp := range []int{0, 61, 2, 63, -30, 120, 5} {
			topic := "/pub/a/x"
			if stamp == 120 {
				topic = "/pub/other"
			}
			r.log.skew = time.Duration(stamp) * time.Second
			ids = append(ids, r.publish(topic, fmt.Sprint("m", i+1)))
		}
		since(-30).expect("m1 m2 m3 m4 m5 m7 ok@7")
		since(2).expect("m2 m3 m4 m5 m7 ok@7")
		since(63).expect("m4 m5 m7 ok@7")
		since(64).expect("m7 ok@7") // another topic's message is the first to reach the time
		since(121).expect("ok@7")
		r.listen("/sub/a?after=" + ids[1]).expect("m3 m4 m5 m7 ok@7")

		time.Sleep(10 * time.Minute)
		since(64).expect("expired ok@7")
		since(121).expect("ok@7")
	})
}

func TestAHistoryThatChangesIsToldToEverySubscription(t *testing.T) {
	withReplayRig(t, func(r *replayRig) {
		live, bus, slow := r.listen("/sub/a").expect("ok@0"), r.listen("/bus/a").expect("ok@0"), r.listen("/sub/a").expect("ok@0")
		resume := slow.stall()
		id := r.publish("/pub/a", "old1", "old2")
		live.expect("old1 old2")
		r.log.late = true
		locating := r.listen("/sub/a?after=" + id)
		picking := r.listen("/sub/a?last=1")
		r.publish("/pub/a", "old3")

		r.log.Begin(r.log.head, time.Now())
		r.publish("/pub/a", "new")
		r.log.catchUp()
		resume()
		live.expect("old3 reset new")
		bus.expect("reset")
		slow.expect("old1 reset new")
		locating.expect("reset new ok@4")
		picking.expect("reset new ok@4,partial")
		live.Tick()
		live.expect("tick@4")
	})
}

// Each case has a message that is in the window, but not yet fanned out.
func TestAMessageOnItsWayIsNeitherRepeatedNorOvertaken(t *testing.T) {
	withReplayRig(t, func(r *replayRig) {
		c := r.listen("/sub/a").expect("ok@0")
		onItsWay := func(body string, meanwhile func()) {
			r.log.late = true
			r.publish("/pub/a", body)
			meanwhile()
			r.log.catchUp()
		}
		onItsWay("m1", c.Tick)
		c.expect("m1 tick@1")
		onItsWay("m2", func() { c.ask("/sub/a") })
		c.expect("m2 ok@2")

		var newcomer *transcript
		onItsWay("m3", func() { newcomer = r.listen("/sub/a") })
		newcomer.expect("ok@3")

		resume := newcomer.stall()
		r.publish("/pub/a", "m4", "m5")
		onItsWay("m6", resume)
		newcomer.expect("m4 m5 m6")
		c.expect("m3 m4 m5 m6")
	})
}

func TestAnIDIsJudgedOnlyOnceTheNodeHasCaughtUp(t *testing.T) {
	withReplayRig(t, func(r *replayRig) {
		after := "/sub/a?ref=1&after=" + r.publish("/pub/a", "m1")
		r.log.late = true
		c, stopped := r.listen(after), r.listen(after)
		r.publish("/pub/a", "m2")
		if err := stopped.Stop(r.parse(after).Endpoint); err != nil {
			t.Fatal(err)
		}
		c.Tick()
		c.expect("tick")
		r.log.catchUp()
		c.expect("m2 ok@2")
		stopped.expect("conflict")

		r.log.locateFail = errors.New("the log is out of reach")
		refused := r.listen(after).expect("unavailable")
		r.publish("/pub/a", "m3")
		refused.ask("/sub/a")
		refused.expect("ok@3")
	})
}

func TestNothingIsLeftOfWhatIsNoLongerUsed(t *testing.T) {
	withReplayRig(t, func(r *replayRig) {
		id := r.publish("/pub/a/b/c", "m1")
		r.publish("/bus/a", "m2")
		lines := []string{"/sub/a", "/sub/a/b?last=5", "/bus/a?latest=1", "/sub/a/b/c?after=" + id}
		stops, leaves := r.listen("/sub/x").expect("ok@2"), r.listen("/sub/x").expect("ok@2")
		for _, c := range []*transcript{stops, leaves} {
			defer c.stall()()
			r.log.late = true
			for _, line := range lines {
				c.ask(line)
			}
		}
		r.publish("/pub/a/b", "m3", "m4", "m5")
		for _, line := range append(lines, "/sub/x") {
			if err := stops.Stop(r.parse(line).Endpoint); err != nil {
				t.Fatal(err)
			}
		}
		leaves.Close()
		r.log.catchUp()
		time.Sleep(6 * time.Minute)

		endpoints, stats := 0, r.Hub.Stats()
		r.Logs.Default.EachEndpoint(func(wire.Endpoint) { endpoints++ })
		for what, count := range map[string]int64{
			"feeds and topics":    int64(endpoints),
			"subscriptions":       stats.Subscriptions,
			"places in line":      stats.Behind,
			"unanswered requests": reflect.ValueOf(stops.Session).Elem().FieldByName("postponed").Int(),
			"bytes of window":     r.Logs.Stats().Windows.Bytes,
		} {
			if count != 0 {
				t.Errorf("%d %s are left", count, what)
			}
		}
	})
}
