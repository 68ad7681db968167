package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hermod-broker/hermod/client"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/binary"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/freeport"
)

func TestAllThatWasAnsweredSurvivesSIGKILL(t *testing.T) {
	t.Parallel()
	args := []string{"--data", t.TempDir()}
	b := startBroker(t, args...)
	first, keyed := b.send("/pub/news", "first"), b.send("/pub/news?key=k", "keyed")
	done, out, waiting := b.send("/push/work", "done"), b.send("/push/work", "out"), b.send("/push/work?key=j", "waiting")
	worker := b.subscribe("/pull/work", client.SubscribeOptions{Ack: true})
	must(t, b.expect(worker, done, "done").Ack(b.ctx))
	b.expect(worker, out, "out")
	b.kill()

	b = startBroker(t, args...)
	if b.send("/pub/news?key=k", "again") != keyed || b.send("/push/work?key=j", "again") != waiting {
		t.Error("a key was forgotten")
	}
	news := b.subscribe("/sub/news", client.SubscribeOptions{After: first})
	b.expect(news, keyed, "keyed")
	b.expect(news, b.send("/pub/news", "marker"), "marker")

	worker = b.subscribe("/pull/work", client.SubscribeOptions{Ack: true, Prefetch: 9})
	b.expect(worker, out, "out")
	b.expect(worker, waiting, "waiting")
	b.expect(worker, b.send("/push/work", "marker"), "marker")
	for line := range strings.Lines(b.Stderr()) {
		// Only a slow disk has it say these.
		if !strings.Contains(line, `msg="not ready" `) && !strings.Contains(line, `msg="ready: the log is within reach"`) {
			t.Errorf("the broker is not quiet: %s", line)
		}
	}
}

func TestLargestBodySurvivesARestart(t *testing.T) {
	t.Parallel()
	args, body := []string{"--data", t.TempDir(), "--max-message", "16MiB"}, strings.Repeat("x", 16<<20)
	b := startBroker(t, args...)
	id := b.send("/pub/news", body)
	b.kill()
	b = startBroker(t, args...)
	b.expect(b.subscribe("/sub/news", client.SubscribeOptions{Last: 1}), id, body)
}

func TestRetentionChangesOnARestart(t *testing.T) {
	t.Parallel()
	dir, body := t.TempDir(), strings.Repeat("x", 64<<10)
	var b *broker
	restart := func(args ...string) {
		if b != nil {
			b.kill()
		}
		b = startBroker(t, append(args, "--data", dir)...)
	}
	fill := func(topic string) (ids []string) {
		for range 24 {
			ids = append(ids, b.send("/pub/"+topic, body))
		}
		return ids
	}
	wantLoss := func(topic, after string) {
		t.Helper()
		if m, err := b.subscribe("/sub/"+topic, client.SubscribeOptions{After: after}).Next(b.ctx); !errors.Is(err, client.ErrLost) {
			t.Errorf("after %s came %s, %v; want a loss", after, m.ID, err)
		}
	}

	restart()
	old := fill("old")
	restart("--retain-bytes", "1MiB")
	if kept := b.window("old"); len(kept) == 0 || len(kept) > 16 || !slices.Equal(kept, old[len(old)-len(kept):]) {
		t.Errorf("1 MiB keeps %v of %v", kept, old)
	}
	wantLoss("old", old[0])

	// More than the disk has: the cap is not set aside.
	restart("--retain-bytes", "100TiB", "--retain", "1000h")
	recent := fill("new")
	if kept := b.window("new"); !slices.Equal(kept, recent) {
		t.Errorf("100 TiB keep %v of %v", kept, recent)
	}

	// The stream outlasts the window, so what expired is still there to be misread.
	restart("--retain", "1s")
	eventually(t, "the messages have expired", func() bool { return b.window("new") == nil })
	restart("--retain", "1s")
	if kept := fmt.Sprint(b.window("old"), b.window("new")); kept != "[] []" {
		t.Errorf("expired messages are back: %s", kept)
	}
	wantLoss("new", recent[0])
}

func TestTheFirstHoldOutlastsAShutdownThatFollowsAtOnce(t *testing.T) {
	t.Parallel()
	for _, storage := range []string{"--data", "--home"} {
		for range 3 {
			args := []string{storage, t.TempDir(), "--linger=1h", "-l", "http://" + freeport.Reserve(t)}
			b := watch(t, binary.Command{Args: append([]string{"broker"}, args...)}.Start(t)).awaitReady()
			id, worker := b.send("/push/q", "job"), b.dialHolder("w")
			worker.ask("/pull/q?ack=1&hold=1", "")
			worker.await("/pull/q?id=" + id)
			began := time.Now()
			b.Signal(syscall.SIGTERM)
			_ = worker.conn.CloseNow()
			if b.Wait(); time.Since(began) >= 3*time.Second {
				t.Skip("the disk was so slow that the broker did not wait for it")
			}
			b = watch(t, binary.Command{Args: append([]string{"broker"}, args...)}.Start(t)).awaitReady()
			b.dialHolder("w").ask("/multi/touch/pull/q?try=1&id="+id, "")
			b.kill()
		}
	}
}
