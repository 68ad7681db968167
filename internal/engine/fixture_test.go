package engine

import (
	"archive/zip"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/hermod-broker/hermod/client"
	"github.com/hermod-broker/hermod/internal/data/table"
	"github.com/hermod-broker/hermod/internal/wire/codec"
)

// Each archive in testdata is a data directory that an earlier release wrote, and that
// every later one must open.

const binaryBody = "\x00\xff\xfe"

// fixtureIDs is kept as the archive's comment.
type fixtureIDs struct {
	First, Keyed, Binary, Bus, Returned string
	Session, EndedSession               string
	// Jobs has those that are in a snapshot under "old", and those behind it under "new".
	Jobs map[string]*fixtureJobs
	// Values and Calls are likewise, from format 2 on. Named is a message in a named log.
	Named  string
	Values map[string]*fixtureValues
	Calls  map[string]*fixtureCalls
}

type fixtureJobs struct{ Waiting, Keyed, Held, Retried, Buried string }

type fixtureValues struct{ Plain, Binary, Keyed, Swapped, Lasting, BeforeDeletions, RevokedToken string }

// startOnFixture keeps the log and the tombstones from expiring. Its keys and back-offs go by the log's own
// clock, which stands still while no broker runs.
func startOnFixture(t *testing.T, dir string) *broker {
	return startBroker(t, "--data", dir, "--retain=876000h,Named=876000h,ticks=0", "--linger=1h", "--jwt-secret", secret, "--public", "/")
}

func TestFixturesOpen(t *testing.T) {
	t.Parallel()
	paths, _ := filepath.Glob("testdata/*.zip")
	if paths == nil {
		t.Fatal("there is no fixture")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			dir, ids := unpackFixture(t, path)
			renewSessions(t, dir, ids.Values != nil)

			b := startOnFixture(t, dir)
			checkMessages(b, ids)
			checkSessions(b, ids)
			checkJobs(b, "old", ids.Jobs["old"])
			checkJobs(b, "new", ids.Jobs["new"])
			b.expectJob("returned", ids.Returned, 1)
			for age, values := range ids.Values {
				checkValues(b, age, values)
				checkCalls(b, age, ids.Calls[age])
			}
			if strings.Contains(b.Stderr(), "ERROR") {
				t.Errorf("the broker found damage:\n%s", b.Stderr())
			}
		})
	}
}

func unpackFixture(t *testing.T, path string) (dir string, ids fixtureIDs) {
	archive, err := zip.OpenReader(path)
	must(t, err)
	defer archive.Close()
	must(t, json.Unmarshal([]byte(archive.Comment), &ids))
	dir = t.TempDir()
	must(t, os.CopyFS(dir, archive))
	return dir, ids
}

// renewSessions stores the notes and the sessions of the table again as of now, since a session lasts only three days.
func renewSessions(t *testing.T, dir string, hasTable bool) {
	withStreams(t, dir, func(s streams) {
		var item codec.Writer
		for _, note := range s.notes() {
			item.Message(&note, nil)
		}
		if s.add("log", item); !hasTable {
			return
		}
		for _, stored := range s.items("table") {
			if w, err := table.ParseItem(stored.data[1:]); stored.data[0] == opWrite && err == nil && table.SpaceOf(w.Topic) == table.Private+"matssocket" {
				w.Expires, w.If = 0, nil
				s.add("table", append([]byte{opWrite}, w.Item()...))
			}
		}
	})
}

func checkMessages(b *broker, ids fixtureIDs) {
	if ids.Named != "" {
		b.expect(b.subscribe("/sub/Named", client.SubscribeOptions{Last: 9}), ids.Named, "named")
	}
	if b.send("/pub/news?key=k", "again") != ids.Keyed {
		b.t.Error("a key was forgotten")
	}
	if m := b.expect(b.subscribe("/sub/news", client.SubscribeOptions{Last: 9}), ids.First, "first"); m.From != "leela" {
		b.t.Errorf("the first message is from %q", m.From)
	}
	news := b.subscribe("/sub/news", client.SubscribeOptions{After: ids.First})
	if m := b.expect(news, ids.Keyed, "keyed"); m.Binary {
		b.t.Error("text has become binary")
	}
	if m := b.expect(news, ids.Binary, binaryBody); !m.Binary || m.Topic != "news/räw" {
		b.t.Errorf("the binary message is %+v", m)
	}
	b.expect(news, b.send("/pub/news", "marker"), "marker")
	b.expect(b.subscribe("/bus/news", client.SubscribeOptions{Last: 9}), ids.Bus, "bus")
}

