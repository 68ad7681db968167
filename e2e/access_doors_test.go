package e2e_test

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/coder/websocket"

	"github.com/hermod-broker/hermod"
	bt "github.com/hermod-broker/hermod/internal/dev/brokertest"
)

// accessDoor is a way in. Its functions note a refusal in the visit.
type accessDoor struct {
	name    string // begins with that of its package in internal/door, if it has one
	actions []accessAction
	send    func(v *visit, body string)
	// receive subscribes, and returns a way to read the next body.
	receive func(v *visit, query string) (next func() string)
}

func accessDoors() []accessDoor {
	sends := []accessAction{
		sendAction("publish", "/pub/news", "/sub/news"),
		sendAction("bus send", "/bus/news", "/bus/news"),
		sendAction("push", "/push/news", "/pull/news"),
		sendAction("set", "/set/news", "/get/news"),
		deleteAction("delete", "/set/news", "?delete=1", "news"),
		deleteAction("tree deletion", "/set/news", "?delete=1&tree=1", "news/eu"),
	}
	streams := []accessAction{
		receiveAction("subscribe", "/sub/news", "", "/pub/news"),
		receiveAction("backlog", "/sub/news", "?last=1", "/pub/news"),
		receiveAction("bus join", "/bus/news", "", "/bus/news"),
		receiveAction("bus backlog", "/bus/news", "?latest=1", "/bus/news"),
		receiveAction("watch", "/get/news", "", "/set/news"),
	}
	reads := []accessAction{
		whoAction(),
		valueAction("value", "", "news"),
		valueAction("tree", "?tree=1", "news/eu"),
	}
	sockets := slices.Concat(sends, streams, []accessAction{receiveAction("pull", "/pull/news", "", "/push/news")})
	all := slices.Concat(sockets, []accessAction{answerAction("ack"), answerAction("nack"), answerAction("touch"), cancelAction("/multi/cancel")})
	return []accessDoor{
		rawDoor("raw by header", sockets, inHeader),
		rawDoor("raw by query", sockets, inQuery),
		multiDoor("multi by header", all, dialWith(inHeader)),
		multiDoor("multi by query", all, dialWith(inQuery)),
		multiDoor("multi by auth", all, dialAndAuth),
		rawDoor("raw with presence", []accessAction{joinAction(), whoAction()}, inQuery),
		multiDoor("multi with presence", []accessAction{joinAction()}, dialAndAuth),
		postDoor("post by header", sends, http.MethodPost, inHeader),
		postDoor("post by query", sends, http.MethodPost, inQuery),
		postDoor("post as PUT", sends[3:4], http.MethodPut, inHeader),
		postDoor("post as DELETE", []accessAction{
			deleteAction("delete", "/set/news", "", "news"), deleteAction("tree deletion", "/set/news", "?tree=1", "news/eu"), cancelAction(""),
		}, http.MethodDelete, inHeader),
		batchDoor("batch by header", sends, inHeader),
		batchDoor("batch by query", sends, inQuery),
		getDoor("get by header", reads, inHeader),
		getDoor("get by query", reads, inQuery),
		sseDoor("sse by header", streams, inHeader),
		sseDoor("sse by query", streams, inQuery),
		throughEdge(rawDoor("link of an edge, with its client", sockets, inHeader)),
		matsDoor("matssocket by hello", streams[:1]),
		{name: "admin", actions: []accessAction{
			readAction("/admin/topics", confidential), readAction("/admin/stats", "received_messages"), purgeAction(),
			jobsAction(http.MethodGet, "", confidential), jobsAction(http.MethodPost, "?requeue=1", `"moved":1`),
			readAction("/admin/nodes", `"version"`), readAction("/admin/connections", `{"connections":[`),
			readAction(revocations, `{"revocations":[`), revokeAction(),
			readAction("/admin/pprof/goroutine", "\x1f\x8b"), // gzip's first bytes
		}},
		{name: "metrics", actions: []accessAction{readAction("/metrics", "# TYPE")}},
	}
}

// throughEdge moves the visit to an edge, which shows its hub no token and so must check them itself.
func throughEdge(door accessDoor) accessDoor {
	onEdge := func(v *visit) (back func()) {
		hub := v.b
		v.b = hub.StartEdge(withJWT(v.t, hermod.Options{}))
		return func() { v.b = hub }
	}
	send, receive := door.send, door.receive
	door.send = func(v *visit, body string) {
		defer onEdge(v)()
		send(v, body)
	}
	door.receive = func(v *visit, query string) func() string {
		defer onEdge(v)()
		return receive(v, query)
	}
	return door
}

// carrier puts the visit's token into an HTTP request.
type carrier func(v *visit, target string) (withToken string, headers []string)

func inHeader(v *visit, target string) (string, []string) { return target, v.header() }

func inQuery(v *visit, target string) (string, []string) {
	return withParameter(target, "token="+v.token), nil
}

func withParameter(target, parameter string) string {
	if strings.Contains(target, "?") {
		return target + "&" + parameter
	}
	return target + "?" + parameter
}

func (v *visit) header() []string {
	if v.token == "" {
		return nil
	}
	return bearing(v.token)
}

