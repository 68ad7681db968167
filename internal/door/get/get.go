// Package get is the door for reading values, members and past messages with a plain HTTP GET.
package get

import (
	"cmp"
	"net/http"

	"github.com/hermod-broker/hermod/internal/door"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Serve answers with one value, or a page of values or members, or returns why not.
func Serve(b *door.Broker, w http.ResponseWriter, req *door.Request) error {
	req.Tree = req.Tree || req.Route == wire.Who
	if err := b.Hub.Admit(req.Caller(), &req.Request); err != nil {
		return err
	}
	w.Header().Set("Cache-Control", "no-store")
	switch {
	case req.Route == wire.Who:
		return serveMembers(b, w, req)
	case req.Tree:
		return serveTree(b, w, req)
	}
	value, err := b.State.Get(req.HTTP.Context(), req.Topic)
	if err := cmp.Or(err, stillPermitted(b, req)); err != nil {
		return err
	}
	if value == nil {
		return wire.Errorf(wire.NotFound, "the topic has no value")
	}
	door.WriteBody(w, new(value.Message()))
	return nil
}

// stillPermitted follows the catching up, which may have brought a revocation and values that were set after it.
func stillPermitted(b *door.Broker, req *door.Request) error {
	return b.Guard.Permit(req.Who, req.Endpoint, req.Tree)
}

func serveTree(b *door.Broker, w http.ResponseWriter, req *door.Request) error {
	values, more, err := b.State.Page(req.HTTP.Context(), req.Topic, req.Page, req.PageLimit())
	if err := cmp.Or(err, stillPermitted(b, req)); err != nil {
		return err
	}
	page := struct {
		Values []door.Item `json:"values"`
		Next   string      `json:"next,omitempty"`
	}{Values: make([]door.Item, len(values))}
	for i, value := range values {
		page.Values[i] = door.ItemOf(new(value.Message()))
	}
	if more {
		page.Next = wire.PageAfter(values[len(values)-1].Topic())
	}
	door.WriteJSON(w, page)
	return nil
}

func serveMembers(b *door.Broker, w http.ResponseWriter, req *door.Request) error {
	type member struct {
		Member string `json:"member"`
		door.Content
	}
	limit := req.PageLimit()
	if req.Count {
		limit = 0
	}
	found, err := b.Presence.Page(req.HTTP.Context(), req.Topic, req.Page, limit)
	if err := cmp.Or(err, stillPermitted(b, req)); err != nil {
		return err
	}
	page := struct {
		Members []member `json:"members"`
		Total   int      `json:"total"`
		Users   int      `json:"users"`
		Next    string   `json:"next,omitempty"`
	}{make([]member, len(found.Members)), found.Total, found.Users, wire.PageAfter(found.Next)}
	for i := range found.Members {
		m := &found.Members[i]
		page.Members[i] = member{m.Member, door.ItemOf(&m.Message).Content}
	}
	door.WriteJSON(w, page)
	return nil
}
