package client

import (
	"context"
	"net/url"
	"time"

	"github.com/coder/websocket"

	"github.com/hermod-broker/hermod/internal/wire"
)

// Value is what a topic holds.
type Value struct {
	// ID changes with each set, and serves as [SetOptions.IfID].
	ID string
	// Time is when it was set.
	Time time.Time
	// From is the subject of the token that it was set with, if any.
	From string
	// Body must not be changed if it came from a [Watch], whose maps share it.
	Body []byte
	// Binary is false for a body that was set as text.
	Binary bool
}

// SetOptions configures [Client.Set]. The zero value replaces any value, for good.
type SetOptions struct {
	// TTL has the value deleted after this long, unless it is replaced first.
	TTL time.Duration
	// IfID, unless it is empty, sets only if the topic's value has this id.
	IfID string
	// IfNone sets only if the topic has no value. It excludes IfID.
	IfNone bool
	// Binary makes the body binary even if it is valid UTF-8.
	Binary bool
}

// DeleteOptions configures [Client.Delete].
type DeleteOptions struct {
	// Tree also deletes the values of all topics below.
	Tree bool
	// IfID, unless it is empty, deletes only if the topic's value has this id.
	IfID string
}

// Get returns a topic's value, and whether it has one. It sees every set that was answered
// before the call, whoever made it. The topic is as for [Client.Set].
//
// It is a plain HTTP request to the node that the client is connected to, with the same
// token, and waits out a reconnect.
func (c *Client) Get(ctx context.Context, topic string) (value Value, found bool, err error) {
	req, err := parseEndpoint(wire.Get.Path(topic))
	if err != nil {
		return Value{}, false, err
	}
	// Unlike the bare value, the first of the tree has a time and a sender, and its absence
	// cannot be mistaken for a proxy's or an older broker's 404.
	var page struct {
		Values []item `json:"values"`
	}
	switch err := c.read(ctx, req.Endpoint, url.Values{"tree": {"1"}, "limit": {"1"}}, &page); {
	case err != nil:
		return Value{}, false, err
	case page.Values == nil:
		return Value{}, false, errNoBroker
	case len(page.Values) == 0 || page.Values[0].Topic != topic:
		return Value{}, false, nil
	}
	return valueOf(page.Values[0].Message), true, nil
}

func valueOf(m Message) Value {
	return Value{ID: m.ID, Time: m.Time, From: m.From, Body: m.Body, Binary: m.Binary}
}

// Set gives a topic a value, and returns its id. The topic is plain text such as
// "dash/sales", with no route and no escapes. A condition that does not hold is
// [ErrConflict], and a broker without room says [ErrStateFull]. Set is otherwise like [Client.Send].
func (c *Client) Set(ctx context.Context, topic string, body []byte, options SetOptions) (id string, err error) {
	kind := kindOf(body)
	if options.Binary {
		kind = websocket.MessageBinary
	}
	return c.set(ctx, topic, body, kind, wire.SetOptions{TTL: options.TTL, IfID: options.IfID, IfNone: options.IfNone})
}

// Delete removes a topic's value. Without IfID it is no error if there is none. It is
// otherwise like [Client.Set].
func (c *Client) Delete(ctx context.Context, topic string, options DeleteOptions) error {
	_, err := c.set(ctx, topic, nil, websocket.MessageText, wire.SetOptions{Delete: true, Tree: options.Tree, IfID: options.IfID})
	return err
}

func (c *Client) set(ctx context.Context, topic string, body []byte, kind websocket.MessageType, options wire.SetOptions) (string, error) {
	endpoint, err := options.Endpoint(topic)
	if err != nil {
		return "", refusal(ErrBadRequest, "%s", wire.AsError(err).Cause)
	}
	return c.send(ctx, endpoint, body, kind)
}
