package soak

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"
)

const (
	callsDone  = "calls: done, with their parts checked"
	callerDoor = "call"

	partsPerCall = 3
)

func (r *run) startCalls(queue string) {
	const workers = 4
	r.tally.expect(callsDone)
	for range workers {
		w := r.newClient("worker of the calls to " + queue)
		r.workers.Go(func() {
			w.comeAndGo(r.working, func(c *conn, until time.Time) error { return w.answerCalls(c, queue, until) }, w.briefly)
		})
	}
	for range membersPerRoom - workers {
		caller := r.newClient("caller of " + queue)
		caller.expectLeaving(callerDoor)
		r.clients.Go(func() {
			caller.comeAndGo(r.busy, func(c *conn, until time.Time) error { return caller.makeCalls(c, queue, until) }, caller.briefly)
		})
	}
}

func (w *client) answerCalls(c *conn, queue string, until time.Time) error {
	path := "/pull/" + queue
	err := c.open("/multi?meta=1", upgrade)
	if err == nil {
		err = c.send(path + "?ack=1&prefetch=4\r\n")
	}
	for err == nil && w.working.Err() == nil && time.Now().Before(until) {
		err = w.idle(c, w.life/10, func(job envelope) {
			if job.path != path {
				return
			}
			named := path + "?id=" + job.Get("id") + "&try=" + job.Get("try")
			for n := 1; n <= partsPerCall; n++ {
				_ = c.send(fmt.Sprintf("/multi/part%s&n=%d\r\n%d", named, n, n)) // the next read finds a failure
			}
			_ = c.send("/multi/ack" + named + "\r\n" + job.body)
		})
	}
	if err != nil {
		return err
	}
	return c.part(ignore)
}

func (w *client) makeCalls(c *conn, queue string, until time.Time) error {
	err := c.open("/multi?meta=1", upgrade)
	for err == nil && w.busy.Err() == nil && time.Now().Before(until) {
		if err = w.call(c, queue); err == nil {
			err = w.idle(c, w.life/4, func(e envelope) {
				if !e.is("") {
					w.fail("%s got %v after the end of its call", w.name, e)
				}
			})
		}
	}
	if err != nil {
		return err
	}
	return w.leave(c, callerDoor, w.oneIn(2))
}

// call wants the parts of the last try in order, or word of their loss, and then its own key as the result.
func (w *client) call(c *conn, queue string) error {
	key := rand.Text()
	try, parts, told := "", 0, false
	return errors.Join(c.send("/call/"+queue+"?wait=0&tries=100&key="+key+"\r\n"+key), w.follow(c, "the end of a call", func(e envelope) bool {
		if told = told || e.is("lost"); e.is("") {
			return e.is("error")
		}
		if w.tally.count(delivered); e.Get("try") != try {
			try, parts = e.Get("try"), 0
		}
		n, _ := strconv.Atoi(e.body)
		switch {
		case e.Get("end") == "done" && e.body == key && (parts == partsPerCall || told):
			w.tally.count(callsDone)
		case !e.Has("end") && (n == parts+1 || told && n > parts):
			parts = n
		default:
			w.fail("%s got %v after %d parts", w.name, e, parts)
		}
		return e.Has("end")
	}))
}
