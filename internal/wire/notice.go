package wire

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// NoticeKind is the second segment of a notice's path.
type NoticeKind string

// The kinds of notice.
const (
	OK     NoticeKind = "ok"
	Sent   NoticeKind = "sent"
	Failed NoticeKind = "error"
	Lost   NoticeKind = "lost"
	Tick   NoticeKind = "tick"
	// At takes the place of a tick's id for one subscription, on a connection whose subscriptions are in several logs.
	At NoticeKind = "at"
	// Snapshot begins a whole list of values. Only an event stream shows it, since its client cannot see a reconnect.
	Snapshot NoticeKind = "snapshot"
	// Cancelled tells a worker that a try of a call is no longer wanted.
	Cancelled NoticeKind = "cancelled"
	// Over follows the end of a reply. No door shows it, and an event stream ends at it.
	Over NoticeKind = "over"
)

// LossReason says why a subscriber will not get some messages.
type LossReason string

// The reasons for a loss.
const (
	Expired LossReason = "expired"
	Reset   LossReason = "reset"
)

// Sentence explains the reason to a person.
func (r LossReason) Sentence() string {
	if r == Reset {
		return "messages may be missing: this position is from a history that the broker does not have"
	}
	return "messages are missing: they left the replay window before they could be sent"
}

// Notice is anything that the broker tells a client other than a delivery.
type Notice struct {
	Kind NoticeKind
	Reply
	// ID is the message's id in a Sent or a Cancelled, a position in an At, and a position or nothing in an OK or a Tick.
	ID string
	// Try is that of a Cancelled.
	Try int
	// Partial is set in an OK if messages that last or latest asked for may have left the window.
	Partial bool
	// MaxRate, unless empty, is the connection's rate limit in the OK of a token. "0" is none.
	MaxRate string
	// Reason is that of a Lost.
	Reason LossReason
	// Err is that of a Failed, and Ended is set if it ended a running subscription.
	Err   *Error
	Ended bool
}

// Failure is the answer to a request that failed.
func Failure(to Reply, err error) Notice {
	return Notice{Kind: Failed, Reply: to, Err: AsError(err)}
}

// AppendEnvelope appends the notice as a message of /multi.
func (n Notice) AppendEnvelope(dst []byte) []byte {
	dst = append(append(append(dst, "/multi/"...), n.Kind...), n.Path...)
	separator := byte('?')
	parameter := func(name, value string) {
		dst = AppendEscaped(append(append(dst, separator), name...), value)
		separator = '&'
	}
	var body string
	switch {
	case n.Err != nil:
		parameter("code=", string(n.Err.Code))
		body = strings.ToValidUTF8(n.Err.Cause, "?") // it may be a back end's, and goes into a text frame
	case n.Reason != "":
		parameter("reason=", string(n.Reason))
		body = n.Reason.Sentence()
	}
	if n.Ref.Given {
		parameter("ref=", n.Ref.Text)
	}
	if n.ID != "" {
		parameter("id=", n.ID)
	}
	if n.Try != 0 {
		parameter("try=", strconv.Itoa(n.Try))
	}
	if n.MaxRate != "" {
		parameter("max_rate=", n.MaxRate)
	}
	if n.Partial {
		parameter("partial=", "1")
	}
	if n.Err != nil && n.Err.Retry {
		parameter("retry=", "1")
	}
	if n.Ended {
		parameter("ended=", "1")
	}
	return append(append(dst, LineEnd...), body...)
}

// Hello is the first message on a connection with meta=1. A maxRate of 0 is no limit.
func Hello(tick time.Duration, maxBody, maxRate int) []byte {
	hello := fmt.Appendf(nil, "/multi/hello?tick=%d&max_body=%d", tick.Milliseconds(), maxBody)
	if maxRate > 0 {
		hello = fmt.Appendf(hello, "&max_rate=%d", maxRate)
	}
	return append(hello, LineEnd...)
}
