package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hermod-broker/hermod/internal/wire"
)

// inboxBytes is how much may wait for Next before the subscription is paused. It is
// resumed at half of that.
const inboxBytes = 4 << 20

// SubscribeOptions configures a [Subscription]. The zero value asks for what is sent
// from now on. The endpoint's query can say the same, as in "/sub/news?last=10".
type SubscribeOptions struct {
	// After asks first for the messages that follow this id. At most one of After,
	// Since, Last and Latest may be set, none for /pull, and only After for /get.
	After string
	// Since asks first for the messages from this time on.
	Since time.Time
	// Last asks first for this many of the newest messages.
	Last int
	// Latest asks first for the newest message of each topic.
	Latest bool

	// Echo has a bus deliver the client's own messages too.
	Echo bool

	// Ack leaves each job to be answered with [Message.Ack] or [Message.Nack]. Without
	// it, a job is acknowledged by the next call of [Subscription.Next], or by Close. That
	// call may be any goroutine's, so set Ack to work on several jobs at once.
	Ack bool
	// Prefetch is how many jobs may be unanswered. Jobs from before a reconnect count
	// too. The default is one.
	Prefetch int
	// Timeout is how soon a job goes to another worker if this one falls silent. It does
	// not limit the work: the client keeps its jobs alive. The default is 30 seconds.
	Timeout time.Duration
}

// Message is a message or a job that a subscription has received.
type Message struct {
	// ID is unique to the message, and serves as [SubscribeOptions.After]. On /get it does
	// so only for a change: the values that come first are not in the order of their ids.
	ID string
	// Time is when the broker took the message in.
	Time time.Time
	// Topic is where it was sent, which may be below the subscription's topic.
	Topic string
	// From is the subject of its sender's token, if any.
	From string
	// Body belongs to the caller.
	Body []byte
	// Binary is false for a body that was sent as text.
	Binary bool
	// Gone says that a value was deleted or has expired, or that a member has left. There is then no body.
	Gone bool
	// Member names, on /who, the member that this is about. There is then no ID and no Time.
	Member string
	// Offline says that the user of a member that has left has no other on that topic.
	Offline bool
	// Try counts the deliveries of a job, from 1. It is 0 for other messages.
	Try int
	// Reason is why a job in a dead queue failed last.
	Reason string

	job *job
}

// Subscription is the messages of one endpoint. It is safe for concurrent use: each
// message, and each loss, goes to one caller of Next.
type Subscription struct {
	client  *Client
	request wire.Request
	values  mirrored // takes the place of the inbox for a [Watch] or a [Roster]; its content is guarded by client.mu
	worker  *Worker  // takes the place of the inbox
	call    *Call    // whose reply this is

	// Guarded by client.mu.
	accepted bool   // by the broker, once
	position string // all up to here has entered the inbox, or is covered by a loss that has
	paused   bool
	asked    bool // the token function was asked because it was forbidden
	listed   bool // it has had values from a listing
	caughtUp bool // it has had its first ok
	partial  bool
	inbox    []entry
	size     int
	running  map[*job]bool // the jobs that Next has returned, until they are answered
	seen     recentIDs     // messages that have entered the inbox, or jobs that are done
	err      error         // why it has ended
	changed  signal
}

// entry is a message, or a loss before the next one.
type entry struct {
	Message
	loss *LostError

	// Of a reply.
	afterLoss bool
	end       wire.End
}

func (e *entry) size() int { return len(e.Body) + len(e.Topic) + overhead }