// admitted notes an HTTP refusal, whose status must go with its code.
func (v *visit) admitted(got bt.Response) bool {
	if got.Status == http.StatusOK {
		return true
	}
	v.code, v.cause, _ = strings.Cut(got.Body, ": ")
	challenged := got.Header.Get("WWW-Authenticate") == "Bearer"
	if got.Status != map[string]int{"unauthorized": 401, "forbidden": 403}[v.code] || challenged != (got.Status == 401) {
		v.t.Errorf("got the refusal %+v", got)
	}
	return false
}

// dial returns nil if the handshake is refused.
func (v *visit) dial(carry carrier, target string) *bt.Socket {
	target, headers := carry(v, target)
	s, refusal := v.b.TryDial(target, headers...)
	if s == nil {
		v.admitted(refusal)
	}
	return s
}

func rawDoor(name string, actions []accessAction, carry carrier) accessDoor {
	return accessDoor{name, actions, func(v *visit, body string) {
		if s := v.dial(carry, v.path); s != nil {
			s.Send(body)
		}
	}, func(v *visit, query string) func() string {
		s := v.dial(carry, v.path+query)
		return func() string { return s.Read().Data }
	}}
}

func dialWith(carry carrier) func(*visit) *bt.Socket {
	return func(v *visit) *bt.Socket { return v.dial(carry, "/multi") }
}

// dialAndAuth returns the socket even if the token is refused, for the client to try its luck.
func dialAndAuth(v *visit) *bt.Socket {
	s := v.b.Dial("/multi")
	s.Send("/multi/auth?ref=auth\r\n" + v.token)
	got := s.ReadEnvelope()
	v.code, v.cause = got.Query.Get("code"), got.Body
	return s
}

func multiDoor(name string, actions []accessAction, dial func(*visit) *bt.Socket) accessDoor {
	ask := func(v *visit, line, body string) func() string {
		s := dial(v)
		if s == nil {
			return nil
		}
		s.Send(withParameter(line, "ref=1") + "\r\n" + body)
		first := s.ReadEnvelope()
		code := first.Query.Get("code")
		if code != cmp.Or(v.code, code) {
			v.t.Errorf("got %+v, after the token was refused as %s", first, v.code)
		}
		if code != "" {
			v.code, v.cause, v.quiet = code, v.cause+first.Body, func() { expectNoMore(s) }
		}
		return func() string {
			if !first.Query.Has("ref") { // a backlog comes before the answer
				return first.Body
			}
			return s.ReadEnvelope().Body
		}
	}
	return accessDoor{
		name, actions,
		func(v *visit, body string) { ask(v, v.path, body) },
		func(v *visit, query string) func() string { return ask(v, v.path+query, "") },
	}
}

func postDoor(name string, actions []accessAction, method string, carry carrier) accessDoor {
	return accessDoor{name: name, actions: actions, send: func(v *visit, body string) {
		target, headers := carry(v, v.path)
		v.admitted(v.b.Do(method, target, body, headers...))
	}}
}

func batchDoor(name string, actions []accessAction, carry carrier) accessDoor {
	return accessDoor{name: name, actions: actions, send: func(v *visit, body string) {
		target, headers := carry(v, "/multi")
		if got := v.b.Do(http.MethodPost, target, batchOf(batchItem{To: v.path, Body: body}), headers...); v.admitted(got) {
			result := resultsOf(v.t, got, 1)[0]
			v.code, v.cause = result.Code, result.Message
		}
	}}
}

func getDoor(name string, actions []accessAction, carry carrier) accessDoor {
	return accessDoor{name: name, actions: actions, receive: func(v *visit, query string) func() string {
		target, headers := carry(v, v.path+query)
		got := v.b.Do(http.MethodGet, target, "", headers...)
		v.admitted(got)
		return func() string { return got.Body }
	}}
}

func sseDoor(name string, actions []accessAction, carry carrier) accessDoor {
	return accessDoor{name: name, actions: actions, receive: func(v *visit, query string) func() string {
		target, headers := carry(v, v.path+query)
		asking := append([]string{"Accept", "text/event-stream"}, headers...)
		trial := v.b.Open(http.MethodGet, target, "", asking...)
		if _ = trial.Body.Close(); trial.StatusCode != http.StatusOK {
			v.admitted(v.b.Do(http.MethodGet, target, "", asking...))
			return nil
		}
		stream := v.b.Stream(target, headers...)
		if strings.HasPrefix(v.action.path, "/get/") {
			stream.ExpectType("snapshot")
		}
		if query == "" {
			stream.ExpectType("ok")
		}
		return func() string { return stream.ExpectType("message").Data }
	}}
}

// matsDoor reads the codes from what MatsSocket has in their place. Its topics are never encoded.
func matsDoor(name string, actions []accessAction) accessDoor {
	return accessDoor{name: name, actions: actions, receive: func(v *visit, _ string) func() string {
		path, _ := url.PathUnescape(v.path)
		topic := strings.TrimPrefix(path, "/sub/")
		c := newMats(v.t, topic)
		c.token = v.token
		_, err := c.greet(v.b).tryNext()
		if closed, ok := errors.AsType[websocket.CloseError](err); ok && closed.Code == websocket.StatusPolicyViolation {
			v.code, v.cause = "unauthorized", closed.Reason
		} else if c.next() == "SUB_NO_AUTH "+topic {
			v.code, v.quiet = "forbidden", func() { c.expectOnly() }
		}
		return func() string { return strings.Trim(strings.TrimPrefix(c.next(), "PUB "+topic+" "), `"`) }
	}}
}
