package client_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/client"
	"github.com/hermod-broker/hermod/internal/brokertest/proxy"
)

func TestJobsAreKeptAliveUntilAnswered(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		jobs := r.subscribe("/pull/q", client.SubscribeOptions{Ack: true, Prefetch: 2, Timeout: time.Second})
		r.post("/push/q", 2, 0)
		inHand := r.want(jobs, "0")
		time.Sleep(time.Minute)
		must(r.t, inHand.Ack(r.ctx))
		wantError(r.t, inHand.Ack(r.ctx), client.ErrNotFound)

		for try := 1; try <= 2; try++ {
			job := r.want(jobs, "1")
			if job.Try != try {
				r.t.Fatalf("this is try %d; want %d", job.Try, try)
			}
			must(r.t, job.Nack(r.ctx))
		}
	})
}

func TestJobsOfALostConnectionComeAgainOnce(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		jobs := r.subscribe("/pull/q", client.SubscribeOptions{Ack: true, Prefetch: 3})
		r.post("/push/q", 2, 0)
		inHand := r.want(jobs, "0")
		r.away(func() {})
		wantError(r.t, inHand.Ack(r.ctx), client.ErrNotFound)
		r.send("/push/q", "marker")
		first, err := jobs.Next(r.ctx)
		must(r.t, err)
		second, err := jobs.Next(r.ctx)
		must(r.t, err)
		if first.ID == second.ID || first.Try != 2 || second.Try != 2 {
			r.t.Fatalf("received %+v and %+v; want the second try of each job", first, second)
		}
		r.want(jobs, "marker")
	})
}

func TestPlainJobIsNotRepeatedWhenItsAckIsLost(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		jobs := r.subscribe("/pull/q", plain)
		r.send("/push/q", "once")
		r.proxy.BlackHole(proxy.ToBroker)
		r.want(jobs, "once")
		r.away(func() {})
		r.send("/push/q", "marker")
		r.want(jobs, "marker")
	})
}

func TestClosingLosesNoJobThatNextHasNotReturned(t *testing.T) {
	for name, closeIt := range map[string]func(*rig, *client.Subscription){
		"subscription": func(r *rig, sub *client.Subscription) { must(r.t, sub.Close()) },
		"client": func(r *rig, _ *client.Subscription) {
			must(r.t, r.Close())
			r.Client = dial(r.t, r.proxy, client.Options{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, hermod.Options{}, func(r *rig) {
				r.post("/push/q", 2, 0)
				jobs := r.subscribe("/pull/q?prefetch=5", plain)
				synctest.Wait()
				r.want(jobs, "0")
				closeIt(r, jobs)
				time.Sleep(2 * time.Second)
				r.send("/push/q", "marker")
				r.want(r.subscribe("/pull/q", plain), "1", "marker")
			})
		})
	}
}

func TestJobInHandOutlivesItsSubscription(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		r.post("/push/q", 2, 0)
		jobs := r.subscribe("/pull/q?ack=1", plain)
		job := r.want(jobs, "0")
		must(r.t, jobs.Close())
		time.Sleep(time.Minute)
		must(r.t, job.Ack(r.ctx))
		if next := r.want(r.subscribe("/pull/q", plain), "1"); next.Try != 1 {
			r.t.Fatalf("the next job is on try %d", next.Try)
		}
	})
}

func TestUnreadJobThatTimesOutIsReplacedByItsNextTry(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		jobs := r.subscribe("/pull/q", client.SubscribeOptions{Prefetch: 2, Timeout: time.Second})
		r.proxy.Stall(proxy.ToBroker) // so that no touch arrives
		r.broker.Post("/push/q", "once")
		time.Sleep(2500 * time.Millisecond)
		if job := r.want(jobs, "once"); job.Try != 2 {
			r.t.Errorf("this is try %d, which the client no longer holds", job.Try)
		}
		r.proxy.Stall(0)
		r.send("/push/q", "marker")
		r.want(jobs, "marker")
	})
}