func checkSessions(b *broker, ids fixtureIDs) {
	m := b.dialMats(ids.Session)
	m.await(`"WELCOME"`)
	b.send("/pub/removed", "missed")
	for _, topic := range []string{"early", "added"} {
		m.await(b.send("/pub/"+topic, "late topic"))
	}
	if slices.ContainsFunc(m.frames, func(frame string) bool { return strings.Contains(frame, "removed") }) {
		b.t.Errorf("a topic that was removed is back: %s", m.frames)
	}
	if _, frame, err := b.dialMats(ids.EndedSession).conn.Read(b.ctx); websocket.CloseStatus(err) != 4001 {
		b.t.Errorf("a session that had ended gets %s, %v", frame, err)
	}
}

func checkJobs(b *broker, age string, ids *fixtureJobs) {
	if b.send("/push/"+age+"-waiting?key=j", "again") != ids.Keyed {
		b.t.Errorf("the %s job's key was forgotten", age)
	}
	waiting := b.work(age + "-waiting")
	b.expect(waiting, ids.Waiting, binaryBody)
	b.expect(waiting, ids.Keyed, "keyed")
	b.expectJob(age+"-held", ids.Held, 2)
	b.expectJob(age+"-retried", ids.Retried, 2)
	b.expect(b.work(age+"-buried/dead"), ids.Buried, "job")
	for _, empty := range []string{age + "-buried", age + "-finished", age + "-purged"} {
		b.expect(b.work(empty), b.send("/push/"+empty, "marker"), "marker")
	}
}

func checkValues(b *broker, age string, ids *fixtureValues) {
	b.expectValue(age+"/plain", ids.Plain, "plain")
	b.expectValue(age+"/binary", ids.Binary, binaryBody)
	b.expectValue(age+"/keyed", ids.Keyed, "keyed")
	b.expectValue(age+"/swapped", ids.Swapped, "swapped")
	b.expectValue(age+"/lasting", ids.Lasting, "lasting")
	if _, _, tree := b.get("/get/" + age + "?tree=1"); strings.Count(tree, `"id"`) != 5 || !strings.Contains(tree, `"from":"leela"`) || !strings.Contains(tree, `"binary":true`) {
		b.t.Errorf("the %s values are %s", age, tree)
	}
	resumed := b.watchValues(age + "?after=" + ids.BeforeDeletions)
	resumed.await("/multi/ok")
	if all := strings.Join(resumed.frames, ""); strings.Count(all, "gone=1") != 4 || strings.Contains(all, "lost") {
		b.t.Errorf("a watcher that resumes gets %q, want four deletions", resumed.frames)
	}
	b.expectRevoked(ids.RevokedToken)
}

func (b *broker) work(queue string) *client.Subscription {
	return b.subscribe("/pull/"+queue, client.SubscribeOptions{Ack: true, Prefetch: 9, Timeout: 5 * time.Minute})
}

func (b *broker) expectJob(queue, id string, try int) {
	if m := b.expect(b.work(queue), id, "job"); m.Try != try {
		b.t.Errorf("the job of %s is on try %d, want %d", queue, m.Try, try)
	}
}

// socket is a connection that keeps what it has read.
type socket struct {
	*broker
	conn   *websocket.Conn
	frames []string
}

func (b *broker) dialSocket(path string) *socket {
	conn, _, err := websocket.Dial(b.ctx, b.URL+path, nil)
	must(b.t, err)
	b.t.Cleanup(func() { _ = conn.CloseNow() })
	return &socket{broker: b, conn: conn}
}

func (b *broker) dialMats(sid string, envelopes ...string) *socket {
	m := b.dialSocket("/matssocket")
	m.write(append([]string{`{"t":"HELLO","sid":"` + sid + `"}`}, envelopes...)...)
	return m
}

func (m *socket) write(envelopes ...string) {
	must(m.t, m.conn.Write(m.ctx, websocket.MessageText, []byte("["+strings.Join(envelopes, ",")+"]")))
}

// await returns the next frame that has text.
func (m *socket) await(text string) string {
	for {
		_, frame, err := m.conn.Read(m.ctx)
		if err != nil {
			m.t.Fatalf("no frame with %s among %s: %v", text, m.frames, err)
		}
		if m.frames = append(m.frames, string(frame)); strings.Contains(string(frame), text) {
			return string(frame)
		}
	}
}
