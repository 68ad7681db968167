package client_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/client"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/proxy"
)

func (r *rig) sendAsync(endpoint, body string) *client.Pending {
	r.t.Helper()
	pending, err := r.SendAsync(r.ctx, endpoint, []byte(body))
	must(r.t, err)
	return pending
}

func TestSendIsNotRepeatedOnceItsKeyMayBeForgotten(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		sub := r.subscribe("/sub/a", plain)
		r.proxy.BlackHole(proxy.ToClient)
		doubtful := r.sendAsync("/pub/a", "taken")
		r.away(func() {
			r.sendAsync("/pub/a", "never written")
			time.Sleep(4*time.Minute + 30*time.Second)
		})
		_, err := doubtful.Wait(r.ctx)
		wantError(r.t, err, client.ErrUnavailable)
		r.want(sub, "taken", "never written")
	})
}

func TestSendBufferIsBounded(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		body := strings.Repeat(" ", 1<<20)
		r.away(func() {
			for range 7 {
				r.sendAsync("/pub/a", body)
			}
			ctx, cancel := context.WithTimeout(r.ctx, time.Second)
			defer cancel()
			_, err := r.SendAsync(ctx, "/pub/a", []byte(body))
			wantError(r.t, err, context.DeadlineExceeded)
		})
		r.send("/pub/a", body)
	})
}

func TestSendThatWasGivenUpIsNotSentLater(t *testing.T) {
	withRig(t, hermod.Options{}, func(r *rig) {
		sub := r.subscribe("/sub/a", plain)
		r.away(func() {
			ctx, cancel := context.WithTimeout(r.ctx, time.Second)
			defer cancel()
			_, err := r.Send(ctx, "/pub/a", []byte("late"))
			wantError(r.t, err, context.DeadlineExceeded)
		})
		r.send("/pub/a", "marker")
		r.want(sub, "marker")
	})
}

func TestRefusedSendsAreNoNetworkFault(t *testing.T) {
	withRig(t, hermod.Options{MaxMessage: 1000, QueueBytes: 1500}, func(r *rig) {
		r.send("/push/a", strings.Repeat("x", r.MaxBody()))
		for size, want := range map[int]error{1000: client.ErrQueueFull, 1001: client.ErrTooLarge, 1 << 20: client.ErrTooLarge} {
			_, err := r.Send(r.ctx, "/push/a", make([]byte, size))
			wantError(r.t, err, want)
		}
		_, err := r.Send(r.ctx, "/sub/a", nil)
		wantError(r.t, err, client.ErrBadRequest)
		r.send("/pub/a", "")
		r.wantConnections(1)
	})
}

func TestCloseForSizeFailsTheSendThatCausedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := dial(t, scripted(t, func(conn *websocket.Conn) {
			for reply, body := hear(conn); reply != ""; reply, body = hear(conn) {
				if len(body) > 100 {
					_ = conn.Close(websocket.StatusMessageTooBig, "")
				}
				say(conn, "/multi/sent%s&id=1\r\n", reply)
			}
		}), client.Options{})
		_, err := c.Send(t.Context(), "/pub/a", make([]byte, 500))
		wantError(t, err, client.ErrTooLarge)
		_, err = c.Send(t.Context(), "/pub/a", nil)
		must(t, err)
	})
}

func TestUnavailableSendIsRepeatedOnTheNextConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard atomic.Int32
		p := scripted(t, func(conn *websocket.Conn) {
			for reply, _ := hear(conn); reply != ""; reply, _ = hear(conn) {
				if heard.Add(1) == 1 {
					say(conn, "/multi/error%s&code=unavailable\r\n", reply)
				} else {
					say(conn, "/multi/sent%s&id=7\r\n", reply)
				}
			}
		})
		if id, err := dial(t, p, client.Options{}).Send(t.Context(), "/pub/a", nil); id != "7" || p.Accepted() != 2 {
			t.Fatalf("Send returned %q, %v after %d connections", id, err, p.Accepted())
		}
	})
}
