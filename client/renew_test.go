package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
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
	"github.com/hermod-broker/hermod/internal/dev/brokertest"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/proxy"
)

// granting returns a client whose token function takes a moment, and grants all that is wanted and not secret.
func granting(t *testing.T) (r *rig, calls *atomic.Int32) {
	calls = new(atomic.Int32)
	p := guarded(t)
	c := dial(t, p, client.Options{Token: func(ctx context.Context) (string, error) {
		allow := slices.DeleteFunc(client.Endpoints(ctx), func(e string) bool { return strings.Contains(e, "secret") })
		unique := fmt.Sprint("/sub/call/", calls.Add(1))
		time.Sleep(10 * time.Millisecond)
		return jwt.Sign(issuer, auth.Grant{Allow: append(allow, unique), Expires: time.Now().Add(time.Hour)})
	}})
	return &rig{Client: c, t: t, ctx: t.Context(), proxy: p}, calls
}

func TestForbiddenRequestIsRepeatedOnceWithANewToken(t *testing.T) {
	for name, request := range map[string]func(r *rig, topic string) error{
		"send": func(r *rig, topic string) error {
			_, err := r.Send(r.ctx, "/pub/"+topic, nil)
			return err
		},
		"subscribe": func(r *rig, topic string) error {
			_, err := r.Subscribe(r.ctx, "/pull/"+topic, plain)
			return err
		},
		"get": func(r *rig, topic string) error {
			_, _, err := r.Get(r.ctx, topic)
			return err
		},
		"watch": func(r *rig, topic string) error {
			_, err := r.Watch(r.ctx, topic)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, calls := granting(t)
				must(t, request(r, "room 1"))
				wantError(t, request(r, "secret"), client.ErrForbidden)
				if calls.Load() != 3 {
					t.Fatalf("the function was called %d times; want 3", calls.Load())
				}
			})
		})
	}
}

func TestSendsKeepTheirOrderAcrossANewToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, calls := granting(t)
		sub := r.subscribe("/sub/a", plain)
		r.proxy.Slow(time.Millisecond)
		var bodies []string
		for i := range 100 {
			bodies = append(bodies, strconv.Itoa(i))
			_, err := r.SendAsync(r.ctx, "/pub/a", []byte(bodies[i]))
			must(t, err)
			time.Sleep(300 * time.Microsecond)
		}
		r.want(sub, bodies...)
		for range 3 {
			r.send("/pub/b", "")
			r.send("/pub/a", "")
		}
		if r.proxy.Slow(0); calls.Load() != 4 {
			t.Fatalf("the function was called %d times; want once, and once for each endpoint", calls.Load())
		}
		time.Sleep(time.Second) // the proxy's last pause
	})
}

func TestWatchOutlastsARevocation(t *testing.T) {
	for revocation, staleFor := range map[string]time.Duration{`{"user":"fry"}`: 5 * time.Second, `{"user":"fry","topics":["d"]}`: 0} {
		synctest.Test(t, func(t *testing.T) {
			const key = "the-key-of-the-admin"
			authorizer, err := jwt.New(issuer)
			must(t, err)
			t.Cleanup(authorizer.Close)
			b := brokertest.StartInBubble(t, hermod.Options{Authorizer: authorizer, AdminKey: key})
			cached, revoked := "", time.Now().Add(time.Minute)
			c := dial(t, proxy.StartInBubble(t, b.Pipe), client.Options{Token: func(context.Context) (token string, err error) {
				if cached == "" || !time.Now().Before(revoked.Add(staleFor)) {
					cached, err = jwt.Sign(issuer, auth.Grant{User: "fry", Allow: []string{"/get/d", "/set/d"}, Expires: time.Now().Add(time.Hour)})
				}
				return cached, err
			}})
			r := &rig{Client: c, t: t, ctx: t.Context()}
			w := r.watch("d")
			r.wantMap(w, "")

			time.Sleep(time.Until(revoked))
			if answer := b.Do("POST", "/admin/revocations", revocation, "Authorization", "Bearer "+key); answer.Status != 200 {
				t.Fatalf("%+v", answer)
			}
			r.set("d/a", "1")
			r.wantMap(w, "d/a=1", "d/a")
			if v, _, err := r.Get(r.ctx, "d/a"); err != nil || v.From != "fry" {
				t.Fatalf("the value is %+v, %v", v, err)
			}
		})
	}
}

func TestRefreshThatFailsKeepsTheToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		away, calls := errors.New("the issuer is away"), 0
		r := &rig{t: t, ctx: t.Context(), Client: dial(t, guarded(t), client.Options{Token: func(ctx context.Context) (string, error) {
			switch calls++; calls {
			case 1:
				return mint(ctx)
			case 2:
				return "no token at all", nil
			}
			return "", away
		}})}
		wantError(t, r.Refresh(r.ctx), client.ErrUnauthorized)
		wantError(t, r.Refresh(r.ctx), away)
		_, err := r.Send(r.ctx, "/pub/b", nil)
		wantError(t, err, client.ErrForbidden)
		r.send("/pub/a", "")
	})
}

func TestRevokedTokenIsTriedForAWhile(t *testing.T) {
	for staleFor, want := range map[time.Duration]error{20 * time.Second: nil, time.Hour: client.ErrUnauthorized} {
		synctest.Test(t, func(t *testing.T) {
			var revoked atomic.Bool
			p, began := scripted(t, func(conn *websocket.Conn) {
				reply, token := hear(conn)
				if token == "old" && revoked.Swap(true) {
					say(conn, "/multi/error%s&code=unauthorized\r\nthe token was revoked", reply)
					return
				}
				say(conn, "/multi/ok%s\r\n", reply)
				for reply, _ = hear(conn); reply != "" && token != "old"; reply, _ = hear(conn) {
					say(conn, "/multi/sent%s&id=1\r\n", reply)
				}
				_ = conn.Close(4001, "revoked")
			}), time.Now()
			c := dial(t, p, client.Options{Token: func(context.Context) (string, error) {
				if time.Since(began) < staleFor {
					return "old", nil
				}
				return "new", nil
			}})
			_, err := c.Send(t.Context(), "/pub/a", nil)
			if wantError(t, err, want); time.Since(began) > time.Minute {
				t.Fatalf("it took %v", time.Since(began))
			}
		})
	}
}

func TestRateOfATokenIsAdopted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := scripted(t, func(conn *websocket.Conn) {
			for reply, body := hear(conn); reply != ""; reply, body = hear(conn) {
				say(conn, "/multi/ok%s&%s\r\n", reply, body)
			}
		})
		var token atomic.Value
		token.Store("max_rate=2")
		r := &rig{t: t, ctx: t.Context(), Client: dial(t, p, client.Options{Token: func(context.Context) (string, error) {
			return token.Load().(string), nil
		}})}
		for _, step := range []struct {
			token       string
			least, most time.Duration
		}{
			{"max_rate=2", 9 * time.Second, 13 * time.Second},
			{"silent=1", 9 * time.Second, 13 * time.Second},
			{"max_rate=0", 0, 0},
			{"max_rate=10", time.Second, 3 * time.Second},
		} {
			token.Store(step.token)
			must(t, r.Refresh(r.ctx))
			time.Sleep(time.Minute)
			began := time.Now()
			for range 20 {
				r.send("/pub/a", "")
			}
			if took := time.Since(began); took < step.least || took > step.most {
				t.Errorf("with %s, 20 sends took %v", step.token, took)
			}
		}
	})
}
