package e2e_test

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/backend/memory"
	bt "github.com/hermod-broker/hermod/internal/dev/brokertest"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/proxy"
)

// linked is a hub and an edge with a proxy between them, in a bubble.
type linked struct {
	*testing.T
	hub, edge       *bt.Broker
	line            *proxy.Proxy
	hubLog, edgeLog originLog
	lines           []*proxy.Proxy
}

// withLink gives the options to the hub.
func withLink(t *testing.T, options hermod.Options, test func(*linked)) {
	bt.NeedFakeClock(t)
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		l := &linked{T: t}
		defer func() { // lest an edge dial a hub that is being cleaned up
			for _, line := range l.lines {
				line.Refuse(true)
			}
		}()
		options.Logger = l.hubLog.logger()
		l.hub = l.start(options)
		l.line, l.edge = l.startEdge(l.hub, hermod.Options{Logger: l.edgeLog.logger()})
		l.edge.AwaitReadiness(http.StatusOK)
		test(l)
	})
}

func (l *originLog) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

func (l *originLog) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

func (l *linked) start(options hermod.Options) *bt.Broker {
	options.LinkSecret, options.Ping = bt.LinkSecret, withoutPings().Ping
	return bt.StartInBubble(l.T, options)
}

func (l *linked) startEdge(of *bt.Broker, options hermod.Options) (*proxy.Proxy, *bt.Broker) {
	line := proxy.StartInBubble(l.T, of.Pipe)
	l.lines = append(l.lines, line)
	options.Backend = bt.EdgeOf(l.T, line.URL, line.Client)
	return line, l.start(options)
}

func (l *linked) anotherEdge(of *bt.Broker) *bt.Broker {
	_, edge := l.startEdge(of, hermod.Options{})
	edge.AwaitReadiness(http.StatusOK)
	return edge
}

// breakLine returns once the edge admits to the fault. Its redials are refused.
func (l *linked) breakLine(fault func(*proxy.Proxy)) {
	l.line.Refuse(true)
	fault(l.line)
	eventually(l.T, true, func() bool { return strings.Contains(l.edge.Do(http.MethodGet, "/readyz", "").Body, "out of reach") })
}

func (l *linked) cut() { l.breakLine((*proxy.Proxy).Cut) }

func (l *linked) mend() {
	l.line.Refuse(false)
	l.edge.AwaitReadiness(http.StatusOK)
}

// listen returns a subscription that has had its ok.
func (l *linked) listen(b *bt.Broker, path string) (f follower, position string) {
	f = followAlone(l.T, b, path, "")
	return f, f.position()
}

func lineFaults() map[string]func(*proxy.Proxy) {
	return map[string]func(*proxy.Proxy){
		"cut":        (*proxy.Proxy).Cut,
		"stall":      func(p *proxy.Proxy) { p.Stall(proxy.Both) },
		"black hole": func(p *proxy.Proxy) { p.BlackHole(proxy.Both) },
		"deaf":       func(p *proxy.Proxy) { p.BlackHole(fromLog) },
		"mute":       func(p *proxy.Proxy) { p.BlackHole(toLog) },
	}
}

func eachLineFault(t *testing.T, test func(*linked, func(*proxy.Proxy))) {
	t.Parallel()
	for name, fault := range lineFaults() {
		t.Run(name, func(t *testing.T) { withLink(t, hermod.Options{}, func(l *linked) { test(l, fault) }) })
	}
}

