package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/memory"
	"github.com/hermod-broker/hermod/client"
	bt "github.com/hermod-broker/hermod/internal/dev/brokertest"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/proxy"
	"github.com/hermod-broker/hermod/internal/engine"
	"github.com/hermod-broker/hermod/internal/wire/linkwire"
)

type namedLogs = map[string]hermod.LogOptions

const logsKey = "the admin key of the logs' tests"

type logStats struct {
	Name     string
	Messages int
	Limit    int64 `json:"limit_bytes"`
	Retain   int64 `json:"retain_ms"`
	Reach    int64 `json:"reach_ms"`
}

func logsOf(t testing.TB, b *bt.Broker) []logStats {
	t.Helper()
	var stats struct{ Logs []logStats }
	if answer := b.Do(http.MethodGet, "/admin/stats", "", "Authorization", "Bearer "+logsKey); json.Unmarshal([]byte(answer.Body), &stats) != nil {
		t.Fatalf("/admin/stats gives %s", answer.Body)
	}
	return stats.Logs
}

// awaitLogs waits until the named logs are these.
func awaitLogs(t *testing.T, b *bt.Broker, names ...string) {
	t.Helper()
	eventually(t, strings.Join(append([]string{""}, names...), " "), func() string {
		var got []string
		for _, l := range logsOf(t, b) {
			got = append(got, l.Name)
		}
		return strings.Join(got, " ")
	})
}

func TestAFloodInOneLogCostsNoOtherItsHistory(t *testing.T) {
	options := hermod.Options{RetainBytes: 64 << 10, AdminKey: logsKey, Logs: namedLogs{"chat": {RetainBytes: 1 << 20}, "Tick s": {Retain: -1}}}
	bt.Run(t, options, func(t *testing.T, b *bt.Broker) {
		awaitLogs(t, b, "Tick s", "chat")
		chat, ticks := postNumbered(b, "/pub/chat/1", 10, 20<<10), followOnMulti(t, b, "/sub/Tick%20s", "")
		position := ticks.position()
		flood := postNumbered(b, "/pub/chatter", 20, 10<<10)
		ticks.gets(b.Post("/pub/Tick%20s/1", "live"))

		history(t, b, "/sub/chat?last=11").has("", chat...)
		if page := history(t, b, "/sub/chatter?after="+flood[0]); page.Lost != "expired" {
			t.Errorf("the flood has kept its history: %+v", page.Lost)
		}
		history(t, b, "/sub/Tick%20s?after="+position).has("expired")

		history(t, b, "/sub/chat?after="+flood[19]).has("reset", chat...)
		followOnMulti(t, b, "/sub/other", "after="+chat[0]).lost("reset")
		followOnMulti(t, b, "/sub/Tick%20s", "after="+chat[0]).lost("reset")
		if metrics := b.Do(http.MethodGet, "/metrics", "").Body; !strings.Contains(metrics, `hermod_log_messages{log="chat"} 10`) {
			t.Errorf("the metrics lack the log:\n%s", metrics)
		}
	})
}

