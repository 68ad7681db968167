package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/auth"
	"github.com/hermod-broker/hermod/auth/jwt"
	"github.com/hermod-broker/hermod/client"
)

// other is a second client of the broker, with a proxy of its own.
func (r *rig) other() *rig { return newRig(r.t, r.broker) }

func (r *rig) work(queue string, concurrency int, do func(context.Context, *client.Job) ([]byte, error)) *client.Worker {
	r.t.Helper()
	w, err := r.Work(r.ctx, queue, do, client.WorkOptions{Concurrency: concurrency})
	must(r.t, err)
	return w
}

// manual has the test end each run, whatever becomes of its context.
type manual chan *run

type run struct {
	*client.Job
	ctx context.Context
	end chan error
}

func (r *rig) workByHand(queue string, concurrency int) (*client.Worker, manual) {
	runs := make(manual, 100)
	return r.work(queue, concurrency, func(ctx context.Context, job *client.Job) ([]byte, error) {
		started := &run{job, ctx, make(chan error, 1)}
		runs <- started
		select {
		case err := <-started.end:
			return []byte("result"), err
		case <-r.ctx.Done():
			return nil, r.ctx.Err()
		}
	}), runs
}

// want returns the one run that starts within a minute.
func (m manual) want(t *testing.T, body string, try int) *run {
	t.Helper()
	if time.Sleep(time.Minute); len(m) != 1 {
		t.Fatalf("%d jobs have started; want %q", len(m), body)
	}
	started := <-m
	if string(started.Body) != body || started.Try != try {
		t.Fatalf("try %d of %q has started; want try %d of %q", started.Try, started.Body, try, body)
	}
	return started
}

func (m manual) wantNone(t *testing.T) {
	t.Helper()
	if time.Sleep(time.Minute); len(m) > 0 {
		started := <-m
		t.Fatalf("try %d of %q has started", started.Try, started.Body)
	}
}

func TestWorkerRunsPlainJobs(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		_, runs := r.workByHand("q", 0)
		_, err := r.Subscribe(r.ctx, "/pull/q", plain)
		wantError(r.t, err, client.ErrConflict)
		_, err = r.Work(r.ctx, "other", nil, client.WorkOptions{Concurrency: -1})
		wantError(r.t, err, client.ErrBadRequest)

		id := r.send("/push/q", "first")
		r.send("/push/q", "second")
		first := runs.want(r.t, "first", 1)
		if n, err := io.WriteString(first, "dropped"); n != 7 || err != nil || first.Call || first.ID != id {
			r.t.Fatalf("wrote %d bytes, %v, to %+v", n, err, first.Job)
		}
		first.end <- nil
		runs.want(r.t, "second", 1).end <- errors.New("once more")
		runs.want(r.t, "second", 2).end <- client.Failure{Reason: "no such file", Final: true}
		if dead := r.want(r.subscribe("/pull/q/dead", plain), "second"); dead.Reason != "no such file" {
			r.t.Errorf("the job died of %q", dead.Reason)
		}
		runs.wantNone(r.t)
	})
}

func TestWorkerKeepsItsJobAndItsAnswerThroughOutages(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		_, runs := r.workByHand("q", 1)
		r.post("/push/q", 2, 0)
		job := runs.want(r.t, "0", 1)
		for range 10 { // which takes the pause between dials to its longest
			r.away(func() { time.Sleep(5 * time.Second) })
			time.Sleep(3 * time.Second)
		}
		runs.wantNone(r.t)
		must(r.t, job.ctx.Err())
		r.away(func() {
			job.end <- nil
			time.Sleep(time.Second)
		})
		runs.want(r.t, "1", 1).end <- nil
		runs.wantNone(r.t)
	})
}