func TestAnEdgeRidesOutABriefOutageAndDoublesNoSend(t *testing.T) {
	eachLineFault(t, func(l *linked, fault func(*proxy.Proxy)) {
		leaf := l.anotherEdge(l.edge)
		var receivers []*bt.Socket
		for _, b := range []*bt.Broker{l.hub, l.edge, leaf} {
			receivers = append(receivers, b.Dial("/sub/a"))
		}
		sender, puller, began := leaf.Dial("/multi"), l.hub.Dial("/pull/q"), time.Now()
		l.breakLine(func(p *proxy.Proxy) {
			fault(p)
			sender.Send("/pub/a?ref=1\r\nfirst")
			sender.Send("/push/q\r\njob")
		})
		leaf.AwaitReadiness(http.StatusServiceUnavailable)
		sender.Send("/pub/a?ref=2\r\nsecond")
		time.Sleep(time.Until(began.Add(9 * time.Second)))
		scrape(l.T, l.hub).expect(l.T, series{`connections{door="link"}`: 0})
		scrape(l.T, l.edge).expect(l.T, series{"upstream_up": 0, "ready": 0})
		l.mend()

		sender.ExpectEnvelope("/multi/sent/pub/a", "ref", "1")
		sender.ExpectEnvelope("/multi/sent/pub/a", "ref", "2")
		l.line.Stall(0) // what was stuck on the old link comes late
		synctest.Wait()
		l.hub.Post("/pub/a", "marker")
		for _, s := range receivers {
			s.Expect("first", "second", "marker")
		}
		puller.Expect("job")
		expectQueueEmpty(l.hub, puller)
		leaf.AwaitReadiness(http.StatusOK)
		scrape(l.T, l.hub).expect(l.T, series{`connections{door="link"}`: 1, "links_accepted_total": 2})
		scrape(l.T, l.edge).expect(l.T, series{"upstream_up": 1, "upstream_links_total": 2, "ready": 1})
	})
}

func TestAnEdgeSendsSubscribersAwayAndThenFailsItsSends(t *testing.T) {
	eachLineFault(t, func(l *linked, fault func(*proxy.Proxy)) {
		leaf := l.anotherEdge(l.edge)
		live, position := l.listen(l.edge, "/sub/a")
		below, began := leaf.Dial("/sub/a"), time.Now()
		l.breakLine(fault)
		sender, sent := l.edge.Dial("/multi"), time.Now()
		sender.Send("/pub/a\r\n")
		missed := l.hub.Post("/pub/a", "")

		live.ExpectClose(1013)
		below.ExpectClose(1013)
		if waited := time.Since(began); waited < 14*time.Second || waited > 23*time.Second {
			l.Errorf("subscribers were sent away after %v", waited)
		}
		if _, refusal := l.edge.TryDial("/sub/a"); refusal.Status != http.StatusServiceUnavailable {
			l.Errorf("a new subscriber got %+v", refusal)
		}
		expectMultiError(l.T, sender, "/pub/a", "unavailable", "out of reach")
		if waited := time.Since(sent); waited < 30*time.Second || waited > 31*time.Second {
			l.Errorf("a send failed after %v", waited)
		}

		l.mend()
		followAlone(l.T, l.edge, "/sub/a", "after="+position).gets(missed).position()
	})
}

func TestAnEdgeLeavesANodeThatIsCutOffBeforeItMustSendSubscribersAway(t *testing.T) {
	withLink(t, hermod.Options{}, func(l *linked) {
		line, leaf := l.startEdge(l.edge, hermod.Options{})
		live, _ := l.listen(leaf, "/sub/a")
		line.Redirect(l.anotherEdge(l.hub).Pipe)
		l.cut()
		live.gets(l.hub.Post("/pub/a", ""))
	})
}

func TestNoSendOvertakesOneThatTheHubsLogFailed(t *testing.T) {
	withLink(t, hermod.Options{Backend: &failsOnce{Backend: memory.New()}}, func(l *linked) {
		receiver, sender := l.hub.Dial("/sub/a"), l.edge.Dial("/pub/a")
		l.cut()
		for _, body := range []string{"first", "second"} {
			sender.Send(body)
			synctest.Wait()
		}
		l.mend()
		receiver.Expect("first", "second")
	})
}

func TestAnEdgeIsReadyWithinASecondOfTheOneAboveIt(t *testing.T) {
	withLink(t, hermod.Options{}, func(l *linked) {
		leaf := l.anotherEdge(l.edge)
		for range 10 {
			l.cut()
			time.Sleep(20 * time.Second)
			l.mend()
			began := time.Now()
			leaf.AwaitReadiness(http.StatusOK)
			if took := time.Since(began); took > 1100*time.Millisecond {
				l.Fatalf("it took %v more", took)
			}
		}
	})
}

