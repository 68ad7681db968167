package e2e_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/internal/dev/brokertest"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/proxy"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/storage"
)

// On a node's link, the proxy's client is the node and its broker is NATS.
const (
	toLog   = proxy.ToBroker
	fromLog = proxy.ToClient
)

func startLink(t *testing.T, d *storage.Deployment) (link *proxy.Proxy, addr string) {
	link = proxy.Start(t, d.Addr())
	return link, strings.TrimPrefix(link.URL, "http://")
}

// linkedNode starts a node that reaches the log through a proxy.
func linkedNode(t *testing.T, d *storage.Deployment, options hermod.Options) (*proxy.Proxy, *brokertest.Broker) {
	link, addr := startLink(t, d)
	options.Backend = d.NodeThrough(addr)
	return link, brokertest.Start(t, options)
}

// outage is a node that can be cut off from the log, and one that cannot.
type outage struct {
	*testing.T
	deployment  *storage.Deployment
	link        *proxy.Proxy
	fault       func(*proxy.Proxy)
	node, other *brokertest.Broker
	began       time.Time
}

// begin returns once the node admits to the fault. Its redials are refused.
func (o *outage) begin() {
	o.began = time.Now()
	o.node.Post("/pub/before", "") // so that the node counts no time from before then, in any stream
	o.node.Post("/push/before", "")
	o.node.Post("/set/before", "")
	o.link.Refuse(true)
	o.fault(o.link)
	o.node.AwaitReadiness(http.StatusServiceUnavailable)
	if got := o.node.Do(http.MethodGet, "/healthz", ""); got.Status != http.StatusOK {
		o.Errorf("/healthz is %d, though a restart would not help", got.Status)
	}
	o.other.AwaitReadiness(http.StatusOK)
}

func (o *outage) end() {
	o.link.Cut()
	o.link.Refuse(false)
	o.node.AwaitReadiness(http.StatusOK)
}

func TestANodeCutOffFromTheLog(t *testing.T) {
	if *mode != "nats" {
		t.Skip("only in nats mode: it cuts the link to an outside NATS")
	}
	t.Parallel()
	faults := map[string]func(*proxy.Proxy){
		"cut":        (*proxy.Proxy).Cut,
		"black hole": func(p *proxy.Proxy) { p.BlackHole(proxy.Both) },
		"deaf":       func(p *proxy.Proxy) { p.BlackHole(fromLog) },
		"mute":       func(p *proxy.Proxy) { p.BlackHole(toLog) },
	}
	// These mostly wait, so they run all at once, whatever -parallel says.
	var running sync.WaitGroup
	defer running.Wait()
	run := func(name string, fault func(*proxy.Proxy), test func(*outage)) {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				d := servers.Deploy(t)
				o := &outage{T: t, deployment: d, fault: fault}
				o.link, o.node = linkedNode(t, d, hermod.Options{})
				o.other = brokertest.StartNodes(t, hermod.Options{}, d.Node())[0]
				test(o)
			})
		})
	}
	for name, fault := range faults {
		run(name+"/briefly", fault, ridesOutABriefOutage)
		run(name+"/for long", fault, sendsSubscribersAway)
	}
	run("while its streams are deleted", faults["cut"], tellsOfAHistoryThatWent)
	run("while a job is answered", faults["mute"], confirmsNoAnswerThatItHasNotStored)
	run("until sends fail", faults["black hole"], failsSendsInOrder)
}

func confirmsNoAnswerThatItHasNotStored(o *outage) {
	worker, id := dialAckWorker(o.T, o.node, "q", "&timeout=3600000"), o.other.Post("/push/q", "")
	worker.expectJob(id, 1)
	worker.stop() // or it would be sent away
	rival := dialAckWorker(o.T, o.other, "q", "")
	o.begin()
	worker.Send("/multi/ack/pull/q?try=1&ref=r&id=" + id + "\r\n")
	rival.expectJob(id, 2) // once the node counts as dead
	o.end()
	worker.ExpectEnvelope("/multi/error/multi/ack/pull/q", "ref", "r", "code", "unavailable")
}

func ridesOutABriefOutage(o *outage) {
	live, puller := followAlone(o.T, o.node, "/sub/a", ""), o.node.Dial("/pull/in")
	position, sender := live.position(), o.node.Dial("/multi")
	o.begin()
	missed := o.other.Post("/pub/a", "")
	o.other.Post("/push/in", "job")
	resumed := followOnMulti(o.T, o.node, "/sub/a", "after="+position)
	ahead := followOnMulti(o.T, o.node, "/sub/a", "after="+missed)
	sender.Send("/pub/a?ref=waits\r\n")
	sender.Send("/push/out\r\nwaits")
	o.end()

	own := sender.ExpectEnvelope("/multi/sent/pub/a").Query.Get("id")
	marker := o.other.Post("/pub/a", "")
	live.gets(missed, own, marker)
	resumed.getsBesidesOK(missed, own, marker)
	ahead.getsBesidesOK(own, marker)
	puller.Expect("job")
	o.other.Dial("/pull/out").Expect("waits")
}

