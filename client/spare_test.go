package client_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/client"
)

func TestLaterSubscriptionsShareConnectionsAndAreBounded(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		var subs []*client.Subscription
		for range 9 {
			subs = append(subs, r.subscribe("/sub/a?last=0", plain))
			r.subscribe("/sub/b?last=0", plain)
		}
		_, err := r.Subscribe(r.ctx, "/sub/a?last=0", plain)
		wantError(r.t, err, client.ErrTooMany)
		must(r.t, subs[4].Close())
		subs[4] = r.subscribe("/sub/a?last=0", plain)
		r.wantConnections(9)

		r.post("/pub/a", 2, 0)
		for _, sub := range subs {
			r.want(sub, "0")
		}
		must(r.t, r.Close())
		for _, sub := range subs {
			_, err := sub.Next(r.ctx)
			wantError(r.t, err, client.ErrClosed)
		}
		synctest.Wait()
		if open := r.proxy.Open(); open != 0 {
			r.t.Errorf("%d connections outlast the client", open)
		}
	})
}

func TestLaterSubscriptionWaitsOutARefusedDialAndHoldsUpNoOther(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		first := r.subscribe("/sub/a", plain)
		r.proxy.Refuse(true)
		time.AfterFunc(time.Minute, func() { r.proxy.Refuse(false) })
		slow := r.subscribe("/sub/a?last=0", plain)
		bodies := r.post("/pub/a", 40, 256<<10)
		r.want(first, bodies...)
		r.want(slow, bodies...)
	})
}
