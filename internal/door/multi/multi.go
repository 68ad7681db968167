// Package multi is the door for /multi: a WebSocket on which every message is an
// envelope that names its endpoint.
//
// The decoded path names a subscription. Deliveries keep the spelling with which it was first made,
// and an answer keeps that of its request. An error has no path if the request had none that could
// be sent back, and no ref if the ref itself was at fault.
package multi

import (
	"net/http"

	"github.com/hermod-broker/hermod/internal/door"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Serve answers the handshake, or returns why not.
func Serve(b *door.Broker, w http.ResponseWriter, req *door.Request) error {
	c := new(conn)
	if err := c.Open(b, w, req, door.SocketOptions{Multi: true, Meta: req.Meta}); err != nil {
		return err
	}
	c.Conn.Accept(w, req.HTTP, c)
	return nil
}

type conn struct {
	door.Socket
	last   *lastRequest // nil on a connection that only subscribes
	detour door.Detour
}

// lastRequest spares a client that keeps sending to one endpoint the parsing, and any other an allocation.
type lastRequest struct {
	line    string
	request wire.Request
}

func (c *conn) Message(message []byte, isBinary bool) {
	if !c.hold(message, isBinary) {
		c.dispatch(message, isBinary)
	}
}

func (c *conn) dispatch(message []byte, isBinary bool) {
	line, body, err := wire.CutEnvelope(message)
	if err != nil {
		c.Notify(wire.Failure(wire.Reply{}, err))
		return
	}

	req, err := c.parse(line, body)
	if err == nil {
		err = c.handle(req, body, isBinary)
	}
	if err != nil {
		c.Notify(wire.Failure(req.Reply, err))
	}
}

// parse returns a request that is valid until the next call. After an error it has only its Reply.
func (c *conn) parse(line, body []byte) (*wire.Request, error) {
	if c.last != nil && c.last.line == string(line) {
		return &c.last.request, nil
	}
	text := string(line)
	req, err := wire.ParseLine(text)
	if err != nil || req.Verb == "" && !isSend(&req, body) && !req.Route.Joins {
		return new(req), err
	}
	if c.last == nil {
		c.last = new(lastRequest)
	}
	c.last.line, c.last.request = text, req
	return &c.last.request, nil
}

// isSend is false for an empty message on a route that also receives: that only subscribes.
func isSend(req *wire.Request, body []byte) bool {
	return req.Verb == "" && (req.Route.Asks || req.Route.Sends && (!req.Route.Receives || req.NoJoin || len(body) > 0))
}

func (c *conn) handle(req *wire.Request, body []byte, isBinary bool) error {
	if req.Verb == wire.Auth {
		return c.authorize(req.Reply, body)
	}
	if req.Verb != "" {
		return c.act(req, body, isBinary)
	}
	if req.Route.Receives || req.Route.NeedsMeta {
		if err := c.CheckOptions(req); err != nil {
			return err
		}
	}
	if isSend(req, body) {
		return c.Session.Send(req, body, isBinary)
	}
	return c.Subscribe(req, body, isBinary)
}

// act carries out a stop, or a verb of the route's pattern.
func (c *conn) act(req *wire.Request, body []byte, isBinary bool) error {
	reply := req.Reply
	if req.Verb != wire.Stop {
		req.Body, req.Binary = body, isBinary
		defer func() { req.Body = nil }() // which would keep the read buffer alive
		return c.Session.Act(req, func(err error) {
			if err != nil {
				c.Notify(wire.Failure(reply, err))
			} else {
				c.confirm(reply)
			}
		})
	}
	err := c.Session.Stop(req.Endpoint)
	if err == nil {
		c.confirm(reply)
	}
	return err
}

func (c *conn) confirm(reply wire.Reply) {
	if reply.Ref.Given {
		c.Notify(wire.Notice{Kind: wire.OK, Reply: reply})
	}
}
