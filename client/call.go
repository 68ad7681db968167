package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/url"
	"strings"
	"time"

	"github.com/hermod-broker/hermod/internal/wire"
)

// CallOptions configures a [Call]. The zero value is ready to use.
type CallOptions struct {
	// Key names the call, in 16 to 64 of A-Z, a-z, 0-9 and _.~-. The default is a random one.
	// A call whose key the broker still knows does not run again, and its reply is read from the start.
	Key string
	// Wait is how long each try may wait for a worker before the call fails. The
	// default is 30 seconds, and a negative one is no limit.
	Wait time.Duration
	// For names another user who may read and cancel the call.
	For string
	// Delay is how long no worker gets the call.
	Delay time.Duration
	// Tries is after how many failures the call has failed. The default is five.
	Tries int
}

// Part is what a worker has written to a call at once.
type Part struct {
	// Body belongs to the caller.
	Body []byte
	// Try is the try that wrote it. A higher one voids the parts before it.
	Try int
}

// Call is the reply to a job. It is safe for concurrent use.
type Call struct {
	reply *Subscription
	path  string // of /call
	key   string

	// Guarded by client.mu.
	unsent *unsentCall // nil once the broker has it
	try    int         // of the last delivery that was read
	lossy  bool        // parts of that try are missing
	end    *entry      // once it has been read
}

type unsentCall struct {
	query   url.Values
	body    []byte
	written time.Time // first
}

// Call pushes a job to a plain queue, and listens to its worker's reply. It returns once the
// job is stored, and ctx bounds only that wait; its errors are those of [Client.Send]. A
// client listens to a call once at a time, and a second time is [ErrConflict].
//
// Read the reply to its end, or close it.
func (c *Client) Call(ctx context.Context, queue string, body []byte, options CallOptions) (*Call, error) {
	options.Key = cmp.Or(options.Key, rand.Text())
	call, err := c.newCall(queue, options)
	if err != nil {
		return nil, err
	}
	call.unsent = &unsentCall{query: wire.CallOptions(options).Query(), body: body}
	if err := call.reply.open(ctx); err != nil {
		return nil, err
	}
	return call, nil
}

// Resume listens from its start to a call that this user has made, or that was made for this
// user. It returns [ErrNotFound] if the broker knows no such call.
func (c *Client) Resume(ctx context.Context, queue, key string) (*Call, error) {
	call, err := c.newCall(queue, CallOptions{Key: key})
	if err != nil {
		return nil, err
	}
	call.reply.request.Route = wire.Replies
	if err := call.reply.open(ctx); err != nil {
		return nil, err
	}
	return call, nil
}

func (c *Client) newCall(queue string, options CallOptions) (*Call, error) {
	req, err := parseEndpoint(wire.CallOptions(options).Endpoint(queue))
	if err != nil {
		return nil, err
	}
	call := &Call{path: req.Path, key: options.Key}
	path := wire.Replies.Prefix + strings.TrimPrefix(req.Path, wire.Call.Prefix) + "/" + options.Key
	// The endpoint is the grant that the reply needs, for [Endpoints].
	call.reply = &Subscription{client: c, request: wire.Request{Endpoint: req.Endpoint, Reply: wire.Reply{Path: path}}, call: call}
	return call, nil
}

// Key returns what [Client.Resume] needs.
func (call *Call) Key() string { return call.key }

// Next waits for the next part, and returns [io.EOF], with the last Try, once the call has ended
// in any way. Parts come once and in order, across reconnects, unless [Call.Partial] says otherwise.
// The end of ctx ends only the wait.
//
// Once 4 MiB are unread, the client leaves the rest with the broker and asks for it later.
func (call *Call) Next(ctx context.Context) (Part, error) {
	s := call.reply
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	for call.end == nil {
		if err := ctx.Err(); err != nil {
			return Part{}, err
		}
		err := s.client.await(ctx, &s.changed, func() bool { return len(s.inbox) > 0 || s.err != nil })
		if call.end != nil { // another goroutine has read it
			break
		}
		if len(s.inbox) == 0 {
			return Part{}, cmp.Or(err, s.err)
		}
		e := s.pop()
		call.try, call.lossy = e.Try, e.afterLoss || call.lossy && e.Try <= call.try
		if e.end == "" {
			return Part{e.Body, e.Try}, nil
		}
		call.end = &e
	}
	return Part{Try: call.end.Try}, io.EOF
}

// Result skips the unread parts, and waits for the call's end. If that is no result, the
// error is [ErrFailed] with the reason, or [ErrCancelled].
func (call *Call) Result(ctx context.Context) ([]byte, error) {
	var err error
	for err == nil {
		_, err = call.Next(ctx)
	}
	if err != io.EOF { //nolint:errorlint // a broken connection's error may wrap one
		return nil, err
	}
	switch end := call.end; end.end { // which changes no more
	case wire.Done:
		return end.Body, nil
	case wire.Cancellation:
		return nil, ErrCancelled
	default:
		return nil, refusal(ErrFailed, "%s", end.Body)
	}
}

// Partial reports whether parts are missing from the try that was read last, as after the restart
// of a broker that keeps messages in memory. The result is whole in any case.
func (call *Call) Partial() bool {
	c := call.reply.client
	c.mu.Lock()
	defer c.mu.Unlock()
	return call.lossy
}

// Cancel ends the call, waiting or running, and returns once the broker has done so. It waits out a
// reconnect. A call that has ended already stays as it is.
func (call *Call) Cancel(ctx context.Context) error {
	for {
		err := call.reply.client.requestCancel(ctx, call.reply.request.Endpoint, call.path, url.Values{"key": {call.key}})
		if !errors.Is(err, errGone) {
			return err
		}
	}
}

// Close stops listening and drops what is unread. The call goes on. The error is always nil.
func (call *Call) Close() error { return call.reply.Close() }

// The methods below need client.mu.

// send makes the call the request of st, since the broker subscribes a caller to its reply.
func (call *Call) send(st *stream) {
	conn, u := st.conn, call.unsent
	if u.written.IsZero() {
		u.written = time.Now()
	}
	if err := cmp.Or(checkAge(u.written), conn.client.checkSize(len(u.body))); err != nil {
		call.reply.end(err)
		return
	}
	st.ref = conn.request(call.path, u.query, u.body, st.answered)
	conn.markPayload(st.ref)
}

// takeReply takes a part or the end.
func (st *stream) takeReply(f frame) {
	s, e := st.sub, entry{Message: f.message(), afterLoss: st.lost, end: wire.End(f.query.Get("end"))}
	s.call.unsent, st.lost = nil, false
	st.advance(e.ID)
	s.push(e)
	if e.end == "" {
		st.pauseIfFull()
		return
	}
	// The broker has ended the subscription, so there is nothing to stop.
	delete(st.conn.streams, s.request.Path)
	delete(st.conn.requests, st.ref)
	s.end(ErrClosed)
}
