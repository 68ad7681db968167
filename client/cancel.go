package client

import (
	"context"
	"errors"
	"net/url"

	"github.com/hermod-broker/hermod/internal/wire"
)

const cancelPath = "/multi/cancel"

// Cancel drops a job of this user that is waiting or delayed, by its plain queue and the id that Send
// returned. It returns [ErrNotFound] if there is no such job. After [ErrUnavailable] the job may or may not have been dropped.
func (c *Client) Cancel(ctx context.Context, queue, id string) error {
	req, err := parseEndpoint(wire.Push.Path(queue))
	if err != nil {
		return err
	}
	err = c.requestCancel(ctx, req.Endpoint, req.Path, url.Values{"id": {id}})
	if errors.Is(err, errGone) { // it is not repeated, since a job that it has dropped would be not found
		return refusal(ErrUnavailable, "the connection ended before the answer came")
	}
	return err
}

// requestCancel returns errGone if the connection ends before the answer comes.
func (c *Client) requestCancel(ctx context.Context, grant wire.Endpoint, path string, query url.Values) error {
	for asked := false; ; asked = true {
		conn, token, err := c.connection(ctx)
		if err != nil {
			return err
		}
		result := make(chan error, 1)
		c.mu.Lock()
		conn.request(cancelPath+path, query, nil, func(f frame) { result <- f.err() })
		c.keepWanting(grant)
		c.mu.Unlock()
		if err := conn.wait(ctx, result, errGone); asked || !errors.Is(err, ErrForbidden) || !c.hasOtherToken(ctx, token) {
			return err
		}
	}
}
