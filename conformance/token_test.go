package conformance_test

import (
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// shortLife leaves a token at least a second, since its expiry is rounded down.
const shortLife = 2 * time.Second

// login is the token that a token function returns, until the scenario stores another.
type login struct{ atomic.Value }

func loginWith(token string) *login {
	l := new(login)
	l.Store(token)
	return l
}

func (l *login) token([]string) string { return l.Load().(string) }

func TestTokenIsRenewedOnTheOpenSocket(t *testing.T) {
	forEachClient(t, func(w *world) {
		var short atomic.Bool
		c := w.connectWith(func([]string) string {
			if short.Swap(false) {
				return w.tokenFor(shortLife, "ann", everything...)
			}
			return w.token("ann", everything...)
		})
		w.until("a socket outlasts its token", func() bool { // on a slow machine, a renewal may come too late
			sockets := w.proxy.Accepted()
			short.Store(true)
			refresh := c.refresh()
			accepted, expiry := refresh.next(&refresh.answers, "ok").Answer == "ok", time.Now().Add(shortLife)
			w.until("the token has expired", func() bool { return time.Now().After(expiry) })
			c.send("/pub/a", "").ok()
			return accepted && w.proxy.Accepted() == sockets
		})
	}, withTokens)
}

func TestFixedTokenThatExpiresEndsTheClient(t *testing.T) {
	forEachClient(t, func(w *world) {
		w.connectUntil(shortLife).reaches("closed")
	}, withTokens)
}

func TestBadTokenIsRefused(t *testing.T) {
	forEachClient(t, func(w *world) {
		w.dial(options{Token: "no token"}, nil).gives("error unauthorized")
	}, withTokens)
}

func TestRevokedUserComesBackWithANewTokenAndMissesNothing(t *testing.T) {
	forEachClient(t, func(w *world) {
		ann := loginWith(w.token("ann", everything...))
		c := w.connectWith(ann.token)
		sub := c.subscribe("/sub/a").ok()
		w.request(http.MethodPost, "/admin/revocations", `{"user":"ann"}`)
		c.want("connecting")
		w.post("/pub/a", "meanwhile")
		w.brokerSays("code=unauthorized") // to the old token, which the client survives
		ann.Store(w.token("ann", "/sub/a"))
		sub.want("meanwhile")
	}, withTokens)
}

func TestRevokedTopicEndsOnlyItsSubscription(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connect(options{Token: w.token("ann", everything...)})
		revoked, other := c.subscribe("/sub/a").ok(), c.subscribe("/sub/b").ok()
		w.request(http.MethodPost, "/admin/revocations", `{"user":"ann","topics":["a"]}`)
		revoked.want("error forbidden")
		other.want(w.post("/pub/b", "1")...)
		c.wantNothing()
	}, withTokens)
}

func TestTokenFunctionIsToldWhatToGrant(t *testing.T) {
	forEachClient(t, func(w *world) {
		c := w.connectWith(func(endpoints []string) string { return w.token("ann", append(endpoints, "/sub/lobby")...) })
		sub := c.subscribe("/sub/a%20b").ok()
		c.send("/pub/a%20b", "1").ok()
		c.set("v", "2").ok()
		c.get("v").gives("2")
		c.history("/bus/h", options{Last: 1}).gives("[]")
		c.join("room", "ann")
		c.who("room").reaches("[ann]")
		call, worker := c.call("q", "x"), c.work("q")
		worker.want("x try 1")
		worker.finish("x try 1", "3")
		call.want("done 3")
		sub.want("1") // each new token has covered it too
		sub.want(w.post("/pub/a%20b", "4")...)
	}, withTokens)
}

func TestForbiddenAsksOnceMore(t *testing.T) {
	forEachClient(t, func(w *world) {
		var asked atomic.Int32
		c := w.connectWith(func([]string) string {
			return w.token("ann", slices.Repeat([]string{"/sub/lobby"}, int(asked.Add(1)))...) // each differs
		})
		c.send("/pub/a", "1").gives("error forbidden")
		c.subscribe("/sub/a").gives("error forbidden")
		if n := asked.Load(); n != 3 {
			w.t.Errorf("the token function was asked %d times; want once for the connection and for each refusal", n)
		}
	}, withTokens)
}

