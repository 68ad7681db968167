package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/backendtest"
	"github.com/hermod-broker/hermod/client"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/binary"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/freeport"
	"github.com/hermod-broker/hermod/internal/wire"
)

func TestHybridKeepsTheRules(t *testing.T) {
	t.Parallel()
	backendtest.Run(t, func(t *testing.T) []backend.Backend {
		return []backend.Backend{Hybrid(filepath.Join(t.TempDir(), "jobs"), slog.Default())}
	})
}

// site is a port and a working directory, on which a broker runs with no storage flag.
type site struct {
	t *testing.T
	binary.Command
	jobs string // the directory that it is to use
}

func newSite(t *testing.T, dir string, env ...string) *site {
	address := freeport.Several(t, 1)[0]
	return &site{
		t, binary.Command{Args: []string{"broker", "-l", "http://" + address}, Dir: dir, Env: env},
		filepath.Join(dir, "hermod-data", address[strings.LastIndexByte(address, ':')+1:]),
	}
}

func (s *site) start(args ...string) *broker {
	s.t.Helper()
	command := s.Command
	command.Args = append(slices.Clone(command.Args), args...)
	return watch(s.t, command.Start(s.t)).awaitReady()
}

func (b *broker) stop() {
	b.t.Helper()
	if b.Signal(syscall.SIGTERM); b.Wait() != 0 {
		b.t.Fatalf("the broker failed as it stopped:\n%s", b.Stderr())
	}
}

// try returns the id of a send that is accepted, or else the refusal or the error.
func (b *broker) try(ctx context.Context, path, body string) (id, refusal string) {
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, b.URL+path, strings.NewReader(body))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.Header.Get("Hermod-Id"), fmt.Sprint(response.StatusCode, " ", string(text))
}

// expectNoStorage also checks that pub/sub is served.
func (b *broker) expectNoStorage(cause string) {
	b.t.Helper()
	for _, path := range []string{"/push/q", "/set/a", "/push/q"} {
		_, refusal := b.try(b.ctx, path, strings.Repeat("x", 50_000))
		for _, want := range []string{"503 no_storage: ", cause, "--data", "--memory"} {
			if !strings.Contains(refusal, want) {
				b.t.Fatalf("%s got %q, want %q in it", path, refusal, want)
			}
		}
	}
	b.expect(b.subscribe("/sub/served", client.SubscribeOptions{}), b.send("/pub/served", "news"), "news")
	b.dialMats("", `{"t":"SUB","eid":"served"}`).await("SUB_OK")
	if status, _ := b.request(http.MethodGet, "/metrics", ""); status != http.StatusOK || !b.ready() {
		b.t.Errorf("/metrics gives %d, and /readyz passes: %t", status, b.ready())
	}
}

func (b *broker) pushOnceItCan(body string) (id string) {
	b.t.Helper()
	return b.sendOnceItCan("/push/q", body)
}

func (b *broker) sendOnceItCan(path, body string) (id string) {
	b.t.Helper()
	eventually(b.t, "a send is stored", func() bool {
		id, _ = b.try(b.ctx, path, body)
		return id != ""
	})
	return id
}

func (b *broker) pull() *client.Subscription {
	b.t.Helper()
	return b.subscribe("/pull/q", client.SubscribeOptions{Ack: true, Prefetch: 100})
}

func TestJobsOutliveABrokerWithNoFlags(t *testing.T) {
	t.Parallel()
	s := newSite(t, t.TempDir())
	b := s.start()
	if !strings.Contains(b.Stdout(), "Jobs and values are kept in "+s.jobs+"\n") {
		t.Errorf("%s is not named in:\n%s", s.jobs, b.Stdout())
	}
	first := b.send("/push/q?key=k", "first")
	b.kill()

	b = s.start()
	if again := b.send("/push/q?key=k", "repeat"); again != first {
		t.Errorf("the repeat has the id %s, want %s", again, first)
	}
	second := b.send("/push/q", "second")
	b.stop()

	b = startBroker(t, "--data", s.jobs)
	third := b.send("/push/q", "third")
	b.stop()

	b = s.start()
	jobs := b.pull()
	b.expect(jobs, first, "first")
	b.expect(jobs, second, "second")
	b.expect(jobs, third, "third")
}

func TestABrokerThatStoresNothingWritesNothing(t *testing.T) {
	t.Parallel()
	for name, run := range map[string]func(*site){
		"pub/sub, pullers and readers of values": func(s *site) {
			b := s.start("--admin-key", secret)
			b.pull()
			b.watchValues("a").await("/multi/ok")
			b.send("/pub/news", "")
			b.expectValue("a", "", "")
			for _, target := range []string{"GET /metrics", "GET /admin/revocations", "GET /admin/topics", "DELETE /admin/queues/q"} {
				method, path, _ := strings.Cut(target, " ")
				if status, _ := b.request(method, path+"?token="+url.QueryEscape(secret), ""); status != http.StatusOK {
					s.t.Errorf("%s: status %d", target, status)
				}
			}
			b.stop()
		},
		"--memory": func(s *site) { s.start("--memory").send("/push/q", "") },
		"port 0": func(s *site) {
			s.Args, s.Env = brokerWith().Args, []string{"STATE_DIRECTORY=" + s.Dir}
			s.start().send("/push/q", "")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, t.TempDir())
			run(s)
			if files, err := os.ReadDir(s.Dir); err != nil || len(files) > 0 {
				t.Errorf("the working directory has %v, with the error %v", files, err)
			}
		})
	}
}