// Subscribe subscribes to a /sub, /bus, /pull, /get or /who endpoint. Whatever is sent after it
// has returned is covered by the subscription; ctx bounds only that wait.
//
// Another subscription to the same endpoint is [ErrConflict], unless that is /sub or /bus and it asks for
// a backlog, for which "?last=0" will do. Up to eight such later ones are independent of the first. The
// client opens a connection more for the second of any endpoint, one for the third, and so on.
//
// On /get and /who, [ErrLost] means that all so far are to be dropped, and that the current ones
// follow. [Client.Watch] and [Client.Who] see to that.
func (c *Client) Subscribe(ctx context.Context, endpoint string, options SubscribeOptions) (*Subscription, error) {
	req, err := parseEndpoint(wire.SubscribeOptions(options).AddTo(endpoint))
	switch {
	case err != nil:
		return nil, err
	case !req.Route.Receives:
		return nil, refusal(ErrBadRequest, "messages are received from %s, not from %s", wire.Names(wire.Receiving), req.Path)
	case req.Count:
		return nil, refusal(ErrBadRequest, "%s", wire.AsError(wire.ErrNoCount).Cause)
	case req.CheckBacklog() != nil:
		return nil, refusal(ErrBadRequest, "%s", req.Route.NoBacklog)
	}
	s := &Subscription{client: c, request: req, running: make(map[*job]bool)}
	if req.Route == wire.Get { // where a reset drops the position
		s.position, s.request.Backlog = req.After, 0
	}
	if err = s.open(ctx); errors.Is(err, ErrConflict) && req.Route.Logged && req.Backlog != 0 {
		err = c.openLater(ctx, s)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// open returns once the broker has accepted the subscription.
func (s *Subscription) open(ctx context.Context) error {
	c := s.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := cmp.Or(c.err, ctx.Err()); err != nil {
		return err
	}
	if err := c.start(s); err != nil {
		return err
	}

	// The first position will do. The ok follows the backlog, which may not fit the inbox.
	if err := c.await(ctx, &s.changed, func() bool { return s.accepted || s.err != nil }); err != nil {
		s.end(err)
	}
	if !s.accepted {
		return s.err
	}
	return nil
}

// start needs c.mu.
func (c *Client) start(s *Subscription) error {
	path := s.request.Path
	if c.subscriptions[path] != nil {
		return refusal(ErrConflict, "this client is already subscribed to %s", path)
	}
	c.subscriptions[path] = s
	c.resume(path)
	return nil
}

// Next waits for the next message. If messages are missing before it, Next first
// returns [ErrLost], and the call after that goes on. So it does after the end of ctx.
// Any other error has ended the subscription.
//
// On a queue without [SubscribeOptions.Ack], it first acknowledges the job that it
// returned before, even if ctx has ended.
//
// A caller may be as slow as it likes. Once 4 MiB are waiting, the client leaves the rest
// with the broker and asks for it later.
func (s *Subscription) Next(ctx context.Context) (Message, error) {
	c := s.client
	c.mu.Lock()
	defer c.mu.Unlock()
	s.answerRunning(ackPath)
	if err := ctx.Err(); err != nil {
		return Message{}, err
	}
	ready := func() bool { return len(s.inbox) > 0 && len(s.running) < s.prefetch() || s.err != nil }
	if err := c.await(ctx, &s.changed, ready); err != nil {
		return Message{}, err
	}
	if len(s.inbox) == 0 {
		return Message{}, s.err
	}

	e := s.pop()
	if e.loss != nil {
		return Message{}, e.loss
	}
	if e.job != nil {
		s.running[e.job] = true
	}
	return e.Message, nil
}

// Partial waits until the backlog has arrived, and reports whether it may be short:
// [SubscribeOptions.Last] or Latest asked for messages that may have left the broker's
// window. A backlog of over 4 MiB arrives only as fast as Next takes it. One that
// was paused for that, or cut by a reconnect, counts as short.
func (s *Subscription) Partial(ctx context.Context) (bool, error) {
	c := s.client
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.await(ctx, &s.changed, func() bool { return s.caughtUp || s.err != nil })
	if !s.caughtUp {
		return false, cmp.Or(err, s.err)
	}
	return s.partial, nil
}

// The methods below need client.mu.

// push adds to the inbox. Losses with no message between them count as one.
func (s *Subscription) push(e entry) {
	if e.job == nil && errors.Is(s.client.err, ErrClosed) { // it was on its way when Close dropped the rest
		return
	}
	if n := len(s.inbox); e.loss != nil && n > 0 && s.inbox[n-1].loss != nil {
		return
	}
	s.inbox, s.size = append(s.inbox, e), s.size+e.size()
	s.changed.broadcast()
}

func (s *Subscription) pop() entry {
	e := s.inbox[0]
	s.inbox[0] = entry{}
	s.inbox, s.size = s.inbox[1:], s.size-e.size()
	if s.paused && s.size <= inboxBytes/2 && (s.request.Route.Resumes() || s.size == 0) { // a new list drops what waits
		s.paused = false
		s.client.resume(s.request.Path)
	}
	return e
}

// withdraw takes a job that is no longer the client's out of the inbox.
func (s *Subscription) withdraw(j *job) {
	if i := slices.IndexFunc(s.inbox, func(e entry) bool { return e.job == j }); i >= 0 {
		s.size -= s.inbox[i].size()
		s.inbox = slices.Delete(s.inbox, i, i+1)
	}
}

// end has Next return err once the inbox is empty. The jobs in it go back to their queue.
func (s *Subscription) end(err error) {
	if s.err != nil {
		return
	}
	c, path, pulls := s.client, s.request.Path, s.request.Route == wire.Pull
	s.err = err
	s.changed.broadcast()
	delete(c.subscriptions, path)
	if c.conn != nil && c.conn.streams[path] != nil && (c.err == nil || pulls) {
		c.conn.streams[path].stop() // first, or the jobs below would come straight back
	}
	if s.worker != nil {
		s.worker.returnWaiting()
	} else if pulls {
		for _, e := range slices.Backward(s.inbox) { // each goes to the front
			e.job.answer(returnPath, nil)
		}
		s.inbox, s.size = nil, 0
	}
}

// recentIDs remembers at least the last recentCount ids.
type recentIDs struct{ newer, older map[string]bool }

const recentCount = 1024

func (r *recentIDs) has(id string) bool { return r.newer[id] || r.older[id] }

func (r *recentIDs) add(id string) {
	if r.newer == nil || len(r.newer) == recentCount {
		r.older, r.newer = r.newer, make(map[string]bool)
	}
	r.newer[strings.Clone(id)] = true
}
