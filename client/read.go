package client

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/hermod-broker/hermod/internal/wire"
)

const (
	// readTries is how often a read meets a passing fault before it gives up, with pauses that double from firstBackOff.
	readTries = 5
	// largestPage holds a full page and one message more, even if JSON takes six bytes for each of theirs.
	largestPage = 6 * (wire.MaxPageBytes + largestFrame)
)

// read decodes the answer to a plain GET into page. It asks the node that the client is connected
// to, with the same token, and waits out a reconnect.
func (c *Client) read(ctx context.Context, endpoint wire.Endpoint, query url.Values, page any) (err error) {
	c.mu.Lock()
	c.reads[&endpoint] = true
	c.mu.Unlock()
	asked := false
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if delete(c.reads, &endpoint); asked && err == nil {
			c.keepWanting(endpoint)
		}
	}()

	for failures := 0; ; {
		conn, token, err := c.connection(ctx)
		if err != nil {
			return err
		}
		body, err := conn.fetch(ctx, readURL(*c.nodes[conn.node], endpoint, query), token)
		switch {
		case err == nil && json.Unmarshal(body, page) != nil:
			return errNoBroker
		case err != nil && ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, ErrForbidden) && !asked:
			if asked = true; c.hasOtherToken(ctx, token) {
				continue
			}
		case errors.Is(err, ErrUnavailable), errors.Is(err, ErrTooMany), errors.Is(err, ErrUnauthorized) && token != "":
			if failures++; failures < readTries {
				sleep(ctx, firstBackOff<<(failures-1))
				continue
			}
		}
		return err
	}
}

func (conn *connection) fetch(ctx context.Context, target, token string) ([]byte, error) {
	c := conn.client
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() { // the socket's heartbeat stands in for a time-out
		select {
		case <-conn.gone:
			cancel()
		case <-ctx.Done():
		}
	}()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return nil, unanswered(err)
	}
	if c.options.Header != nil {
		request.Header = c.options.Header.Clone()
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := c.options.HTTPClient.Do(request)
	if err != nil {
		return nil, unanswered(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, largestPage))
	switch {
	case err != nil:
		return nil, unanswered(err)
	case response.StatusCode != http.StatusOK:
		return nil, httpRefusal(response, body)
	}
	return body, nil
}

// readURL escapes slashes and dots too, or a router on the way might clean the path and name another topic.
func readURL(multi url.URL, endpoint wire.Endpoint, parameters url.Values) string {
	query := multi.Query()
	query.Del("meta")
	query.Del("client")
	maps.Copy(query, parameters)
	multi.Scheme, multi.RawQuery, multi.Fragment = strings.Replace(multi.Scheme, "ws", "http", 1), "", ""
	escaped := strings.ReplaceAll(url.PathEscape(endpoint.Topic), ".", "%2E")
	return strings.TrimSuffix(multi.String(), "/multi") + endpoint.Route.Prefix + escaped + "?" + query.Encode()
}

// unanswered keeps the cause and leaves out the URL.
func unanswered(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = e.Err
	}
	return refusal(ErrUnavailable, "the HTTP request failed: %v", err)
}

var brokersRefusal = regexp.MustCompile(`^([a-z_]+): (.*)`)

func httpRefusal(response *http.Response, body []byte) error {
	if parts := brokersRefusal.FindSubmatch(body); parts != nil {
		return refusal(Code(parts[1]), "%s", parts[2])
	}
	err := fmt.Errorf("the server answered %s to the HTTP request", response.Status)
	if response.StatusCode >= http.StatusInternalServerError {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}

// item is a message or a value in a page.
type item struct{ Message }

func (i *item) UnmarshalJSON(text []byte) (err error) {
	var fields struct {
		ID     string `json:"id"`
		TS     int64  `json:"ts"`
		Topic  string `json:"topic"`
		From   string `json:"from"`
		Binary bool   `json:"binary"`
		Body   string `json:"body"`
	}
	if err := json.Unmarshal(text, &fields); err != nil {
		return err
	}
	i.Message = Message{
		ID: fields.ID, Time: time.UnixMilli(fields.TS), Topic: fields.Topic, From: fields.From, Body: []byte(fields.Body), Binary: fields.Binary,
	}
	if i.Binary {
		i.Body, err = base64.StdEncoding.DecodeString(fields.Body)
	}
	return err
}