func TestMemoryGoesWithNoOtherStorage(t *testing.T) {
	t.Parallel()
	for _, other := range [][]string{{"--data", t.TempDir()}, {"--nats", "nats://127.0.0.1:1"}, {"--upstream", "http://127.0.0.1:1", "--link-secret", secret}} {
		wantRefusal(t, append(other, "--memory"), 2, "--memory")
	}
}

func TestTheDirectoryOfTheJobsFollowsTheSettings(t *testing.T) {
	t.Parallel()
	other := t.TempDir()
	socket := filepath.Join(other, "a.sock")
	for want, change := range map[string]func(*site){
		other + "/state":              func(s *site) { s.Env = []string{"STATE_DIRECTORY=" + other + "/state:/nowhere"} },
		other + "/hermod-data/":       func(s *site) { s.Args = append(s.Args, "--home", other) },
		other + "/hermod-data/a.sock": func(s *site) { s.Args = []string{"broker", "--home", other, "-l", "http+unix://" + socket} },
	} {
		s := newSite(t, t.TempDir())
		change(s)
		if got := s.Start(t).Stdout(); !strings.Contains(got, "Jobs and values are kept in "+want) {
			t.Errorf("%s is not named in:\n%s", want, got)
		}
	}
}

func TestAChangeOfPortStrandsNothingUnseen(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	former, running := newSite(t, dir), newSite(t, dir)
	running.start().send("/push/q", "")
	b := former.start()
	b.send("/push/q", "")
	b.kill()
	if got := newSite(t, dir).start().Stdout(); !strings.Contains(got, "No broker has "+former.jobs) || strings.Contains(got, running.jobs) {
		t.Errorf("want %s named, and not %s, in:\n%s", former.jobs, running.jobs, got)
	}
}

func TestASecondBrokerOnTheDirectoryServesMessagesAndTakesOver(t *testing.T) {
	t.Parallel()
	for name, takeOver := range map[string]func(*broker){
		"for a push":   func(b *broker) { b.pushOnceItCan("later") },
		"for a puller": func(*broker) {},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			state := "STATE_DIRECTORY=" + t.TempDir()
			first, second := newSite(t, t.TempDir(), state).start(), newSite(t, t.TempDir(), state).start()
			id := first.send("/push/q", "job")
			second.expectNoStorage("locked by another process")
			jobs := second.pull()
			first.stop()
			takeOver(second)
			second.expect(jobs, id, "job")
		})
	}
}

func TestASecondBrokerOpensTheDirectoryUnaskedOnceItIsFree(t *testing.T) {
	t.Parallel()
	state := "STATE_DIRECTORY=" + t.TempDir()
	first, second := newSite(t, t.TempDir(), state).start(), newSite(t, t.TempDir(), state).start()
	first.send("/push/q", "job")
	second.expectNoStorage("locked by another process")
	first.stop()
	second.AwaitLog("stored again")
}

func TestADirectoryThatCannotBeMadeIsTriedAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t, t.TempDir())
	obstacle := filepath.Dir(s.jobs)
	must(t, os.WriteFile(obstacle, nil, 0o600))
	b := s.start()
	b.expectNoStorage("not a directory")
	b.AwaitLog("values are refused")

	c := b.dial()
	for range 2 { // and no fence turns the second into a refusal that the client would repeat
		if _, err := c.Send(b.ctx, "/push/q", nil); !errors.Is(err, wire.NoStorage) {
			t.Fatalf("a send on /multi got %v", err)
		}
	}
	must(t, os.Remove(obstacle))
	b.expect(b.pull(), b.pushOnceItCan("job"), "job")
}

func TestADirectoryThatIsDeletedSwallowsNoLaterJob(t *testing.T) {
	t.Parallel()
	s := newSite(t, t.TempDir())
	b := s.start()
	b.send("/push/q", "deleted")
	must(t, os.Rename(s.jobs, filepath.Join(s.Dir, "bin"))) // which, unlike deleting, no write can race with
	id := b.pushOnceItCan("later")
	b.AwaitLog("deleted or moved")
	b.kill()
	b = s.start()
	b.expect(b.pull(), id, "later")
}

