package soak

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Each goes up to its limit, which must work, and then past it.
var limitProbes = []probe{
	{"limit: body", 20, largestBody},
	{"limit: topic and envelope", 20, longestTopic},
	{"limit: subscriptions", 20, mostSubscriptions},
	{"limit: rate", 10, highestRate},
	{"limit: queue", 10, fullestQueue},
	{"limit: connections", 1, mostConnections},
	{"limit: all outboxes", 1, fullestOutboxes},
	{"limit: unanswered pings", 10, staySilent},
	{"limit: a token's life", 10, outstayToken},
}

func largestBody(p *prober) error {
	body := strings.Repeat("x", maxMessage)
	return cmp.Or(
		p.with("/multi", func(c *conn) error {
			return cmp.Or(c.ask("/pub/large?ref=1\r\n"+body, ""), c.ask("/pub/large?ref=2\r\nx"+body, "too_large"))
		}),
		p.with("/pub/large", func(c *conn) error { return cmp.Or(c.send(body), c.send(body+"x"), c.wantClose(1009)) }),
		p.with("", func(c *conn) error {
			return cmp.Or(c.post("/pub/large", "", body), wantStatus(c.post("/pub/large", "", body+"x"), http.StatusRequestEntityTooLarge))
		}),
	)
}

func longestTopic(p *prober) error {
	long := fmt.Sprintf("%01024d", p.Uint64())
	deep := fmt.Sprint(p.Uint64()) + strings.Repeat("/a", 63)
	line := "/pub/junk?ref=1&pad="
	line += strings.Repeat("x", 8192-len(line))
	return p.with("/multi", func(c *conn) error {
		return cmp.Or(
			c.ask("/pub/"+long+"?ref=1\r\n", ""), c.ask("/pub/"+long+"x?ref=1\r\n", "bad_request"),
			c.ask("/pub/"+deep+"?ref=1\r\n", ""), c.ask("/pub/"+deep+"/a?ref=1\r\n", "bad_request"),
			c.ask(line+"\r\n", ""), c.ask(line+"x\r\n", "bad_request"),
		)
	})
}

func mostSubscriptions(p *prober) error {
	return p.with("/multi", func(c *conn) error {
		for range maxSubscriptions {
			if err := c.ask(fmt.Sprintf("/sub/%d?ref=1\r\n", p.Uint64()), ""); err != nil {
				return err
			}
		}
		return c.ask("/sub/one-more?ref=1\r\n", "too_many")
	})
}

// highestRate sends bursts until one is refused, since a slow broker may see no excess in the first.
func highestRate(p *prober) error {
	return p.with("/multi", func(c *conn) error {
		began, served := time.Now(), 0
		for p.busy.Err() == nil {
			for range maxRate {
				if err := c.send("/pub/rapid?ref=1\r\n"); err != nil {
					return err
				}
			}
			for range maxRate {
				switch e, err := c.answer(); {
				case err != nil:
					return err
				case e.is("sent"):
					served++
				case e.Get("retry") != "1":
					return wrong("got %v", e)
				default:
					return nil
				}
			}
			if most := maxRate * (1 + time.Since(began).Seconds()); float64(served) > most {
				return wrong("%d requests were served in %v", served, time.Since(began))
			}
		}
		return errInconclusive
	})
}

func fullestQueue(p *prober) error {
	const fit = queueBytes/maxMessage - 1 // each job also has its overhead
	queue, body := fmt.Sprint("full", p.Uint64()), strings.Repeat("x", maxMessage)
	defer func() {
		if _, err := p.hub.admin(http.MethodDelete, "/admin/queues/"+queue); err != nil && !hasStatus(err, http.StatusServiceUnavailable) {
			p.fail("emptying a queue: %v", err)
		}
	}()
	return p.with("/multi", func(c *conn) error {
		request := "/push/" + queue + "?ref=1\r\n" + body
		for range fit {
			if err := c.ask(request, ""); err != nil {
				return err
			}
		}
		return c.ask(request, "queue_full")
	})
}

func mostConnections(p *prober) error {
	shown := time.Now()
	for range p.broker.maxClients + 1 {
		if time.Since(shown) > p.ping/3 {
			shown = time.Now()
			for _, c := range p.conns {
				_ = c.showLife() // one that is gone makes the attempt inconclusive
			}
		}
		if err := p.with("/multi", func(*conn) error { return nil }); err != nil {
			return wantStatus(err, http.StatusServiceUnavailable)
		}
	}
	if open := p.broker.scrape()["hermod_connections"]; int(open) > p.broker.maxClients {
		return wrong("%.0f were let in", open)
	}
	return errInconclusive // the first were dropped for their silence before the last came
}

// fullestOutboxes stalls more readers of the flood than there is memory for, until one is dropped.
func fullestOutboxes(p *prober) error {
	for i := range 3 * maxPendingTotal / maxMessage / 2 {
		err := p.with("", func(c *conn) error {
			c.flooded = true
			return c.open("/sub/"+spell(floodTopic, i)+"?meta=1", upgrade)
		})
		if err != nil {
			return err
		}
	}
	for deadline := time.Now().Add(patience); pause(p.busy, p.ping/10); {
		if slices.ContainsFunc(p.conns, func(c *conn) bool { return c.showLife() != nil }) {
			return nil
		}
		if time.Now().After(deadline) {
			return wrong("none of %d was dropped", len(p.conns))
		}
	}
	return errInconclusive
}

// spell escapes the letters that the bits of n pick. Readers whose spellings differ share no buffer.
func spell(topic string, n int) (spelling string) {
	for i, letter := range topic {
		if n>>i&1 == 1 {
			spelling += fmt.Sprintf("%%%02X", letter)
		} else {
			spelling += string(letter)
		}
	}
	return spelling
}

func outstayToken(p *prober) error {
	return p.with("", func(c *conn) error {
		c.token = p.tokenFor(2 * time.Second)
		if err := c.open("/sub/junk", upgrade); err != nil {
			return wantStatus(err, http.StatusUnauthorized) // it took that long
		}
		return c.wantClose(4001)
	})
}

// staySilent reads, but answers no ping.
func staySilent(p *prober) error {
	return p.with("/sub/silence", func(c *conn) error {
		for deadline := time.Now().Add(3*p.ping + patience); p.busy.Err() == nil; {
			switch err := c.await(p.soon()); {
			case err == nil:
				_, _ = c.in.Discard(c.in.Buffered())
			case !errors.Is(err, errQuiet):
				return nil
			case time.Now().After(deadline):
				return wrong("it was not dropped")
			}
		}
		return errInconclusive
	})
}
