//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/hermod-broker/hermod/internal/cli/load"
)

// httpLoad is a scenario of plain requests. It sets the server up through c, and returns
// the step that each of its connections repeats.
type httpLoad func(c *httpConn) (connections int, step httpStep, err error)

// httpStep makes a connection's nth request, and checks the answer.
type httpStep func(c *httpConn, n int) (operations int64, err error)

// httpConn writes requests that were made beforehand, so it costs less than an [http.Client], and than the server.
type httpConn struct {
	conn   net.Conn
	reader *bufio.Reader
	body   bytes.Buffer

	steps      int
	operations int64
	latencies  []time.Duration
	err        error
}

// dialHTTP returns a connection that lasts as long as ctx.
func dialHTTP(ctx context.Context, address string) (*httpConn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return &httpConn{conn: conn, reader: bufio.NewReader(conn)}, nil
}

func httpRequest(method, target, body string) []byte {
	return fmt.Appendf(nil, "%s %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", method, target, len(body), body)
}

// do returns the body of a good answer, which is valid until the next call.
func (c *httpConn) do(request []byte) ([]byte, error) {
	if _, err := c.conn.Write(request); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	c.body.Reset()
	if _, err = c.body.ReadFrom(response.Body); err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the server answered %s: %.200q", response.Status, c.body.Bytes())
	}
	return c.body.Bytes(), err
}

// repeat has each connection take steps for a time, and at least one. It replaces their tallies.
func repeat(conns []*httpConn, step httpStep, d time.Duration) error {
	var running sync.WaitGroup
	end := time.Now().Add(d)
	for _, c := range conns {
		running.Go(func() {
			c.operations, c.latencies = 0, c.latencies[:0]
			for now := time.Now(); c.err == nil && (c.operations == 0 || now.Before(end)); c.steps++ {
				var operations int64
				operations, c.err = step(c, c.steps)
				began := now
				now = time.Now()
				c.operations, c.latencies = c.operations+operations, append(c.latencies, now.Sub(began))
			}
		})
	}
	running.Wait()
	for _, c := range conns {
		if c.err != nil {
			return c.err
		}
	}
	return nil
}

func startHTTP(ctx context.Context, address string, scenario httpLoad) (conns []*httpConn, step httpStep, err error) {
	first, err := dialHTTP(ctx, address)
	if err != nil {
		return nil, nil, err
	}
	count, step, err := scenario(first)
	for conns = []*httpConn{first}; err == nil && len(conns) < count; {
		var c *httpConn
		c, err = dialHTTP(ctx, address)
		conns = append(conns, c)
	}
	return conns, step, err
}

func (b *bench) runHTTP(ctx context.Context, c contender, p *process, rec *record, yield func()) error {
	const turn = 100 * time.Millisecond
	conns, step, err := startHTTP(ctx, p.address(), c.http)
	if err == nil {
		err = repeat(conns, step, warmUp)
	}
	if err != nil {
		return err
	}
	if yield == nil {
		yield = func() {}
	}
	var (
		result    load.Result
		latencies []time.Duration
	)
	yield()
	finishWatch, before := b.watch(ctx, c, p, rec, b.duration), usageOf(p.pid())
	for err == nil && result.Elapsed < b.duration {
		began := time.Now()
		err = repeat(conns, step, min(turn, b.duration-result.Elapsed))
		result.Elapsed += time.Since(began)
		for _, conn := range conns {
			result.Operations, latencies = result.Operations+conn.operations, append(latencies, conn.latencies...)
		}
		before.sitOut(p, yield)
	}
	after := usageOf(p.pid())
	slices.Sort(latencies)
	result.P50, result.P99 = latencies[len(latencies)/2], latencies[len(latencies)*99/100]
	result.Busy, result.Reads = after.generator-before.generator, int64(len(latencies))
	rec.fill(c, result, before, after)
	return errors.Join(err, finishWatch())
}
