package e2e_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/auth"
	"github.com/hermod-broker/hermod/backend"
	bt "github.com/hermod-broker/hermod/internal/dev/brokertest"
	"github.com/hermod-broker/hermod/internal/engine"
)

// matsNodes returns three nodes, or the same one thrice in a mode that has no more.
func matsNodes(t *testing.T, options hermod.Options) []*bt.Broker {
	if *mode == "link" {
		return threeNodes(t, options)
	}
	t.Parallel()
	if servers == nil {
		b := bt.Start(t, options)
		return []*bt.Broker{b, b, b}
	}
	d := servers.Deploy(t)
	return bt.StartNodes(t, options, d.Node(), d.Node(), d.Node())
}

// awaitLog returns once the node has read all that is in the log.
func awaitLog(b *bt.Broker) { b.Post("/pub/barrier", "") }

func TestMatsSocketSessionsMoveAmongNodes(t *testing.T) {
	nodes := matsNodes(t, hermod.Options{})
	first := newMats(t, "early").connect(nodes[0], "SUB_OK early").subscribe("late").expect("SUB_OK late")
	one := publish(nodes[2], "late", "1")

	second := first.expect(one...).clone().connect(nodes[1], "SUB_OK early", "SUB_OK late").expect(one...)
	first.ExpectClose(4003)
	if second.sid != first.sid {
		t.Errorf("the sid %s has become %s", first.sid, second.sid)
	}
	second.checkpoint().subscribe("later").expect("SUB_OK later").cut()
	awaitNoMats(t, nodes[0])
	awaitNoMats(t, nodes[1])
	missed := publish(nodes[0], "later", "2")
	second.connect(nodes[2], "SUB_OK early", "SUB_OK late", "SUB_OK later").expectOnly(missed...)
}

func TestMatsSocketSessionsAreKnownToANodeThatStartsLater(t *testing.T) {
	var first *bt.Broker
	var another func() backend.Backend
	if *mode == "link" {
		t.Parallel()
		first = bt.StartHub(t, hermod.Options{})
		another = first.Edge
	} else {
		d := deploy(t)
		another = func() backend.Backend { return d.Node() }
		first = bt.StartNodes(t, hermod.Options{}, another())[0]
	}
	c := newMats(t).connect(first).subscribe("late").expect("SUB_OK late")
	missed := publish(first, "late", "1")
	c.clone().connect(bt.StartNodes(t, hermod.Options{}, another())[0], "SUB_OK late").expectOnly(missed...)
}