func TestRedialsBackOffAndAreLoggedOnce(t *testing.T) {
	withLink(t, hermod.Options{}, func(l *linked) {
		for range 8 { // a link that never stays up is no reason to hurry
			l.cut()
			l.mend()
		}
		timeToRelink := func() time.Duration {
			l.cut()
			began := time.Now()
			l.mend()
			return time.Since(began)
		}
		if took := timeToRelink(); took < time.Second || took > 5*time.Second {
			l.Errorf("a link that flaps was dialled again after %v", took)
		}
		time.Sleep(time.Minute)
		if took := timeToRelink(); took > 100*time.Millisecond {
			l.Errorf("a link that had been healthy was dialled again after %v", took)
		}

		l.cut()
		time.Sleep(time.Hour)
		l.mend()
		for text, want := range map[string]int{"not ready": 11, "ready: linked": 11, "sending subscribers elsewhere": 1, bt.LinkSecret: 0} {
			if got := l.edgeLog.count(text); got != want {
				l.Errorf("the log has %q %d times, want %d", text, got, want)
			}
		}
	})
}

func TestLinksThatLoopAreRefusedByName(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 2, 5} {
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			withLink(t, hermod.Options{}, func(l *linked) {
				ring := []*bt.Broker{l.edge}
				for len(ring) < size {
					ring = append(ring, l.anotherEdge(ring[len(ring)-1]))
				}
				outsider := l.anotherEdge(l.edge)
				l.line.Redirect(ring[size-1].Pipe)
				l.line.Cut()
				time.Sleep(time.Minute)

				names := regexp.MustCompile(`\S+#\w{12}`)
				for _, b := range append(ring, outsider) {
					got := b.Do(http.MethodGet, "/readyz", "")
					loop := names.FindAllString(got.Body, -1)
					if got.Status != http.StatusServiceUnavailable || !strings.Contains(got.Body, "form a loop") || len(loop) != size+1 || loop[0] != loop[size] {
						l.Errorf("/readyz is %d %s", got.Status, got.Body)
					}
				}
				if got := l.edgeLog.count(`cause="the links form a loop`); got != 1 {
					l.Errorf("the log names the loop %d times", got)
				}

				l.line.Redirect(l.hub.Pipe)
				ring[size-1].AwaitReadiness(http.StatusOK)
				receiver := ring[size-1].Dial("/sub/a")
				l.hub.Post("/pub/a", "mended")
				receiver.Expect("mended")
			})
		})
	}
}

func TestTheHubsLargestBodyHoldsOnItsEdges(t *testing.T) {
	withLink(t, hermod.Options{MaxMessage: 1000}, func(l *linked) {
		expectLimit := func(b *bt.Broker, limit int) {
			s := b.Dial("/multi?meta=1")
			s.ExpectEnvelope("/multi/hello", "max_body", strconv.Itoa(limit))
			s.Send("/pub/a\r\n" + strings.Repeat("x", limit+1))
			expectMultiError(l.T, s, "/pub/a", "too_large", strconv.Itoa(limit))
			b.Post("/pub/a", strings.Repeat("x", limit))
		}
		leaf := l.anotherEdge(l.edge)
		expectLimit(l.edge, 1000)
		expectLimit(leaf, 1000)

		l.cut()
		waiting := l.edge.Dial("/multi")
		waiting.Send("/pub/a\r\n" + strings.Repeat("x", 1000))
		l.line.Redirect(l.start(hermod.Options{MaxMessage: 500}).Pipe)
		l.mend()
		expectMultiError(l.T, waiting, "/pub/a", "too_large", "500")
		time.Sleep(2 * time.Second)
		expectLimit(l.edge, 500)
		expectLimit(leaf, 500)
	})
}