func TestJobThatIsLostEndsItsContextAndStillCounts(t *testing.T) {
	for concurrency, body := range map[int]string{1: "another job", 2: "the same job"} {
		t.Run(body, func(t *testing.T) {
			withRig(t, hermod.Options{}, func(r *rig) {
				_, runs := r.workByHand("q", concurrency)
				r.send("/push/q", "the same job")
				lost, try := runs.want(r.t, "the same job", 1), 2
				r.away(func() {
					if time.Sleep(time.Minute); concurrency == 1 {
						other := r.broker.Dial("/pull/q")
						other.Expect("the same job")
						other.Close()
						r.broker.Post("/push/q", body)
						try = 1
					}
				})
				runs.wantNone(r.t)
				wantError(r.t, context.Cause(lost.ctx), client.ErrNotFound)
				lost.end <- nil
				runs.want(r.t, body, try)
			})
		})
	}
}

func TestDrainWaitsForAnswersAndTakesNoMore(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		w, runs := r.workByHand("q", 2)
		caller := r.other()
		call := caller.call("q", "running", client.CallOptions{})
		job := runs.want(r.t, "running", 1)

		soon, cancel := context.WithTimeout(r.ctx, time.Minute)
		defer cancel()
		wantError(r.t, w.Drain(soon), context.DeadlineExceeded)
		wantError(r.t, w.Wait(r.ctx), client.ErrClosed)
		caller.send("/push/q", "left")
		r.away(func() { job.end <- nil })
		must(r.t, w.Drain(r.ctx))
		r.away(func() { must(r.t, r.Close()) }) // so that nothing can be said after Drain
		runs.wantNone(r.t)
		caller.wantEnd(call, "result")
		if left := caller.want(caller.subscribe("/pull/q", plain), "left"); left.Try != 1 {
			r.t.Errorf("the job that was left is on try %d", left.Try)
		}
	})
}

func TestCloseGivesJobsBackWithNoFailure(t *testing.T) {
	for _, closing := range []string{"worker", "client"} {
		t.Run(closing, func(t *testing.T) {
			withRig(t, hermod.Options{}, func(r *rig) {
				w, runs := r.workByHand("q", 1)
				r.send("/push/q?tries=1", "job")
				job, began := runs.want(r.t, "job", 1), time.Now()
				must(r.t, map[string]io.Closer{"worker": w, "client": r.Client}[closing].Close())
				wantError(r.t, context.Cause(job.ctx), client.ErrClosed)
				wantError(r.t, w.Drain(r.ctx), client.ErrClosed)
				other := r.other()
				if other.want(other.subscribe("/pull/q", plain), "job"); time.Since(began) > 0 {
					r.t.Errorf("the job came back after %v", time.Since(began))
				}
			})
		})
	}
}

func TestWriteWaitsForTheBroker(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		_, runs := r.workByHand("q", 1)
		caller, count := r.other(), &counter{n: 30, size: 100 << 10}
		call := caller.call("q", "", client.CallOptions{})
		job := runs.want(r.t, "", 1)
		var written atomic.Int64
		r.away(func() {
			go func() {
				for _, part := range count.parts() {
					fmt.Fprint(job, part, strings.Repeat(" ", count.size))
					written.Add(1)
				}
				job.end <- nil
			}()
			if synctest.Wait(); written.Load() != 10 {
				r.t.Errorf("%d parts of 100 KiB are waiting", written.Load())
			}
		})
		caller.wantParts(call, 1, count.parts()...)
		caller.wantEnd(call, "result")
	})
}

// expect reads a request, which must have this path and query, and returns what its answer repeats.
func expect(t *testing.T, conn *websocket.Conn, path, query string) string {
	t.Helper()
	_, message, _ := conn.Read(context.Background())
	line, _, _ := strings.Cut(string(message), "\r\n")
	reply, got, _ := strings.Cut(line, "&")
	if !strings.HasPrefix(reply, path+"?") || got != query {
		t.Errorf("the request is %q; want %s with %s", line, path, query)
	}
	return strings.TrimPrefix(reply, "/multi")
}

