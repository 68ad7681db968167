package conformance_test

import "time"

// user is a client under test. Its events are its states after the first connection:
// "connecting", "open" and "closed". Its commands wait for nothing. Each says what the answer is,
// other than "ok" or "error CODE", and what the events are.
type user struct{ *handle }

// connect returns a client that reaches the broker through the proxy.
func (w *world) connect(o ...options) user {
	w.t.Helper()
	return user{w.dial(append(o, options{})[0], nil).ok()}
}

// connectWith returns a client that has this token function.
func (w *world) connectWith(tokens func(endpoints []string) string) user {
	w.t.Helper()
	return user{w.dial(options{Asks: true}, tokens).ok()}
}

// connectDirectly returns a client that no fault of the proxy touches.
func (w *world) connectDirectly() user {
	w.t.Helper()
	return w.connect(options{URLs: []string{w.url}})
}

func (w *world) dial(o options, tokens func([]string) string) *handle {
	if o.URLs == nil {
		o.URLs = []string{w.proxy.URL}
	}
	h := &handle{w: w, tokens: tokens}
	w.driver.issue(h, command{Do: "connect", options: o})
	w.t.Cleanup(func() { user{h}.close().ok() })
	return h
}

// connectUntil returns a client with a fixed token that is about to expire. On a slow machine, the first may be too late.
func (w *world) connectUntil(lifetime time.Duration) user {
	for ; ; lifetime *= 2 {
		h := w.dial(options{Token: w.tokenFor(lifetime, "ann", everything...)}, nil)
		if h.next(&h.answers, "ok").Answer == "ok" || lifetime > patience {
			return user{h}
		}
	}
}

func (u user) close() *handle   { return u.do("close", "", "") }
func (u user) refresh() *handle { return u.do("refresh", "", "") }

// sync waits until the client has had the commands before, by one that it refuses without the broker.
func (u user) sync() { u.send("/sub/a", "").gives("error bad_request") }

// send answers with the ID.
func (u user) send(endpoint, body string, o ...options) *handle {
	return u.do("send", endpoint, body, o...)
}

// subscribe answers once it has caught up, with "partial" if the backlog may be short. Its events are
// the bodies, "binary BODY", "lost REASON" and "error CODE".
func (u user) subscribe(endpoint string, o ...options) *handle {
	return u.do("subscribe", endpoint, "", o...)
}

// history answers like "[a b] more partial lost expired", less what does not apply, with ID and Next.
func (u user) history(endpoint string, o options) *handle { return u.do("history", endpoint, "", o) }

// set answers with the ID.
func (u user) set(topic, body string, o ...options) *handle { return u.do("set", topic, body, o...) }
func (u user) delete(topic string) *handle                  { return u.do("delete", topic, "") }

// get answers with the body and the ID, or "none".
func (u user) get(topic string) *handle { return u.do("get", topic, "") }

// watch has no answer. Its events are the maps, like "[a/x=1 a/y=2]", and "error CODE".
func (u user) watch(topic string) *handle { return u.do("watch", topic, "") }

// who is like watch, with the members' bodies in order: "[ann bob]".
func (u user) who(topic string) *handle { return u.do("who", topic, "") }

// join has no answer. Its event is "error CODE" if it is refused.
func (u user) join(topic, body string) *handle { return u.do("join", topic, body) }
func (h *handle) update(body string)           { h.do("update", "", body) }

// stop ends a subscription, a watch or a membership.
func (h *handle) stop() { h.do("stop", "", "").ok() }

// worker runs each job until it is told how that ends. Its events are "BODY try N", which is
// also the job's name, and "aborted BODY try N".
type worker struct{ *handle }

func (u user) work(queue string, o ...options) worker { return worker{u.do("work", queue, "", o...)} }

func (w worker) write(job, part string)                { w.do("write", job, part).ok() }
func (w worker) finish(job, result string)             { w.do("finish", job, result) }
func (w worker) fail(job, reason string, o ...options) { w.do("fail", job, reason, o...) }
func (w worker) drain() *handle                        { return w.do("drain", "", "") }

// call has no answer. Its events are "PART try N", and then one of "done RESULT", "done RESULT partial",
// "error failed REASON" and "error CODE".
func (u user) call(queue, body string, o ...options) *handle { return u.do("call", queue, body, o...) }

// resume is like call.
func (u user) resume(queue, key string) *handle { return u.do("resume", queue, "", options{Key: key}) }
func (h *handle) cancel() *handle               { return h.do("cancel", "", "") }