func TestADataDirectoryThatIsDeletedTakesNoSendAndIsNotReady(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"/pub/a", "/push/a", ""} {
		dir := filepath.Join(t.TempDir(), "data")
		b := startBroker(t, "--data", dir)
		must(t, os.Rename(dir, dir+".bin"))
		if path != "" { // or else it must notice by itself
			if _, answer := b.try(b.ctx, path, "swallowed"); !strings.HasPrefix(answer, "503 ") {
				t.Errorf("%s got %q", path, answer)
			}
		}
		if b.AwaitLog("deleted or moved"); b.ready() {
			t.Error("the broker is ready")
		}
	}
}

func TestQueuesThatCannotBeReadAreNotShownAsEmpty(t *testing.T) {
	t.Parallel()
	state := "STATE_DIRECTORY=" + t.TempDir()
	newSite(t, t.TempDir(), state).start().send("/push/q", "job")
	b := newSite(t, t.TempDir(), state).start("--admin-key", secret)
	if status, _ := b.request(http.MethodGet, "/admin/stats?token="+url.QueryEscape(secret), ""); status != http.StatusServiceUnavailable {
		t.Errorf("/admin/stats gives %d", status)
	}
}

// ledger is what clients were told about jobs.
type ledger struct {
	mu                sync.Mutex
	sent, seen, acked map[string]bool
}

func (l *ledger) note(set map[string]bool, id string) (wasAcked bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	wasAcked = l.acked[id]
	set[id] = true
	return wasAcked
}

// work acknowledges jobs until ctx ends or it has had the one called last.
func (l *ledger) work(ctx context.Context, t *testing.T, jobs *client.Subscription, last string) {
	for {
		m, err := jobs.Next(ctx)
		if err != nil {
			return
		}
		if l.note(l.seen, m.ID) {
			t.Errorf("%s came again after its ack was confirmed", m.ID)
		}
		if m.Ack(ctx) == nil {
			l.note(l.acked, m.ID)
		}
		if m.ID == last {
			return
		}
	}
}

// The first kill of each round comes while the directory is being made, or soon after.
func TestKillsAtAnyMomentLoseNoJobAndUndoNoAck(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	for range 4 {
		s, l := newSite(t, t.TempDir()), &ledger{sent: map[string]bool{}, seen: map[string]bool{}, acked: map[string]bool{}}
		for kill := range 4 {
			b := s.start()
			ctx, cancel := context.WithCancel(b.ctx)
			var clients sync.WaitGroup
			c := b.dial()
			jobs, err := c.Subscribe(ctx, "/pull/q", client.SubscribeOptions{Ack: true, Prefetch: 4})
			must(t, err)
			clients.Go(func() { l.work(ctx, t, jobs, "") })
			for range 3 {
				clients.Go(func() {
					for ctx.Err() == nil {
						if id, _ := b.try(ctx, "/push/q", "job"); id != "" {
							l.note(l.sent, id)
						}
					}
				})
			}
			time.Sleep(time.Duration(random.Int64N(int64(30*time.Millisecond) << kill)))
			b.kill()
			cancel()
			clients.Wait()
			c.Close()
		}

		b := s.start()
		l.work(b.ctx, t, b.pull(), b.send("/push/q", "last"))
		for id := range l.sent {
			if !l.seen[id] {
				t.Fatalf("%s was answered, and is lost", id)
			}
		}
		b.stop()
	}
}

func TestRestartsAreNoFailuresOfAJob(t *testing.T) {
	t.Parallel()
	s := newSite(t, t.TempDir())
	b := s.start()
	id := b.send("/push/q", "long")
	for try := 1; try <= 12; try++ {
		c := b.dial()
		jobs, err := c.Subscribe(b.ctx, "/pull/q", client.SubscribeOptions{Ack: true})
		must(t, err)
		m := b.expect(jobs, id, "long")
		if m.Try != try {
			t.Fatalf("got try %d, want %d", m.Try, try)
		}
		if try == 11 { // the first failure, which must not be the last
			must(t, m.Nack(b.ctx))
			b.expect(jobs, id, "long")
			return
		}
		if try%2 == 0 {
			b.kill()
		} else {
			b.stop()
		}
		c.Close()
		b = s.start()
	}
}

// Each entry of the stream is one sync, and a job's id has the number of its entry.
func TestAJobCostsOneSyncForItsPushAndOneForItsAck(t *testing.T) {
	t.Parallel()
	b := newSite(t, t.TempDir()).start()
	jobs := b.subscribe("/pull/q", client.SubscribeOptions{Ack: true})
	var entries []uint64
	for before := uint64(0); len(entries) < 50; {
		text := b.send("/push/q", "job")
		must(t, b.expect(jobs, text, "job").Ack(b.ctx))
		id, _ := backend.ParseID(text)
		entries, before = append(entries, id.Seq>>20-before), id.Seq>>20
	}
	// The start takes some, and a machine that stalls has ticks come between.
	if slices.Sort(entries); entries[len(entries)*4/5] > 2 {
		t.Errorf("the jobs took %v entries", entries)
	}
}