func TestWorkerRepeatsWhatWasNotStoredAndAnswersALaterTry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		done := make(chan struct{})
		p := scripted(t, func(conn *websocket.Conn) {
			say(conn, "/multi/ok%s\r\n", expect(t, conn, "/pull/q", "ack=1&hold=1&prefetch=1&timeout=30000"))
			say(conn, "/pull/q?id=a&try=1&call=1\r\n")
			say(conn, "/pull/q?id=a&try=2&call=1\r\n")
			for _, answer := range []string{"/multi/error%s&code=no_storage\r\n", "/multi/ok%s\r\n"} {
				part := expect(t, conn, "/multi/part/pull/q", "id=a&n=1&try=2")
				ack := expect(t, conn, "/multi/ack/pull/q", "id=a&n=1&try=2")
				say(conn, answer, part)
				say(conn, answer, ack)
				if strings.Contains(answer, "error") {
					say(conn, "/multi/ok%s\r\n", expect(t, conn, "/multi/touch/pull/q", "id=a&try=2"))
				}
			}
			close(done)
			hear(conn)
		})
		r, runs := &rig{Client: dial(t, p, client.Options{}), t: t, ctx: t.Context()}, 0
		r.work("q", 1, func(_ context.Context, job *client.Job) ([]byte, error) {
			runs++
			time.Sleep(time.Second)
			_, err := fmt.Fprint(job, "part")
			return nil, err
		})
		if <-done; runs != 1 {
			t.Errorf("the job ran %d times", runs)
		}
	})
}

func TestResultThatClosesTheConnectionIsNotRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var connections atomic.Int64
		reason := make(chan string, 1)
		p := scripted(t, func(conn *websocket.Conn) {
			first, _ := hear(conn)
			say(conn, "/multi/ok%s\r\n", strings.TrimPrefix(first, "/multi"))
			if connections.Add(1) == 1 {
				say(conn, "/pull/q?id=a&try=1&call=1\r\n")
				hear(conn)
				_ = conn.Close(websocket.StatusMessageTooBig, "")
				return
			}
			hear(conn) // the pull
			answer, body := hear(conn)
			reason <- answer + body
			hear(conn)
		})
		r := &rig{Client: dial(t, p, client.Options{}), t: t, ctx: t.Context()}
		r.work("q", 1, new(counter).do)
		if got := <-reason; !strings.HasPrefix(got, "/multi/nack/") || !strings.Contains(got, "too_large") {
			t.Errorf("the answer is %q", got)
		}
	})
}

func TestWorkerEndsWithItsClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, ctx: t.Context()}
		token, err := jwt.Sign(issuer, auth.Grant{Allow: []string{"/pull/q", "/call/q"}, Expires: time.Now().Add(time.Hour)})
		must(t, err)
		r.Client = dial(t, guarded(t), client.Options{Token: fixed(token)})
		_, err = r.Work(r.ctx, "other", nil, client.WorkOptions{})
		wantError(t, err, client.ErrForbidden)
		_, err = r.Call(r.ctx, "other", nil, client.CallOptions{})
		wantError(t, err, client.ErrForbidden)

		w, runs := r.workByHand("q", 1)
		call := r.call("q", "job", client.CallOptions{})
		job := runs.want(t, "job", 1)
		wantError(t, w.Wait(r.ctx), client.ErrUnauthorized)
		wantError(t, context.Cause(job.ctx), client.ErrUnauthorized)
		_, err = call.Result(r.ctx)
		wantError(t, err, client.ErrUnauthorized)
	})
}

func TestPanicFailsOnlyItsJob(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		_, err := r.Work(r.ctx, "q", func(_ context.Context, job *client.Job) ([]byte, error) {
			switch string(job.Body) {
			case "panic":
				panic("on purpose")
			case "exit":
				runtime.Goexit()
			}
			return job.Body, nil
		}, client.WorkOptions{})
		must(r.t, err)
		for _, c := range [][2]string{{"panic", "failed: panic: on purpose"}, {"exit", "failed: the worker's goroutine exited"}, {"sound", "<nil>"}} {
			call, err := r.Call(r.ctx, "q", []byte(c[0]), client.CallOptions{Tries: 1})
			must(r.t, err)
			if _, err := call.Result(r.ctx); fmt.Sprint(err) != c[1] {
				r.t.Errorf("%s: the error is %v", c[0], err)
			}
		}
	})
}
