// Package raw is the door for a WebSocket on one endpoint, whose client sends bare
// bodies.
package raw

import (
	"errors"
	"net/http"
	"strings"

	"github.com/hermod-broker/hermod/internal/door"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Serve answers the handshake, or returns why not. The client is subscribed before
// it sees the answer.
func Serve(b *door.Broker, w http.ResponseWriter, req *door.Request) error {
	if err := b.Guard.Permit(req.Who, req.Endpoint, req.Tree); err != nil { // now, and not at the first send
		return err
	}
	c := new(conn)
	receives := req.Route.Receives && !req.NoJoin || req.Route.Joins
	options := door.SocketOptions{Meta: req.Meta && (req.Route.Receives || req.Route.Joins), Patient: req.Route.Patient}
	if err := c.Open(b, w, req, options); err != nil {
		return err
	}
	if receives {
		if err := c.subscribe(&req.Request); err != nil {
			c.Conn.Discard(c)
			return err
		}
	}
	if req.Route.Sends || req.Route.Joins {
		// The URL's key is left out, since one key for all sends would make them repeats.
		c.send = &wire.Request{
			Endpoint: wire.Endpoint{Route: req.Route, Topic: strings.Clone(req.Topic)},
			Query: wire.Query{
				NoJoin: true, Delay: req.Delay, Tries: req.Tries, TTL: req.TTL, If: strings.Clone(req.If), Delete: req.Delete, Tree: req.Tree,
			},
			Reply: wire.Reply{Path: strings.Clone(req.Path)},
		}
	}
	c.Conn.Accept(w, req.HTTP, c)
	return nil
}

type conn struct {
	door.Socket
	send *wire.Request // nil on a route that only receives
}

func (c *conn) subscribe(req *wire.Request) error {
	if err := c.CheckOptions(req); err != nil {
		return err
	}
	return c.Session.Subscribe(req)
}

func (c *conn) Message(body []byte, isBinary bool) {
	if c.send == nil {
		return
	}
	var err error
	if c.send.Route.Joins {
		err = c.Subscribe(c.send, body, isBinary)
	} else {
		err = c.Session.Send(c.send, body, isBinary)
	}
	switch {
	case err == nil:
	case errors.Is(err, hub.ErrShuttingDown): // the hub closes the socket, after what it is due
		c.Hub.CountRefusal(wire.Unavailable)
	default:
		c.Notify(wire.Failure(c.send.Reply, err))
	}
}