func TestALinkNeedsNoTokenNoOriginAndHasNoRate(t *testing.T) {
	t.Parallel()
	hub := bt.StartHub(t, withJWT(t, hermod.Options{AllowOrigin: []string{}, MaxRate: 1}))
	edge := hub.StartEdge(withJWT(t, hermod.Options{}))
	receiver := hub.Dial("/sub/a?meta=1", ownerHeader()...)
	receiver.ExpectEnvelope("/multi/hello")
	receiver.ExpectEnvelope("/multi/ok/sub/a")
	for range 20 {
		receiver.ExpectEnvelope("/sub/a", "id", edge.Post("/pub/a", "", bearing(signedFor("leela", "/pub"))...), "from", "leela")
	}
}

func TestALargeMessageOnASlowLineIsNoSilence(t *testing.T) {
	withLink(t, hermod.Options{}, func(l *linked) {
		body, receiver := strings.Repeat("x", 1<<20), l.edge.Dial("/sub/a")
		l.line.Slow(300 * time.Millisecond)
		began := time.Now()
		l.hub.Post("/pub/a", body)
		receiver.Expect(body)
		down := time.Since(began)
		l.edge.Post("/push/a", body)
		if up := time.Since(began) - down; min(down, up) < 8*time.Second || l.line.Accepted() != 1 {
			l.Errorf("%d links took %v and %v, want one that took longer than a silence may last", l.line.Accepted(), down, up)
		}
	})
}

func TestEachMessageCrossesTheLinkOnce(t *testing.T) {
	withLink(t, hermod.Options{}, func(l *linked) {
		var receivers []*bt.Socket
		for _, path := range []string{"/sub/a", "/sub/a", "/sub/a/b"} {
			receivers = append(receivers, l.edge.Dial(path))
		}
		l.hub.Post("/pub/a/b", "once")
		for _, s := range receivers {
			s.Expect("once")
		}
		scrape(l.T, l.hub).expect(l.T, series{"delivered_messages_total": 1})
	})
}

// TestCutsInTheMiddleOfFramesLoseAndDoubleNothing has messages and jobs flow both ways.
func TestCutsInTheMiddleOfFramesLoseAndDoubleNothing(t *testing.T) {
	withLink(t, hermod.Options{}, func(l *linked) {
		const count = 400
		results := make(chan error)
		routes := map[string][2]*bt.Broker{"/down": {l.hub, l.edge}, "/up": {l.edge, l.hub}, "/round": {l.edge, l.edge}}
		for topic, ends := range routes {
			for send, receive := range map[string]string{"/pub": "/sub", "/push": "/pull"} {
				receiver, sender := ends[1].Dial(receive+topic), ends[0].Dial(send+topic)
				go func() {
					var err error
					for i := 0; i <= count && err == nil; i++ { // the last shows that the one before came only once
						got, readErr := receiver.TryRead()
						if err = readErr; err == nil && got.Data != numberedBody(i, 50) {
							err = fmt.Errorf("%s: got %q, want %d", receive+topic, got.Data, i)
						}
					}
					results <- err
				}()
				go func() {
					for i := 0; i <= count; i++ {
						sender.Send(numberedBody(i, 50))
						time.Sleep(500 * time.Millisecond)
					}
					results <- nil
				}()
			}
		}
		for i := range count / 2 {
			l.line.CutAfter(1 + i*37%1500)
			time.Sleep(time.Second)
		}
		var failures []error
		for range 4 * len(routes) {
			failures = append(failures, <-results)
		}
		if err := errors.Join(failures...); err != nil || l.line.Accepted() < 20 {
			l.Errorf("over %d links: %v", l.line.Accepted(), err)
		}
	})
}

func TestAHubFullOfClientsTakesItsEdgeBack(t *testing.T) {
	withLink(t, hermod.Options{MaxClients: 3}, func(l *linked) {
		l.cut()
		synctest.Wait()
		for range 3 {
			l.hub.Dial("/sub/a")
		}
		l.mend()
		if _, got := l.hub.TryDial("/sub/a"); got.Status != http.StatusServiceUnavailable {
			l.Errorf("a client beyond the limit got the status %d", got.Status)
		}
	})
}