// getsBesidesOK is for deliveries that may be either backlog or live.
func (f follower) getsBesidesOK(ids ...string) {
	f.t.Helper()
	for len(ids) > 0 {
		switch got := f.ReadEnvelope(); {
		case got.Path == f.path && got.Query.Get("id") == ids[0]:
			ids = ids[1:]
		case got.Path != "/multi/ok"+f.path:
			f.t.Fatalf("got %+v, want the message %s", got, ids[0])
		}
	}
}

func sendsSubscribersAway(o *outage) {
	multi := followOnMulti(o.T, o.node, "/sub/a", "")
	position := multi.position()
	sockets := []*brokertest.Socket{multi.Socket, o.node.Dial("/sub/b"), o.node.Dial("/bus/b"), o.node.Dial("/pull/b")}
	stream, sender := o.node.Stream("/sub/b"), o.node.Dial("/multi")
	stream.ExpectType("ok")
	local, err := o.node.Subscribe(o.Context(), "/sub/b", hermod.SubscribeOptions{})
	if err != nil {
		o.Fatal(err)
	}
	defer local.Close()
	o.begin()
	sockets = append(sockets, followAlone(o.T, o.node, "/sub/b", "after="+position).Socket)

	for _, s := range sockets {
		s.ExpectClose(1013)
	}
	if waited := time.Since(o.began); waited < 15*time.Second {
		o.Errorf("subscribers were sent away after %v, before a new leader might be chosen", waited)
	}
	if event, err := stream.TryRead(); !errors.Is(err, io.EOF) {
		o.Errorf("the event stream got %v and the error %v, want its end", event, err)
	}
	if _, err := local.Next(o.Context()); !errors.Is(err, hermod.ErrUnavailable) {
		o.Errorf("the program's subscription ended with %v", err)
	}
	expectSubscribersRefused(o, sender)

	missed := o.other.Post("/pub/a", "")
	sender.Send("/pub/a?ref=waits\r\n")
	o.end()
	own := sender.ExpectEnvelope("/multi/sent/pub/a").Query.Get("id")
	followAlone(o.T, o.node, "/sub/a", "after="+position).gets(missed, own).position()
	o.other.Post("/push/b", "job")
	o.node.Dial("/pull/b").Expect("job")
}

func expectSubscribersRefused(o *outage, multi *brokertest.Socket) {
	for _, path := range []string{"/sub/b", "/bus/b", "/pull/b"} {
		if _, refusal := o.node.TryDial(path); refusal.Status != http.StatusServiceUnavailable {
			o.Errorf("dialling %s: got %+v, want 503", path, refusal)
		}
		multi.Send(path + "\r\n")
		expectMultiError(o.T, multi, path, "unavailable", "out of reach")
	}
	expectStreamDeferred(o.T, o.node, "/sub/b", "out of reach")
	if _, err := o.node.Subscribe(o.Context(), "/sub/b", hermod.SubscribeOptions{}); !errors.Is(err, hermod.ErrUnavailable) {
		o.Errorf("the program's new subscription got the error %v", err)
	}
}

func tellsOfAHistoryThatWent(o *outage) {
	told, untold := followAlone(o.T, o.node, "/sub/a", ""), o.node.Dial("/sub/a")
	told.position()
	o.begin()
	o.other.Post("/pub/a", "gone")
	o.deployment.DeleteStreams()
	o.end()
	told.lost("reset").gets(o.node.Post("/pub/a", "new"))
	untold.ExpectClose(4008)
}

// failsSendsInOrder sends no more than the broker reads ahead. What it had yet to read would be refused only for a moment.
func failsSendsInOrder(o *outage) {
	const sends = 48
	send := func(s *brokertest.Socket, i int) {
		request := fmt.Sprintf("/pub/a?ref=%d&key=%[1]d\r\n%s", i, numberedBody(i, 64<<10))
		if err := s.Conn.Write(o.Context(), websocket.MessageText, []byte(request)); err != nil {
			o.Errorf("send %d: %v", i, err)
		}
	}
	sender := o.node.Dial("/multi")
	o.begin()
	var sending sync.WaitGroup
	defer sending.Wait()
	localSend := make(chan error, 1)
	sending.Go(func() {
		_, err := o.node.Send(o.Context(), "/pub/b", nil)
		localSend <- err
	})
	sending.Go(func() {
		for i := range sends {
			send(sender, i)
		}
	})
	if got := o.node.Do(http.MethodPost, "/pub/b", ""); got.Status != http.StatusServiceUnavailable || !strings.HasPrefix(got.Body, "unavailable: ") {
		o.Errorf("a POST got %+v, want unavailable", got)
	}
	if err := <-localSend; !errors.Is(err, hermod.ErrUnavailable) {
		o.Errorf("the program's send got the error %v", err)
	}
	if waited := time.Since(o.began); waited < 30*time.Second {
		o.Errorf("a POST failed after %v, want 30s", waited)
	}
	o.end()
	for range sends {
		expectMultiError(o.T, sender, "/pub/a", "unavailable", "")
	}
	receiver := o.other.Dial("/sub/a?last=99")
	for i := range sends {
		send(sender, i)
		receiver.Expect(numberedBody(i, 64<<10))
	}
}
