package get

import (
	"cmp"
	"net/http"

	"github.com/hermod-broker/hermod/internal/door"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// History answers with a page of past messages, or returns why not.
func History(b *door.Broker, w http.ResponseWriter, req *door.Request) error {
	if err := req.ParseHistory(req.HTTP.URL.RawQuery); err != nil {
		return err
	}
	if err := b.Hub.Admit(req.Caller(), &req.Request); err != nil {
		return err
	}
	if err := b.Hub.Outage(); err != nil {
		return err
	}
	var without uint64
	if req.Route == wire.Bus && !req.Echo {
		without = hub.PeerOf(req.Who.User(), req.Client)
	}
	found, err := b.Logs.History(req.HTTP.Context(), &req.Request, without)
	if err := cmp.Or(err, stillPermitted(b, req)); err != nil {
		return err
	}
	page := struct {
		Messages []door.Item     `json:"messages"`
		Next     string          `json:"next"`
		More     bool            `json:"more"`
		Lost     wire.LossReason `json:"lost,omitempty"`
		Partial  bool            `json:"partial,omitempty"`
	}{make([]door.Item, len(found.Messages)), found.Next.String(), found.More, found.Lost, found.Partial}
	for i := range found.Messages {
		page.Messages[i] = door.ItemOf(&found.Messages[i])
	}
	w.Header().Set("Cache-Control", "no-store")
	door.WriteJSON(w, page)
	return nil
}
