package engine

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/hermod-broker/hermod/auth"
	"github.com/hermod-broker/hermod/auth/jwt"
	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/client"
	"github.com/hermod-broker/hermod/internal/wire/codec"
)

// No archive is ever replaced; a change of format adds one:
//
//	go test ./internal/engine -run WriteFixture -fixture testdata/format-3.zip
var newFixture = flag.String("fixture", "", "write a data directory to this new archive")

// No client can cause these operations at will.
const opReturn, opAsk = 4, 12

const opCheckpoint, opSnapshot, opWrite, lastOp = 10, 11, 13, 21

func TestWriteFixture(t *testing.T) {
	if *newFixture == "" {
		t.Skip("only with -fixture")
	}
	dir, ids := t.TempDir(), fixtureIDs{Jobs: map[string]*fixtureJobs{}, Values: map[string]*fixtureValues{}, Calls: map[string]*fixtureCalls{}}
	b := startOnFixture(t, dir)
	writeMessages(b, &ids)
	ids.Calls["old"] = writeCalls(b, "old")
	ids.Jobs["old"] = writeJobs(b, "old", 9) // enough to call for a snapshot
	ids.Calls["new"] = writeCalls(b, "new")
	ids.Jobs["new"] = writeJobs(b, "new", 1)
	ids.Values["old"] = writeValues(b, "old")
	for range 40 { // enough to call for one snapshot
		b.send("/set/filler", strings.Repeat("x", 256<<10))
	}
	ids.Values["new"] = writeValues(b, "new")
	writeSessions(b, &ids)
	puller := b.work("returned")
	must(t, b.expect(puller, b.send("/push/returned", "first"), "first").Ack(b.ctx)) // so its demand is stored
	ids.Returned = b.expect(puller, b.send("/push/returned", "job"), "job").ID
	b.kill()

	withStreams(t, dir, func(s streams) { s.giveBack(ids.Returned) })
	b = startOnFixture(t, dir) // which takes over, and then leaves
	b.Signal(syscall.SIGTERM)
	b.Wait()
	withStreams(t, dir, func(s streams) {
		s.add("jobs", []byte{opAsk})
		s.add("table", []byte{opAsk})
		s.wantEveryKind()
		s.wantEveryKindInTable()
	})

	comment, err := json.Marshal(ids)
	must(t, err)
	file, err := os.OpenFile(*newFixture, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	must(t, err)
	archive := zip.NewWriter(file)
	must(t, archive.SetComment(string(comment)))
	must(t, archive.AddFS(os.DirFS(dir)))
	must(t, archive.Close())
	must(t, file.Close())
}

func (b *broker) token(user string, allow ...string) string {
	token, err := jwt.Sign(jwt.Options{Secret: []byte(secret)}, auth.Grant{User: user, Allow: allow, Expires: time.Now().Add(time.Hour)})
	must(b.t, err)
	return token
}

func (b *broker) sendBinary(endpoint string) string {
	id, err := b.dial().SendBinary(b.ctx, endpoint, []byte(binaryBody))
	must(b.t, err)
	return id
}

func writeMessages(b *broker, ids *fixtureIDs) {
	ids.First, ids.Keyed = b.send("/pub/news?token="+b.token("leela"), "first"), b.send("/pub/news?key=k", "keyed")
	b.send("/pub/news?key=k", "a repeat")
	ids.Named = b.send("/pub/Named", "named")
	ids.Binary = b.sendBinary("/pub/news/r%C3%A4w")
	var err error
	ids.Bus, err = b.dial().Send(b.ctx, "/bus/news", []byte("bus"))
	must(b.t, err)
}

// writeJobs ends by purging so many MiB, while a job is held and another is delayed.
func writeJobs(b *broker, age string, purged int) *fixtureJobs {
	fail := func(queue string, times int) string {
		id, s := b.send("/push/"+queue, "job"), b.work(queue)
		for range times {
			must(b.t, b.expect(s, id, "job").Nack(b.ctx))
		}
		must(b.t, s.Close())
		return id
	}
	ids := &fixtureJobs{
		Buried:  fail(age+"-buried", 5),
		Waiting: b.sendBinary("/push/" + age + "-waiting"), Keyed: b.send("/push/"+age+"-waiting?key=j", "keyed"),
		Held: b.send("/push/"+age+"-held", "job"),
	}
	b.expect(b.work(age+"-held"), ids.Held, "job")
	finished := b.subscribe("/pull/"+age+"-finished", client.SubscribeOptions{Ack: true})
	must(b.t, b.expect(finished, b.send("/push/"+age+"-finished", "job"), "job").Ack(b.ctx))

	for range purged {
		b.send("/push/"+age+"-purged", strings.Repeat("x", 1<<20))
	}
	ids.Retried = fail(age+"-retried", 1)
	if status, _ := b.request(http.MethodDelete, "/admin/queues/"+age+"-purged?token="+b.token("", "/admin"), ""); status != http.StatusOK {
		b.t.Fatalf("the purge gets status %d", status)
	}
	return ids
}

func writeValues(b *broker, age string) *fixtureValues {
	const aCentury = 100 * 365 * 24 * time.Hour
	set := "/set/" + age
	ids := &fixtureValues{
		Plain: b.send(set+"/plain?token="+b.token("leela"), "plain"), Binary: b.sendBinary(set + "/binary"),
		Keyed: b.send(set+"/keyed?key=v", "keyed"), Swapped: b.send(set+"/swapped?if=none", "first"),
		Lasting: b.send(fmt.Sprint(set, "/lasting?ttl=", aCentury.Milliseconds()), "lasting"),
	}
	b.send(set+"/keyed?key=v", "a repeat")
	ids.Swapped = b.send(set+"/swapped?if="+ids.Swapped, "swapped")
	if status, _ := b.request(http.MethodPost, set+"/swapped?if=none", "refused"); status != http.StatusConflict {
		b.t.Fatalf("a set whose condition fails gets status %d", status)
	}

	for _, topic := range []string{"/deleted", "/tree", "/tree/leaf"} {
		ids.BeforeDeletions = b.send(set+topic, "doomed")
	}
	b.send(set+"/deleted?delete=1", "")
	b.send(set+"/tree?delete=1&tree=1", "")
	watcher := b.watchValues(age + "/expired")
	watcher.await("/multi/ok")
	b.send(set+"/expired?ttl=1", "doomed")
	watcher.await("gone=1")

	var err error
	ids.RevokedToken, err = jwt.Sign(jwt.Options{Secret: []byte(secret)}, auth.Grant{User: age, Allow: []string{"/"}, Expires: time.Now().Add(aCentury)})
	must(b.t, err)
	b.revoke(age)
	return ids
}

func writeSessions(b *broker, ids *fixtureIDs) {
	begin := func() (*socket, string) {
		m := b.dialMats("", `{"t":"SUB","eid":"early"}`)
		var welcome []struct{ SID string }
		must(b.t, json.Unmarshal([]byte(m.await("WELCOME")), &welcome))
		m.await("SUB_OK")
		return m, welcome[0].SID
	}
	m, sid := begin()
	m.write(`{"t":"SUB","eid":"removed"}`)
	m.await("SUB_OK")
	m.write(`{"t":"UNSUB","eid":"removed"}`, `{"t":"SUB","eid":"added"}`)
	m.await("SUB_OK")
	ids.Session = sid

	m, ids.EndedSession = begin()
	must(b.t, m.conn.Close(websocket.StatusGoingAway, ""))
	_, _, _ = b.dialMats(sid + "unknown").conn.Read(b.ctx) // which the broker asks other nodes about
}

// giveBack is for a job that was assigned as it was pushed.
func (s streams) giveBack(job string) {
	id, _ := backend.ParseID(job)
	items := s.items("jobs")
	push := items[slices.IndexFunc(items, func(item storedItem) bool { return item.entry == id.Seq>>20 })]
	op := codec.Writer{opReturn}
	op.ID(id)
	op.Fixed(push.writer)
	op.Uint(push.entry)
	s.add("jobs", op)
}

func (s streams) wantEveryKind() {
	jobs := s.items("jobs")
	for op := byte(1); op <= lastOp; op++ {
		if op != opWrite && !slices.ContainsFunc(jobs, func(item storedItem) bool { return item.data[0] == op }) {
			s.t.Fatalf("the jobs have no operation %d", op)
		}
	}
	if !slices.ContainsFunc(jobs, func(item storedItem) bool { return item.entry == jobs[0].entry && item.data[0] == opCheckpoint }) {
		s.t.Fatal("the jobs do not begin at a checkpoint")
	}
}

// A snapshot has records of every kind if the table then had values, tombstones and keys, as the old values see to.
func (s streams) wantEveryKindInTable() {
	items := s.items("table")
	for _, start := range [][]byte{{opSnapshot}, {opAsk}, {opWrite, 1}, {opWrite, 2}, {opWrite, 3}, {opWrite, 4}} {
		if !slices.ContainsFunc(items, func(item storedItem) bool { return bytes.HasPrefix(item.data, start) }) {
			s.t.Fatalf("the table has no item that begins with %v", start)
		}
	}
	if items[0].data[0] != opCheckpoint && items[1].data[0] != opCheckpoint {
		s.t.Fatal("the table does not begin at a checkpoint")
	}
}