func TestSendsKeepTheirOrderAcrossANewGrant(t *testing.T) {
	forEachClient(t, func(w *world) {
		ann := loginWith(w.token("ann", "/sub/a"))
		c := w.connectWith(ann.token)
		sub := c.subscribe("/sub/a").ok()
		ann.Store(w.token("ann", "/sub/a", "/pub/a"))
		sendAll(c, "/pub/a", numbers(100))
		sub.want(numbers(100)...)
	}, withTokens)
}

func TestRefreshChangesTheUser(t *testing.T) {
	forEachClient(t, func(w *world) {
		who := loginWith("")
		c := w.connectWith(who.token)
		sub := c.subscribe("/sub/a").ok()
		for _, name := range []string{"ann", "bob", ""} {
			if who.Store(""); name != "" {
				who.Store(w.token(name, everything...))
			}
			c.refresh().ok()
			c.send("/pub/a", "own")
			if from := sub.want("own").From; from != name {
				w.t.Errorf("the message of %q is from %q", name, from)
			}
		}
	}, withTokens, "--public=/sub/a,/pub/a")
}

func TestNoListenerOutlastsTheUserWhoWasGrantedIt(t *testing.T) {
	forEachClient(t, func(w *world) {
		who := loginWith(w.token("ann", "/sub/ann"))
		c := w.connectWith(who.token)
		first, later := c.subscribe("/sub/ann").ok(), c.subscribe("/sub/ann", options{Last: 1}).ok()
		who.Store(w.token("bob", "/sub/bob"))
		c.refresh().ok()
		w.post("/pub/ann", "private")
		first.want("error forbidden")
		later.want("error forbidden")
	}, withTokens)
}

func TestSendThatWaitsDoesNotGoOutAsAnotherUser(t *testing.T) {
	forEachClient(t, func(w *world) {
		who := loginWith(w.token("ann", everything...))
		var outage sync.Mutex // keeps a redial from taking the old token along
		c := w.connectWith(func(endpoints []string) string {
			outage.Lock()
			defer outage.Unlock()
			return who.token(endpoints)
		})
		sub := c.subscribe("/sub/a").ok()
		var waiting *handle
		outage.Lock()
		w.away(func() {
			defer outage.Unlock()
			waiting = c.send("/pub/a", "by ann")
			c.sync()
			who.Store(w.token("bob", everything...))
		})
		waiting.gives("error unauthorized")
		c.send("/pub/a", "by bob")
		sub.want("by bob")
	}, withTokens)
}

func TestRefreshThatIsRefusedKeepsTheToken(t *testing.T) {
	forEachClient(t, func(w *world) {
		ann := loginWith(w.token("ann", everything...))
		c := w.connectWith(ann.token)
		ann.Store(w.tokenFor(-time.Hour, "ann", everything...))
		c.refresh().gives("error unauthorized")
		c.send("/pub/a", "1").ok()
		c.wantNothing()
	}, withTokens)
}

func TestNarrowerTokenEndsWhatItDoesNotGrant(t *testing.T) {
	forEachClient(t, func(w *world) {
		ann := loginWith(w.token("ann", everything...))
		c := w.connectWith(ann.token)
		kept, watch, worker := c.subscribe("/sub/kept").ok(), c.watch("a"), c.work("q")
		first, later := c.subscribe("/sub/a").ok(), c.subscribe("/sub/a", options{Last: 1}).ok()
		watch.want("[]")
		w.post("/push/q", "a")
		worker.want("a try 1")
		ann.Store(w.token("ann", "/sub/kept"))
		c.refresh().ok()
		w.post("/pub/a", "private")
		for _, ended := range []*handle{first, later, watch} {
			ended.want("error forbidden")
		}
		worker.reaches("aborted a try 1")
		kept.want(w.post("/pub/kept", "1")...)
	}, withTokens)
}

func TestJobAndCallDoNotPassToAnotherUser(t *testing.T) {
	forEachClient(t, func(w *world) {
		who := loginWith(w.token("ann", everything...))
		c := w.connectWith(who.token)
		call, worker := calling(w, c, c)
		who.Store(w.token("bob", everything...))
		c.refresh().ok()
		call.want("error not_found")
		worker.want("aborted " + job)
	}, withTokens)
}
