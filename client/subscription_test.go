package client_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/client"
	"github.com/hermod-broker/hermod/internal/dev/brokertest"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/proxy"
)

func TestMessageKeepsItsFacts(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		sub := r.subscribe("/sub/a b+%3F", plain)
		id := r.broker.Post("/pub/a%20b+%3F/é", "x\r\ny")
		if m := r.want(sub, "x\r\ny"); m.ID != id || m.Topic != "a b+?/é" || !m.Time.Equal(time.Now()) || m.Binary {
			r.t.Fatalf("received %+v", m)
		}
		r.send("/pub/a b+%3F", "\xff")
		_, err := r.SendBinary(r.ctx, "/pub/a b+%3F", []byte("text"))
		must(r.t, err)
		if !r.want(sub, "\xff").Binary || !r.want(sub, "text").Binary {
			r.t.Fatal("a binary body arrived as text")
		}
	})
}

func TestBadSubscriptionsHarmNoOther(t *testing.T) {
	withRig(t, hermod.Options{MaxSubscriptions: 1}, func(r *rig) {
		sub := r.subscribe("/sub/a", plain)
		for endpoint, want := range map[string]error{
			"/sub/%61": client.ErrConflict, "/sub/b": client.ErrTooMany, "/pub/a": client.ErrBadRequest, "news": client.ErrBadRequest,
			"/sub/a\r\nb": client.ErrBadRequest, "/sub/b?last=1&latest=1": client.ErrBadRequest, "/pull/b?last=1": client.ErrBadRequest,
			"/multi/stop/sub/a": client.ErrBadRequest, "/sub/": client.ErrBadRequest, "/nope/a": client.ErrBadRequest,
		} {
			_, err := r.Subscribe(r.ctx, endpoint, plain)
			wantError(r.t, err, want)
		}
		r.want(sub, r.post("/pub/a", 1, 0)...)
	})
}

func TestCutAnywhereInABacklog(t *testing.T) {
	start := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC) // of every bubble
	for name, options := range map[string]client.SubscribeOptions{"last": {Last: 5}, "latest": {Latest: true}, "since": {Since: start}} {
		for passing := 0; passing < 1200; passing += 130 {
			t.Run(fmt.Sprint(name, "/", passing), func(t *testing.T) {
				withRig(t, hermod.Options{}, func(r *rig) {
					bodies := r.post("/pub/a/#", 5, 200)
					r.proxy.CutAfter(passing)
					sub := r.subscribe("/sub/a", options)
					r.broker.Post("/pub/a", "marker")
					r.want(sub, append(bodies, "marker")...)
					r.wantConnections(2)
				})
			})
		}
	}
}

func TestLossComesInItsPlace(t *testing.T) {
	withRig(t, hermod.Options{Retain: time.Minute}, func(r *rig) {
		sub, quiet := r.subscribe("/sub/a", plain), r.subscribe("/sub/quiet", plain)
		r.send("/pub/a", "before")
		r.away(func() {
			r.broker.Post("/pub/a", "missed")
			time.Sleep(3 * time.Minute)
			r.broker.Post("/pub/a", "held")
		})
		r.send("/pub/quiet", "marker")
		r.want(sub, "before")
		r.wantLoss(sub, "expired")
		r.want(sub, "held")
		r.want(quiet, "marker")
	})
}

func TestAnotherHistoryIsALossAndRepeatsNoID(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		sub := r.subscribe("/sub/a", plain)
		r.want(sub, r.post("/pub/a", 3, 0)...)
		other := brokertest.StartInBubble(r.t, hermod.Options{})
		other.Post("/pub/a", "elsewhere")
		r.away(func() { r.proxy.Redirect(other.Pipe) })
		r.wantLoss(sub, "reset")
		r.want(sub, "elsewhere")

		r.away(func() { r.proxy.Redirect(r.broker.Pipe) })
		r.broker.Post("/pub/a", "back")
		r.wantLoss(sub, "reset")
		r.want(sub, "back")
	})
}

