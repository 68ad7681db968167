package engine

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/hermod-broker/hermod/client"
)

func TestAReadOnlyDirectoryRefusesOnlyJobs(t *testing.T) {
	t.Parallel()
	s := newSite(t, smallDisk(t, t.TempDir(), 8<<20))
	remount := func(flags uintptr) { must(t, syscall.Mount("tmpfs", s.Dir, "tmpfs", syscall.MS_REMOUNT|flags, "")) }
	remount(syscall.MS_RDONLY)
	b := s.start()
	b.expectNoStorage("read-only file system")
	remount(0)
	id := b.pushOnceItCan("job")
	b.stop()

	remount(syscall.MS_RDONLY) // now with jobs in it
	b = s.start()
	b.expectNoStorage("not writable")
	jobs := b.pull()
	remount(0)
	b.expect(jobs, id, "job")
}

func TestAFullDiskRefusesSetsButNoReadAndClosesNoWatcher(t *testing.T) {
	t.Parallel()
	s, body := newSite(t, smallDisk(t, t.TempDir(), 1<<20)), strings.Repeat("x", 50_000)
	b := s.start()
	watcher := b.watchValues("small")
	small := b.send("/set/small", "value")
	watcher.await(small)
	answered := b.fillWithValues(body)
	b.expectNoStorage("no space left")
	b.expectValue("small", small, "value")
	b.watchValues("small").await(small)

	resize(t, s.Dir, 64<<20)
	watcher.await(b.sendOnceItCan("/set/small", "later"))
	for topic, id := range answered {
		b.expectValue(topic, id, body)
	}
}

func TestValuesOnAFullDataDiskCanBeRead(t *testing.T) {
	t.Parallel()
	b, body := startBroker(t, "--data", smallDisk(t, t.TempDir(), 1<<20)), strings.Repeat("x", 50_000)
	answered := b.fillWithValues(body)
	b.AwaitLog("make room")
	for topic, id := range answered {
		b.expectValue(topic, id, body)
	}
}

// fillWithValues sets values until one is refused, and returns the ids by topic.
func (b *broker) fillWithValues(body string) map[string]string {
	answered := map[string]string{}
	for {
		topic := fmt.Sprint("large/", len(answered))
		id, refusal := b.try(b.ctx, "/set/"+topic, body)
		if id == "" && len(answered) > 0 && strings.HasPrefix(refusal, "503 ") {
			return answered
		} else if answered[topic] = id; id == "" {
			b.t.Fatalf("%s got %q", topic, refusal)
		}
	}
}

func TestAFullDiskRefusesOnlyJobsAndOnlyUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]bool{"running": false, "restarted while full": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, body := newSite(t, smallDisk(t, t.TempDir(), 1<<20)), strings.Repeat("x", 50_000)
			b := s.start("--log-level", "debug") // at which no line is throttled
			news := b.subscribe("/sub/news", client.SubscribeOptions{})
			var answered []string
			for id, _ := b.try(b.ctx, "/push/q", body); id != ""; id, _ = b.try(b.ctx, "/push/q", body) {
				answered = append(answered, id)
			}
			if len(answered) == 0 {
				t.Fatalf("no job was stored:\n%s", b.Stderr())
			}
			b.expectNoStorage("no space left")
			b.expect(news, b.send("/pub/news", "still there"), "still there")
			if restart {
				b.kill()
				b = s.start("--log-level", "debug")
			}
			for range 3 { // each opens the directory anew
				failures := strings.Count(b.Stderr(), "values are refused")
				eventually(t, "the broker has tried again", func() bool {
					b.expectNoStorage("no space left")
					return strings.Count(b.Stderr(), "values are refused") > failures
				})
			}

			resize(t, s.Dir, 64<<20)
			last, jobs := b.pushOnceItCan("last"), b.pull()
			for _, id := range answered {
				b.expect(jobs, id, body)
			}
			b.expect(jobs, last, "last")
		})
	}
}