func TestEachLogShowsHowFarBackItReaches(t *testing.T) {
	options := hermod.Options{AdminKey: logsKey, Logs: namedLogs{"ai": {Retain: time.Hour}, "small": {RetainBytes: 64 << 10}, "ticks": {Retain: -1}}}
	bt.Bubble(t, options, func(t *testing.T, b *bt.Broker) {
		b.Post("/pub/ai", "")
		b.Post("/pub/other", "")
		time.Sleep(10 * time.Minute)
		postNumbered(b, "/pub/small", 1, 100<<10)
		time.Sleep(time.Minute)
		const minute, usual = 60_000, 256 << 20
		want := []logStats{{"", 0, usual, 5 * minute, 5 * minute}, {"ai", 1, usual, 60 * minute, 11 * minute}, {"small", 0, 64 << 10, 5 * minute, minute}, {Name: "ticks"}}
		if got := logsOf(t, b); !slices.Equal(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestATickHasAnIDOnlyWithinOneLog(t *testing.T) {
	bt.Bubble(t, hermod.Options{Logs: namedLogs{"ai": {}}}, func(t *testing.T, b *bt.Broker) {
		inAI, inDefault := b.Post("/pub/ai/busy", ""), b.Post("/pub/busy", "")
		s := followOnMulti(t, b, "/sub/ai/quiet", "").ok(inAI)
		s.ExpectEnvelope("/multi/tick", "id", inAI)

		s.Send("/bus/quiet\r\n")
		s.ExpectEnvelope("/multi/ok/bus/quiet", "id", inDefault)
		positions := map[string]string{}
		for range 2 {
			at := s.ReadEnvelope()
			positions[at.Path] = at.Query.Get("id")
		}
		if positions["/multi/at/sub/ai/quiet"] != inAI || positions["/multi/at/bus/quiet"] != inDefault {
			t.Errorf("the positions are %v, want %s and %s", positions, inAI, inDefault)
		}
		s.ExpectEnvelope("/multi/tick")
	})
}

func TestAReplysPartsAreInTheLogOfItsQueue(t *testing.T) {
	bt.Run(t, hermod.Options{Retain: -1, Logs: namedLogs{"ai": {Retain: time.Hour}}}, func(t *testing.T, b *bt.Broker) {
		const key = "0123456789abcdef"
		b.Do(http.MethodPost, "/call/ai/chat?key="+key, "", "Prefer", "respond-async")
		worker := followOnMulti(t, b, "/pull/ai/chat", "ack=1")
		var job bt.Envelope
		for job.Path != "/pull/ai/chat" {
			job = worker.ReadEnvelope()
		}
		worker.Send("/multi/part/pull/ai/chat?ref=1&try=1&n=1&id=" + job.Query.Get("id") + "\r\nkept")
		eventually(t, "1", func() string { return worker.ReadEnvelope().Query.Get("ref") })
		reply := followOnMulti(t, b, "/reply/ai/chat/"+key, "")
		reply.ReadEnvelope()
		if part := reply.ReadEnvelope(); part.Body != "kept" {
			t.Errorf("a late reader gets %+v", part)
		}
	})
}

func TestBadLogsAreRefusedWithTheCause(t *testing.T) {
	nine := namedLogs{}
	for _, name := range "123456789" {
		nine[string(name)] = hermod.LogOptions{}
	}
	for cause, options := range map[string]hermod.Options{
		"the limit is 8":    {Logs: nine},
		"has a slash":       {Logs: namedLogs{"a/b": {}}},
		"needs a name":      {Logs: namedLogs{"": {}}},
		"backend.NamedLogs": {Logs: namedLogs{"a": {}}, Backend: struct{ backend.Backend }{memory.New()}},
	} {
		if _, err := hermod.New(options); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

// dataDirectory is a lone broker's, through restarts with other lists.
type dataDirectory struct {
	*bt.Broker
	t    *testing.T
	path string
	log  originLog
}

func newDataDirectory(t *testing.T) *dataDirectory {
	if *mode != "data" {
		t.Skip("only in the mode data")
	}
	t.Parallel()
	return &dataDirectory{t: t, path: t.TempDir()}
}

func (d *dataDirectory) restart(logs namedLogs) *bt.Broker {
	d.t.Helper()
	if d.Broker != nil {
		now, cancel := context.WithCancel(d.t.Context())
		cancel()
		_ = d.Shutdown(now) // an error only says that clients were open
	}
	store, err := engine.Open(engine.Config{Dir: d.path, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		d.t.Fatal(err)
	}
	d.Broker = bt.Start(d.t, hermod.Options{Backend: store, Logs: logs, AdminKey: logsKey, Logger: d.log.logger()})
	return d.Broker
}

func (d *dataDirectory) holds(text string) (found bool) {
	d.t.Helper()
	if err := filepath.WalkDir(d.path, func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path) // a directory, or a file that has just gone, holds nothing
		found = found || strings.Contains(string(content), text)
		return nil
	}); err != nil {
		d.t.Fatal(err)
	}
	return found
}

func TestALogIsAddedResizedAndRemoved(t *testing.T) {
	d := newDataDirectory(t)
	b := d.restart(nil)
	since, other := millisNow(), b.Post("/pub/other", "")
	before := b.Post("/pub/ai?key=before", "from before")

	b = d.restart(namedLogs{"ai": {Retain: time.Hour}})
	history(t, b, "/sub/ai?after="+before).has("reset")
	history(t, b, "/sub/ai?last=5").has("partial")
	during := b.Post("/pub/ai?key=during", "in a log of its own")
	if again := b.Post("/pub/ai?key=before", "from before"); again != before {
		t.Errorf("a repeat got the id %s, want %s", again, before)
	}

	b = d.restart(namedLogs{"ai": {Retain: 2 * time.Hour, RetainBytes: 1 << 20}})
	history(t, b, "/sub/ai?last=1").has("", during)
	history(t, b, "/sub/ai?after="+during).has("")

	b = d.restart(nil)
	awaitLogs(t, b)
	if again := b.Post("/pub/ai?key=during", "in a log of its own"); again != during {
		t.Errorf("a repeat got the id %s, want %s", again, during)
	}
	after := b.Post("/pub/ai", "back again")
	for range 2 { // also as a later start loads it
		history(t, b, "/sub/ai?after="+during).has("reset", after)
		history(t, b, "/sub/ai?after="+before).has("expired", after)
		history(t, b, "/sub/ai?since="+since).has("expired", after)
		history(t, b, "/sub/ai?last=5").has("partial", after)
		history(t, b, "/sub/ai?latest=1").has("partial", after)
		history(t, b, "/sub/other?last=5").has("", other)
		b = d.restart(nil)
	}
	eventually(t, false, func() bool { return d.holds("in a log of its own") })
	if d.log.count("is deleted, with its history") != 1 {
		t.Error("the deletion was not logged once")
	}

	b = d.restart(namedLogs{"ai": {}})
	history(t, b, "/sub/ai?after="+during).has("reset")
}

func TestALogThatIsMadeAgainDoesNotPassForComplete(t *testing.T) {
	d := newDataDirectory(t)
	d.restart(namedLogs{"ai": {}}).Post("/pub/ai", "")
	d.restart(nil)
	history(t, d.restart(namedLogs{"ai": {}}), "/sub/ai?last=5").has("partial")
}

func TestSendsKeepTheirOrderAsTheirSegmentMoves(t *testing.T) {
	d := deploy(t)
	b, logs := bt.StartNodes(t, hermod.Options{AdminKey: logsKey}, d.Node())[0], namedLogs{}
	var senders sync.WaitGroup
	moved := make(chan struct{})
	for name := range strings.FieldsSeq("a b c d e f") {
		logs[name] = hermod.LogOptions{}
		senders.Go(func() { sendInOrder(t, b, "/pub/"+name, moved) })
	}
	bt.StartNodes(t, hermod.Options{Logs: logs}, d.Node())
	awaitLogs(t, b, slices.Sorted(maps.Keys(logs))...)
	close(moved)
	senders.Wait()
	for name := range logs {
		for page, last := history(t, b, "/sub/"+name+"?since=1&limit=1000"), ""; len(page.Messages) > 0; page = history(t, b, "/sub/"+name+"?limit=1000&after="+page.Next) {
			for _, m := range page.Messages {
				if m.Body <= last {
					t.Fatalf("in the log %s, %s follows %s", name, m.Body, last)
				}
				last = m.Body
			}
		}
	}
}

// sendInOrder keeps sends in flight until it is told to stop.
func sendInOrder(t *testing.T, b *bt.Broker, endpoint string, stop <-chan struct{}) {
	c, err := client.Dial(t.Context(), b.URL, client.Options{})
	if err != nil {
		t.Error(err)
		return
	}
	defer c.Close()
	for i := 0; ; i++ {
		sent, err := c.SendAsync(t.Context(), endpoint, fmt.Appendf(nil, "%09d", i))
		if err != nil {
			t.Error(err)
			return
		}
		select {
		case <-stop:
			if _, err := sent.Wait(t.Context()); err != nil {
				t.Error(err)
			}
			return
		case <-time.After(200 * time.Microsecond):
		}
	}
}

func TestALogThatRetainsNothingStaysOffTheDisk(t *testing.T) {
	d := newDataDirectory(t)
	d.restart(namedLogs{"ticks": {}}).Post("/pub/ticks", "while it was kept")
	for range 2 {
		b := d.restart(namedLogs{"ticks": {Retain: -1}})
		b.Post("/pub/ticks/1", "a secret tick")
		b.Post("/pub/other", "for the disk")
	}
	since := millisNow()
	tick := d.Post("/bus/ticks", "a secret tick")
	b := d.restart(nil)
	history(t, b, "/bus/ticks?after="+tick).has("reset")
	history(t, b, "/bus/ticks?since="+since).has("expired")
	if d.holds("a secret tick") || !d.holds("for the disk") {
		t.Errorf("the directory has the tick: %t; the other message: %t", d.holds("a secret tick"), d.holds("for the disk"))
	}
	eventually(t, false, func() bool { return d.holds("while it was kept") })
}

// postPatiently repeats a send that meets the move of its segment.
func postPatiently(t *testing.T, b *bt.Broker, target string) (id string) {
	t.Helper()
	eventually(t, http.StatusOK, func() int {
		answer := b.Do(http.MethodPost, target, "")
		id = answer.Header.Get("Hermod-Id")
		return answer.Status
	})
	return id
}

// getsAfterLoss wants at least one notice before the message.
func (f follower) getsAfterLoss(id string) {
	f.t.Helper()
	told := false
	for e := f.ReadEnvelope(); e.Query.Get("id") != id || !told; e = f.ReadEnvelope() {
		if told = e.Path == "/multi/lost"+f.path; !told {
			f.t.Fatalf("got %+v, want a loss and then %s", e, id)
		}
	}
}

func TestNodesAndEdgesFollowAListThatChanges(t *testing.T) {
	d := deploy(t)
	options := hermod.Options{AdminKey: logsKey, LinkSecret: bt.LinkSecret}
	plain := bt.StartNodes(t, options, d.Node())[0]
	edge := plain.StartEdge(options)
	var subscribers []follower
	for _, b := range []*bt.Broker{plain, edge} {
		subscribers = append(subscribers, followOnMulti(t, b, "/sub/ai", ""))
		subscribers[len(subscribers)-1].position()
	}
	bystander := followOnMulti(t, edge, "/sub/other", "")
	bystander.position()

	options.Logs = namedLogs{"ai": {}}
	naming := bt.StartNodes(t, options, d.Node())[0]
	added := postPatiently(t, naming, "/pub/ai?key=1")
	for _, s := range subscribers {
		s.getsAfterLoss(added)
	}
	fromEdge := postPatiently(t, edge, "/pub/ai?key=2")
	history(t, naming, "/sub/ai?after="+added).has("", fromEdge)

	if err := naming.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(bt.Patience); len(logsOf(t, plain)) > 1 && time.Now().Before(deadline); { // it is kept for 20 s
		time.Sleep(100 * time.Millisecond)
	}
	awaitLogs(t, edge)
	if again := postPatiently(t, edge, "/pub/ai?key=2"); again != fromEdge {
		t.Errorf("a repeat got the id %s, want %s", again, fromEdge)
	}
	removed := postPatiently(t, edge, "/pub/ai?key=3")
	for _, s := range subscribers {
		s.gets(fromEdge).getsAfterLoss(removed)
	}
	bystander.gets(plain.Post("/pub/other", ""))
}

func TestAnEdgeTakesTheNamesFromItsHubAndHasItsOwnWindows(t *testing.T) {
	withLink(t, hermod.Options{Logs: namedLogs{"ai": {Retain: time.Hour}}}, func(l *linked) {
		var log originLog
		_, edge := l.startEdge(l.edge, hermod.Options{AdminKey: logsKey, Logger: log.logger(), Logs: namedLogs{"ai": {Retain: time.Minute}, "typo": {}}})
		awaitLogs(l.T, edge, "ai")
		first := edge.Post("/pub/ai", "")
		s, _ := l.listen(edge, "/sub/ai")
		l.cut()
		second := l.hub.Post("/pub/ai", "")
		l.mend()
		s.gets(second)

		time.Sleep(2 * time.Minute)
		history(l.T, edge, "/sub/ai?last=2").has("partial")
		history(l.T, l.hub, "/sub/ai?last=2").has("", first, second)
		if log.count("the upstream has no such log") != 1 {
			l.Error("the edge has not named the log that its hub lacks")
		}
	})
}

func TestMatsSocketCheckpointsTopicsInSeveralLogs(t *testing.T) {
	bt.Bubble(t, hermod.Options{Logs: namedLogs{"ai": {}}}, func(t *testing.T, b *bt.Broker) {
		c := newMats(t, "ai", "news").connect(b).expectAnyOrder("SUB_OK ai", "SUB_OK news")
		c.expect(publish(b, "ai", "1")...).expect(publish(b, "news", "1")...).checkpoint().cut()
		missed := append(publish(b, "ai", "2"), publish(b, "news", "2")...)
		c.connect(b).expectAnyOrder(append(missed, "SUB_OK ai", "SUB_OK news")...).expectOnly()
	})
}

// startLoadingEdge returns a ready edge of the hub, whose named logs get no link before load is called.
func (l *linked) startLoadingEdge() (edge *bt.Broker, load func()) {
	line := proxy.StartInBubble(l.T, l.hub.Pipe)
	l.lines = append(l.lines, line)
	transport, held, dials := line.Client.Transport.(*http.Transport).Clone(), make(chan struct{}), new(atomic.Int32)
	dial := transport.DialContext
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if dials.Add(1) > 1 {
			<-held
		}
		return dial(ctx, network, address)
	}
	edge = l.start(hermod.Options{Backend: bt.EdgeOf(l.T, line.URL, &http.Client{Transport: transport})})
	edge.AwaitReadiness(http.StatusOK)
	return edge, func() {
		synctest.Wait()
		close(held)
	}
}

func TestASubscriberWaitsForALogThatIsStillLoading(t *testing.T) {
	withLink(t, hermod.Options{Logs: namedLogs{"ai": {}}}, func(l *linked) {
		edge, load := l.startLoadingEdge()
		s := followOnMulti(l.T, edge, "/sub/ai", "")
		load()
		s.position()
		s.gets(l.hub.Post("/pub/ai", ""))
	})
}

func TestAnEdgeLosesNothingToAnUpstreamWhoseLogIsStillLoading(t *testing.T) {
	withLink(t, hermod.Options{Logs: namedLogs{"ai": {}}}, func(l *linked) {
		line, outer := l.startEdge(l.edge, hermod.Options{AdminKey: logsKey})
		awaitLogs(l.T, outer, "ai")
		s, _ := l.listen(outer, "/sub/ai")
		s.gets(l.hub.Post("/pub/ai", ""))

		restarted, load := l.startLoadingEdge()
		line.Redirect(restarted.Pipe)
		line.Cut()
		time.Sleep(time.Second) // for the redial
		load()
		s.gets(l.hub.Post("/pub/ai", ""))
	})
}

// edgeThatLagsBehind puts hub in the place of the upstream. It returns an edge of the edge, which has yet to get the new list of logs.
func (l *linked) edgeThatLagsBehind(hub *bt.Broker) *bt.Broker {
	outer := l.anotherEdge(l.edge)
	l.line.Redirect(hub.Pipe)
	l.line.Cut()
	time.Sleep(linkwire.BeatPeriod / 4) // for the redial
	return outer
}

func TestAPositionInANewLogHoldsOnAnEdgeThatHasYetToHearOfIt(t *testing.T) {
	withLink(t, hermod.Options{}, func(l *linked) {
		hub := l.start(hermod.Options{Logs: namedLogs{"ai": {}}})
		had, missed := hub.Post("/pub/ai", ""), hub.Post("/pub/ai", "")
		followOnMulti(l.T, l.edgeThatLagsBehind(hub), "/sub/ai", "after="+had).gets(missed).ok(missed)
	})
}

func TestAMatsSocketSessionResumesOnAnEdgeThatHasYetToHearOfItsLog(t *testing.T) {
	withLink(t, hermod.Options{}, func(l *linked) {
		hub := l.start(hermod.Options{Logs: namedLogs{"ai": {}}})
		c := newMats(l.T).connect(hub).subscribe("ai").expect("SUB_OK ai")
		c.expect(publish(hub, "ai", "1")...).checkpoint().cut()
		missed := publish(hub, "ai", "2")
		c.connect(l.edgeThatLagsBehind(hub), "SUB_OK ai").expect(missed...).expectOnly()
	})
}