func TestSlowConsumerGetsAllAndStallsNothing(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		slow, other := r.subscribe("/sub/a", plain), r.subscribe("/sub/b", plain)
		time.Sleep(24 * time.Second)
		r.proxy.Stall(proxy.ToBroker) // so that frames and a tick come during the stop
		bodies := r.post("/pub/a", 40, 256<<10)
		time.Sleep(2 * time.Second)
		r.proxy.Stall(0)
		time.Sleep(time.Minute)
		for _, body := range bodies {
			r.want(slow, body)
			r.send("/pub/b", body)
			r.want(other, body)
		}
		r.send("/pub/a", "marker")
		r.want(slow, "marker")
		r.wantConnections(1)
	})
}

func TestSlowConsumerLeavesTheRestWithTheBroker(t *testing.T) {
	withRig(t, hermod.Options{Retain: time.Minute}, func(r *rig) {
		sub := r.subscribe("/sub/a", plain)
		bodies := r.post("/pub/a", 40, 256<<10)
		time.Sleep(3 * time.Minute)
		r.send("/pub/a", "marker")
		r.want(sub, bodies[:16]...) // 4 MiB
		r.wantLoss(sub, "expired")
		r.want(sub, "marker")
	})
}

func TestSubscribeReturnsBeforeABacklogLargerThanTheInbox(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		bodies := r.post("/pub/a", 40, 256<<10)
		sub := r.subscribe("/sub/a?last=39", plain)
		synctest.Wait()
		r.want(sub, bodies[1:]...)
	})
}

func TestSubscribingAgainAtOnce(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		first := r.subscribe("/sub/a", plain)
		r.proxy.Stall(proxy.ToClient)
		r.broker.Post("/pub/a", "for the first")
		must(r.t, first.Close())
		time.AfterFunc(time.Second, func() { r.proxy.Stall(0) })
		second := r.subscribe("/sub/a", plain)
		must(r.t, first.Close())
		r.want(second, r.post("/pub/a", 2, 0)...)
		_, err := first.Next(r.ctx)
		wantError(r.t, err, client.ErrClosed)
	})
}

func TestContextsEndOnlyTheirCalls(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		sub := r.subscribe("/sub/a", plain)
		r.away(func() {
			ctx, cancel := context.WithTimeout(r.ctx, time.Second)
			defer cancel()
			_, err := r.Subscribe(ctx, "/sub/b", plain)
			wantError(r.t, err, context.DeadlineExceeded)
			_, err = sub.Next(ctx)
			wantError(r.t, err, context.DeadlineExceeded)
		})
		r.subscribe("/sub/b", plain)
		r.want(sub, r.post("/pub/a", 1, 0)...)
	})
}

func TestEndedSubscriptionYieldsItsMessagesAndThenItsError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := dial(t, scripted(t, func(conn *websocket.Conn) {
			reply, _ := hear(conn)
			say(conn, "/multi/ok%s&id=1\r\n", reply)
			say(conn, "/multi/novelty/sub/a?id=9\r\n")
			say(conn, "/sub/a?id=2&from=ann\r\nlast")
			say(conn, "/multi/error/sub/a?code=forbidden&ended=1\r\nno longer")
			for reply != "" {
				reply, _ = hear(conn)
			}
		}), client.Options{})
		r := &rig{Client: c, t: t, ctx: t.Context()}
		sub := r.subscribe("/sub/a", plain)
		synctest.Wait()
		if m := r.want(sub, "last"); m.From != "ann" {
			t.Errorf("the message is from %q", m.From)
		}
		_, err := sub.Next(r.ctx)
		wantError(t, err, client.ErrForbidden)
	})
}

func TestPartialTellsOfAShortBacklog(t *testing.T) {
	withRig(t, hermod.Options{Retain: time.Minute}, func(r *rig) {
		r.send("/pub/a", "old")
		time.Sleep(2 * time.Minute)
		r.send("/pub/a", "new")
		for query, want := range map[string]bool{"": false, "last=1": false, "last=2": true} {
			sub := r.subscribe("/sub/a?"+query, plain)
			if partial, err := sub.Partial(r.ctx); err != nil || partial != want {
				r.t.Errorf("%q: partial is %t, %v", query, partial, err)
			}
			must(r.t, sub.Close())
		}
	})
}
