package client

import (
	"cmp"
	"context"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hermod-broker/hermod/internal/wire"
)

// HistoryOptions selects a [Page]. At most one of After, Since, Last and Latest may be set. The zero
// value asks for no messages, and so only for the present position. The endpoint's query can say the same.
type HistoryOptions struct {
	// After asks for the messages that follow this id or [Page.Next].
	After string
	// Since asks for the messages from this time on.
	Since time.Time
	// Last asks for this many of the newest messages, up to 1,000.
	Last int
	// Latest asks for the newest message of each topic.
	Latest bool

	// Before, with Last, asks for those before this id. To scroll back, pass that of a page's first message.
	Before string
	// Limit is the most messages in a page, up to 1,000. The default is 100. It does not apply to Last.
	Limit int
}

// Page is a part of a topic's history. It may stop early, after about 4 MiB.
type Page struct {
	// Messages has the oldest first.
	Messages []Message
	// Next is the position to go on from, as After of [HistoryOptions] or [SubscribeOptions].
	Next string
	// More says that the broker has newer messages or, with Last, older ones.
	More bool
	// Partial says that Last or Latest asked for messages that may have left the broker's window.
	Partial bool
}

// History returns messages of a /sub or /bus endpoint that the broker still holds, without
// subscribing. If messages are missing before them, it returns [ErrLost] together with the page.
//
// It is a plain HTTP request, as [Client.Get] is.
func (c *Client) History(ctx context.Context, endpoint string, options HistoryOptions) (Page, error) {
	backlog := wire.SubscribeOptions{After: options.After, Since: options.Since, Last: options.Last, Latest: options.Latest}
	req, err := parseEndpoint(backlog.AddTo(endpoint))
	if err != nil {
		return Page{}, err
	}
	if !req.Route.Logged {
		return Page{}, refusal(ErrBadRequest, "history is read from /sub or /bus, not from %s", req.Path)
	}
	if req.Backlog == 0 {
		req.Backlog = wire.Last
	}
	_, rawQuery, _ := strings.Cut(endpoint, "?")
	if err := req.ParseHistory(rawQuery); err != nil {
		return Page{}, refusal(ErrBadRequest, "%s", wire.AsError(err).Cause)
	}
	query := backlogQuery(&req)
	if before := cmp.Or(options.Before, req.Before); before != "" {
		query.Set("before", before)
	}
	if limit := cmp.Or(options.Limit, req.Limit); limit != 0 {
		query.Set("limit", strconv.Itoa(limit))
	}

	var answer struct {
		Messages []item `json:"messages"`
		Next     string `json:"next"`
		More     bool   `json:"more"`
		Lost     string `json:"lost"`
		Partial  bool   `json:"partial"`
	}
	if err := c.read(ctx, req.Endpoint, query, &answer); err != nil {
		return Page{}, err
	}
	if answer.Messages == nil {
		return Page{}, errNoBroker
	}
	page := Page{Next: answer.Next, More: answer.More, Partial: answer.Partial}
	for _, m := range answer.Messages {
		page.Messages = append(page.Messages, m.Message)
	}
	if answer.Lost != "" {
		return page, &LostError{Reason: answer.Lost}
	}
	return page, nil
}

func backlogQuery(req *wire.Request) url.Values {
	query := make(url.Values)
	switch req.Backlog {
	case wire.After:
		query.Set("after", req.After)
	case wire.Since:
		query.Set("since", strconv.FormatInt(max(req.Since, 0), 10))
	case wire.Last:
		query.Set("last", strconv.Itoa(req.Last))
	case wire.Latest:
		query.Set("latest", "1")
	}
	return query
}