func TestMatsSocketSessionsSurviveARestartOnDisk(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	start := func() *bt.Broker {
		disk, err := engine.Open(engine.Config{Dir: dir, Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		return bt.Start(t, hermod.Options{Backend: disk})
	}
	b := start()
	c := newMats(t, "quiet").connect(b, "SUB_OK quiet").subscribe("late").expect("SUB_OK late")
	c.expect(publish(b, "late", "1")...).checkpoint()
	unconfirmed := publish(b, "late", "2")
	done := beginShutdown(t.Context(), t, b)
	c.expect(unconfirmed...).ExpectClose(1001) // and echoes that code, which must not end the session
	expectShutdown(t, done, nil)

	b = start()
	missed := publish(b, "quiet", "3")
	c.connect(b).expectAnyOrder("SUB_OK quiet", missed[0], "SUB_OK late", unconfirmed[0]).expectOnly()
}

func TestMatsSocketSessionsNeedNoWindow(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]hermod.Options{"no time": {Retain: -1}, "no bytes": {RetainBytes: 1}} {
		t.Run(name, func(t *testing.T) {
			nodes := matsNodes(t, options)
			c := newMats(t).connect(nodes[0]).subscribe("busy").subscribe("quiet").expect("SUB_OK busy", "SUB_OK quiet").cut()
			publish(nodes[0], "busy", "1")
			c.connect(nodes[1]).expectAnyOrder("SUB_LOST busy", "SUB_OK quiet").expectOnly()
			c.expect(publish(nodes[2], "busy", "2")...)
		})
	}
}

func TestMatsSocketSessionsEndWhenTheClientSaysSo(t *testing.T) {
	nodes := matsNodes(t, hermod.Options{})
	for code, ends := range map[websocket.StatusCode]bool{4000: true, 1001: true, 1000: false, 4002: false} {
		c := newMats(t, "a").connect(nodes[0], "SUB_OK a")
		_ = c.Conn.Close(code, "")
		if awaitNoMats(t, nodes[0]); ends {
			newMats(t).connect(nodes[0]).subscribe("b").expect("SUB_OK b").cut() // which is stored after the removal
			c.greet(nodes[1]).ExpectClose(4001)
		} else {
			c.connect(nodes[1], "SUB_OK a").cut()
		}
	}

	c := newMats(t, "a").connect(nodes[0], "SUB_OK a")
	awaitLog(nodes[1])
	nodes[1].Do(http.MethodPost, "/matssocket/close_session?session_id="+c.sid, "")
	c.ExpectClose(4000)
	awaitNoMats(t, nodes[0])
	c.greet(nodes[2]).ExpectClose(4001)
}

func TestMatsSocketSessionsBelongToTheirUser(t *testing.T) {
	nodes := matsNodes(t, hermod.Options{Authorizer: plainTokens, Public: []string{"/sub/open"}})
	owner := newMats(t, "open").connect(nodes[0], "SUB_OK open").authorize("leela /sub").expectOnly()
	for _, token := range []string{"bender /sub", ""} {
		other := owner.clone()
		other.token = token
		other.greet(nodes[1]).ExpectClose(1008)
	}
	mistaken := owner.clone()
	mistaken.sid = owner.sid[:len(owner.sid)-1]
	mistaken.greet(nodes[1]).ExpectClose(4001)
	owner.expectOnly().connect(nodes[2], "SUB_OK open").authorize("bender /sub").ExpectClose(1008)
}

func TestMatsSocketSessionsExpire(t *testing.T) {
	bt.Bubble(t, hermod.Options{Ping: 1000 * time.Hour, Retain: 15 * time.Minute}, func(t *testing.T, b *bt.Broker) {
		stays := newMats(t).connect(b).subscribe("a").expect("SUB_OK a")
		returns, expires := newMats(t, "a").connect(b, "SUB_OK a").cut(), newMats(t, "a").connect(b, "SUB_OK a").cut()
		time.Sleep(71 * time.Hour)
		returns.connect(b, "SUB_OK a")
		time.Sleep(2 * time.Hour)
		expires.greet(b).ExpectClose(4001)
		stays.connect(b, "SUB_OK a")
	})
}

func TestMatsSocketRecordsHoldNoSecret(t *testing.T) {
	withWatchedStore(t, guardedWithoutPings(plainTokens), func(t *testing.T, b *bt.Broker, store *watchedStore) {
		c := newMats(t, "news")
		c.token = "leela /sub"
		sid := c.connect(b, "SUB_OK news").sid
		records, secret := strings.Join(store.take(), "\n"), sid[strings.LastIndex(sid, ".")+1:]
		if !strings.Contains(records, `"news"`) || strings.Contains(records, secret) || strings.Contains(records, "leela") {
			t.Errorf("got the records %q, want the topic and neither the sid nor the token", records)
		}
	})
}

func TestMatsSocketAnswersALateSUBOnlyOnceItIsStored(t *testing.T) {
	withWatchedStore(t, withoutPings(), func(t *testing.T, b *bt.Broker, store *watchedStore) {
		c, began := newMats(t).connect(b), time.Now()
		store.before.Store(new(func() error { time.Sleep(time.Second); return nil }))
		c.subscribe("a").expect("SUB_OK a")
		expectElapsed(t, began, time.Second)

		// The client would come back after 1013, and never ask for the topic again.
		store.before.Store(new(func() error { return errors.New("the disk is full") }))
		c.subscribe("b").ExpectClose(1011)
		newMats(t, "a").greet(b).ExpectClose(1013)
	})
}

func TestMatsSocketIsTurnedAwayByANodeThatIsCutOff(t *testing.T) {
	withWatchedStore(t, withoutPings(), func(t *testing.T, b *bt.Broker, store *watchedStore) {
		c := newMats(t).connect(b).subscribe("late").expect("SUB_OK late")
		store.follower.Reach(errors.New("no route"))
		c.ExpectClose(1013)
		if s, refusal := b.TryDial("/matssocket"); s != nil || refusal.Status != http.StatusServiceUnavailable {
			t.Errorf("got %+v, want a refusal that makes the client back off", refusal)
		}
		store.follower.Reach(nil)
		c.connect(b, "SUB_OK late")
	})
}

func TestMatsSocketPositionsMoveOnWithTheHeartbeat(t *testing.T) {
	withWatchedStore(t, hermod.Options{Ping: 5 * time.Second}, func(t *testing.T, b *bt.Broker, store *watchedStore) {
		js, dart := newMats(t), newMats(t, "quiet")
		dart.library = matsDart
		dart.connect(b, "SUB_OK quiet")
		js.connect(b).subscribe("late").expect("SUB_OK late").expect(publish(b, "late", "1")...)
		if e, err := js.step(); e.T != "PING" {
			t.Fatalf("got %v and the error %v, want a PING", e, err)
		}
		synctest.Wait()
		last, _ := backend.ParseID(js.smid["late"])
		store.oldest.Store(last.Seq)
		js.connect(b).expectOnly("SUB_OK late")
		dart.connect(b).expectOnly("SUB_OK quiet")
	})
}

func TestMatsSocketSessionsAfterAGapInTheLog(t *testing.T) {
	withWatchedStore(t, withoutPings(), func(t *testing.T, b *bt.Broker, store *watchedStore) {
		connected, away := newMats(t).connect(b).subscribe("a").expect("SUB_OK a"), newMats(t, "a").connect(b, "SUB_OK a").cut()
		synctest.Wait() // a connection that ended later would rightly be given a later position
		head, _ := backend.ParseID(b.Post("/pub/other", ""))
		next, _ := backend.ParseID(b.Post("/pub/other", ""))
		store.oldest.Store(head.Seq)
		store.follower.Begin(next, time.Now())
		connected.expect("SUB_LOST a")
		// The table vouches for their topics, and the log for no position.
		away.connect(b, "SUB_LOST a")
		connected.connect(b, "SUB_LOST a")
	})
}

func TestMatsSocketIsNotTakenOverByAHelloThatWasHeldUp(t *testing.T) {
	bt.Bubble(t, withoutPings(), func(t *testing.T, b *bt.Broker) {
		c, heldUp := newMats(t, "a").connect(b, "SUB_OK a"), b.Dial("/matssocket")
		time.Sleep(time.Second)
		heldUp.Send(c.connect(b, "SUB_OK a").hello())
		heldUp.ExpectClose(4002)
		c.expectOnly()
	})
}

func TestMatsSocketIsNotKeptOutByAHelloThatWasHeldUp(t *testing.T) {
	bt.Bubble(t, withoutPings(), func(t *testing.T, b *bt.Broker) {
		c, heldUp := newMats(t, "a").connect(b, "SUB_OK a").cut(), b.Dial("/matssocket")
		time.Sleep(time.Second)
		next := b.Dial("/matssocket")
		time.Sleep(time.Second)
		heldUp.Send(c.hello())
		synctest.Wait()
		c.Socket = next
		c.Send(c.hello())
		c.expectOnly("WELCOME", "SUB_OK a")
	})
}

func TestMatsSocketIsNotTakenOverByAHelloOnAnEdgeThatLags(t *testing.T) {
	withLink(t, hermod.Options{}, func(l *linked) {
		c := newMats(l.T, "a").connect(l.hub, "SUB_OK a").cut()
		synctest.Wait()
		l.line.Stall(fromLog)
		abandoned := c.clone().greet(l.edge)
		time.Sleep(time.Second)
		c.connect(l.hub, "SUB_OK a")
		time.Sleep(time.Second)
		l.line.Stall(0)
		synctest.Wait()
		c.expectOnly(publish(l.hub, "a", "1")...)
		abandoned.cut()
	})
}

// timedTokens takes tokens of the form "USER EXPIRY".
var timedTokens = auth.AuthorizerFunc(func(_ context.Context, c auth.Credentials) (auth.Grant, error) {
	user, expiry, _ := strings.Cut(c.Token, " ")
	expires, err := time.Parse(time.RFC3339, expiry)
	switch c.Token {
	case "":
		err = auth.ErrAnonymous
	case "unavailable":
		err = auth.ErrUnavailable
	}
	return auth.Grant{User: user, Allow: []string{"/"}, Expires: expires}, err
})

func timedToken(life time.Duration) string {
	return "Bearer leela " + time.Now().Add(life).Format(time.RFC3339)
}

func TestMatsSocketAsksForATokenBeforeOneExpires(t *testing.T) {
	options := guardedWithoutPings(timedTokens)
	options.Public = []string{"/pub"}
	bt.Bubble(t, options, func(t *testing.T, b *bt.Broker) {
		c, began := newMats(t), time.Now()
		c.token = timedToken(10 * time.Minute)
		c.connect(b).subscribe("late").expect("SUB_OK late", "REAUTH")
		expectElapsed(t, began, 9*time.Minute+30*time.Second)
		if c.expect(publish(b, "late", "1")...).ping().expectOnly("PONG").pings > 0 {
			t.Error("got a PING, which a client that waits for its token cannot answer")
		}

		c.token, began = timedToken(40*time.Second), time.Now()
		c.Send(`[{"t":"PONG","x":"any","auth":"` + c.token + `"}]`)
		c.checkpoint().expect("REAUTH")
		expectElapsed(t, began, 20*time.Second)
		for left := 10 * time.Second; left > 250*time.Millisecond; left /= 2 { // an application may return its old token for a while
			c.expect("REAUTH")
			expectElapsed(t, began, 40*time.Second-left)
		}
		c.ExpectClose(4002)
		expectElapsed(t, began, 40*time.Second)

		missed := publish(b, "late", "2")
		c.greet(b).ExpectClose(1008)
		c.token = timedToken(time.Hour)
		c.connect(b, "SUB_OK late").expectOnly(missed...)
	})
}

func TestMatsSocketLeavesABadTokenInTheHandshakeToHello(t *testing.T) {
	b := startForMats(t, hermod.Options{Authorizer: auth.AuthorizerFunc(func(ctx context.Context, c auth.Credentials) (auth.Grant, error) {
		if c.Token == "" && c.Request != nil {
			c.Token = c.Request.Header.Get("Cookie")
		}
		return plainTokens(ctx, c)
	})})
	greet := func(token string, headers ...string) *matsClient {
		c := newMats(t, "a")
		c.token, c.Socket = token, b.Dial("/matssocket", append(headers, bearing("expired")...)...)
		c.Send(c.hello())
		return c
	}
	greet("ann /sub/a").expect("WELCOME", "SUB_OK a")
	greet("", "Cookie", "ann /sub/a").expect("WELCOME", "SUB_OK a")
	greet("expired").ExpectClose(1008)
	greet("", "Cookie", "expired").ExpectClose(1008)
}

func TestMatsSocketKeepsASUBWhoseTokenCannotBeChecked(t *testing.T) {
	b := startForMats(t, hermod.Options{Authorizer: timedTokens})
	c := newMats(t)
	c.token = timedToken(time.Hour)
	c.connect(b).Send(`[{"t":"SUB","eid":"late","auth":"unavailable"}]`)
	c.ExpectClose(1013)
	awaitNoMats(t, b, "Authorization", c.token)
	c.connect(b, "SUB_OK late")
}

func TestMatsSocketTakesTheTokenThatFollowsASUB(t *testing.T) {
	b := startForMats(t, hermod.Options{Authorizer: plainTokens})
	c := newMats(t, "a")
	c.Socket = b.Dial("/matssocket", bearing("leela /sub/a")...)
	c.Send(c.hello())
	c.expect("WELCOME", "SUB_OK a").subscribe("b").expect("SUB_NO_AUTH b").authorize("leela /sub").expectOnly("SUB_OK b")
	c.Send(`[{"t":"AUTH","auth":"leela /sub/a /sub/b"},{"t":"SUB","eid":"c"},{"t":"AUTH","auth":"leela /sub"}]`)
	c.expectOnly("SUB_OK c").authorize("bad").ExpectClose(1008)
}
