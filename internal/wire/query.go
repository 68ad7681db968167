package wire

import (
	"cmp"
	"encoding/base64"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Limits of query parameters.
const (
	maxRef      = 64
	maxID       = 64
	maxKey      = 128
	maxClient   = 128
	maxPrefetch = 10_000
	maxTimeout  = 24 * time.Hour
	maxDelay    = 30 * 24 * time.Hour
	maxTries    = 100
	// MaxTTL is as good as never, and far from an overflow.
	MaxTTL = 100 * 365 * 24 * time.Hour
)

// A page of items over HTTP stops at its limit, or after about MaxPageBytes.
const (
	defaultPageLimit = 100
	maxPageLimit     = 1000
	MaxPageBytes     = 4 << 20
)

// IfNone is the condition that a topic has no value.
const IfNone = "none"

// Backlog is the kind of past messages that a subscription asks for.
type Backlog uint8

// The kinds of backlog. The zero Backlog asks for none.
const (
	After Backlog = iota + 1
	Since
	Last
	Latest
)

// Query holds the parameters of a request or a connection. What was not given is
// zero.
type Query struct {
	// Of a connection.
	Meta   bool
	Client string

	// Of a send.
	Key    string
	NoJoin bool

	// Of a push. Delay is also that of a nack, where HasDelay tells a zero from none.
	Delay    time.Duration
	HasDelay bool
	Tries    int

	// Of a call.
	Wait    time.Duration
	HasWait bool
	For     string

	// Of a set. If is an id or [IfNone]. Tree is also that of a read.
	TTL    time.Duration
	If     string
	Delete bool
	Tree   bool

	// Of a read over HTTP. Page is what [PageAfter] was given.
	Limit  int
	Page   string
	Before string

	// Of a subscription.
	Echo     bool
	Count    bool
	Backlog  Backlog
	After    string
	Since    int64 // Unix milliseconds
	Last     int
	Ack      bool
	Hold     bool
	Prefetch int
	Timeout  time.Duration

	// Of an answer to a job, or its cancelling.
	ID    string
	Try   int
	Final bool
	// N numbers a part, or counts the parts before an ack or a nack.
	N    int
	HasN bool
}

// PageLimit is the most items that a page may have.
func (q *Query) PageLimit() int { return cmp.Or(q.Limit, defaultPageLimit) }

// PageAfter returns the text by which a client asks for the items after the one with this name. It needs no escaping.
func PageAfter(name string) string { return base64.RawURLEncoding.EncodeToString([]byte(name)) }

// ParsePaging reads the limit and the page from the query of a list that is no route's.
func ParsePaging(raw string) (Query, error) {
	q, _, err := parseQuery(raw, scope{route: &Route{Parameters: []string{"limit", "page"}}})
	return q, err
}

// Ref is the client's tag on a request, which its answer repeats. An empty tag is
// still a tag.
type Ref struct {
	Text  string
	Given bool
}

// scope is where a query stands, which decides the parameters that it knows.
type scope struct {
	verb  Verb
	route *Route // nil if there is none
	line  bool   // an envelope's, not a URL's
}

// knows is false for a parameter that means nothing here. Applications and proxies
// put their own id, ref or timeout in URLs, and must not be refused for them.
func (s scope) knows(name string) bool {
	switch name {
	case "ref":
		return s.line
	case "meta", "client":
		return !s.line
	}
	return s.route != nil && s.route.takes(s.verb, name)
}

// parseQuery reads a form-encoded query. It ignores unknown parameters, and the
// last of a repeated one wins. The ref is returned even if the rest is at fault.
func parseQuery(raw string, in scope) (Query, Ref, error) {
	var (
		q     Query
		ref   Ref
		first error
	)
	for raw != "" {
		var pair string
		pair, raw, _ = strings.Cut(raw, "&")
		name, value, _ := strings.Cut(pair, "=")
		if name, _ = url.QueryUnescape(name); !in.knows(name) {
			continue
		}
		if err := q.set(name, value, &ref); first == nil {
			first = err
		}
	}
	if first == nil && q.Tree && !q.Delete && in.route.Sends {
		first = Errorf(BadRequest, "tree=1 needs delete=1: a set is for one topic")
	}
	if first == nil && in.route != nil && in.route.Asks && (in.line || in.verb != "" || q.Key != "") { // a POST may have its key in a header
		first = CheckCallKey(q.Key)
	}
	return q, ref, first
}

func (q *Query) set(name, escaped string, ref *Ref) (err error) {
	value, escapeErr := url.QueryUnescape(escaped)
	p := parameter{name, value}
	switch name {
	case "ref":
		ref.Text, err = p.text(maxRef)
		ref.Given = err == nil && escapeErr == nil
	case "key":
		q.Key, err = p.text(maxKey)
	case "client":
		q.Client, err = p.text(maxClient)
	case "meta":
		q.Meta, err = p.toggle()
	case "ack":
		q.Ack, err = p.toggle()
	case "hold":
		q.Hold, err = p.toggle()
	case "join":
		q.NoJoin = value == "0"
		_, err = p.toggle()
	case "echo":
		q.Echo = value != "" && value != "0" // Perl's idea of truth, as in Mercury
	case "id":
		q.ID, err = p.id()
	case "try":
		q.Try, err = p.number(1, math.MaxInt32)
	case "prefetch":
		q.Prefetch, err = p.number(1, maxPrefetch)
	case "timeout":
		q.Timeout, err = p.milliseconds(1, maxTimeout)
	case "ttl":
		q.TTL, err = p.milliseconds(1, MaxTTL)
	case "delay":
		q.Delay, err = p.milliseconds(0, maxDelay)
		q.HasDelay = true
	case "tries":
		q.Tries, err = p.number(1, maxTries)
	case "wait":
		q.Wait, err = p.milliseconds(0, maxDelay)
		q.HasWait = true
	case "for":
		q.For, err = p.text(MaxTopic)
	case "n":
		q.N, err = p.number(0, math.MaxInt32)
		q.HasN = true
	case "final":
		q.Final, err = p.toggle()
	case "if":
		q.If, err = p.id()
	case "delete":
		q.Delete, err = p.toggle()
	case "tree":
		q.Tree, err = p.toggle()
	case "count":
		q.Count, err = p.toggle()
	case "limit":
		q.Limit, err = p.number(1, maxPageLimit)
	case "page":
		q.Page, err = p.page()
	case "before":
		q.Before, err = p.id()
	case "after", "since", "last", "latest":
		err = q.setBacklog(p)
	}
	if escapeErr != nil {
		return Errorf(BadRequest, "%s has a bad percent escape", name)
	}
	return err
}

func (q *Query) setBacklog(p parameter) (err error) {
	var kind Backlog
	switch p.name {
	case "after":
		kind = After
		q.After, err = p.id()
	case "since":
		kind = Since
		q.Since, err = p.time()
	case "last":
		kind = Last
		q.Last, err = p.number(0, math.MaxInt)
	default:
		if on, err := p.toggle(); !on {
			if q.Backlog == Latest {
				q.Backlog = 0
			}
			return err
		}
		kind = Latest
	}
	if q.Backlog != 0 && q.Backlog != kind {
		return Errorf(BadRequest, "give at most one of after, since, last and latest")
	}
	q.Backlog = kind
	return err
}

// SetKey takes the key from a header, which overrides the query.
func (q *Query) SetKey(key string) (err error) {
	q.Key, err = parameter{"Idempotency-Key", key}.text(maxKey)
	return err
}

// SetLastEventID takes a position from a header, which overrides any backlog that
// the query asks for.
func (q *Query) SetLastEventID(id string) (err error) {
	q.Backlog = After
	q.After, err = parameter{"Last-Event-ID", id}.id()
	return err
}

type parameter struct{ name, value string }

func (p parameter) text(limit int) (string, error) {
	if len(p.value) > limit {
		return "", Errorf(BadRequest, "%s is %d bytes long; the limit is %d", p.name, len(p.value), limit)
	}
	return p.value, nil
}

func (p parameter) toggle() (bool, error) {
	if p.value != "0" && p.value != "1" {
		return false, Errorf(BadRequest, "%s must be 0 or 1, not %.40q", p.name, p.value)
	}
	return p.value == "1", nil
}

func (p parameter) number(least, most int) (int, error) {
	n, err := strconv.Atoi(p.value)
	switch {
	case err == nil && least <= n && n <= most:
		return n, nil
	case most == math.MaxInt:
		return 0, Errorf(BadRequest, "%s must be a whole number, %d or more, not %.40q", p.name, least, p.value)
	}
	return 0, Errorf(BadRequest, "%s must be a whole number from %d to %d, not %.40q", p.name, least, most, p.value)
}

func (p parameter) milliseconds(least int64, most time.Duration) (time.Duration, error) {
	n, err := strconv.ParseInt(p.value, 10, 64)
	if err != nil || n < least || n > most.Milliseconds() {
		return 0, Errorf(BadRequest, "%s must be a whole number from %d to %d, not %.40q", p.name, least, most.Milliseconds(), p.value)
	}
	return time.Duration(n) * time.Millisecond, nil
}

func (p parameter) page() (string, error) {
	name, err := base64.RawURLEncoding.DecodeString(p.value)
	if err != nil {
		return "", Errorf(BadRequest, "page must be the next of an earlier answer, not %.40q", p.value)
	}
	return string(name), nil
}

func (p parameter) id() (string, error) {
	valid := len(p.value) >= 1 && len(p.value) <= maxID
	for i := 0; valid && i < len(p.value); i++ {
		valid = isURLSafe(p.value[i])
	}
	if !valid {
		return "", Errorf(BadRequest, "%s must be an id: 1 to %d URL-safe bytes", p.name, maxID)
	}
	return p.value, nil
}

func (p parameter) time() (int64, error) {
	if ms, err := strconv.ParseUint(p.value, 10, 63); err == nil {
		return int64(ms), nil
	}
	// The plus of a zone arrives as a space unless the client escaped it.
	t, err := time.Parse(time.RFC3339, strings.ToUpper(strings.ReplaceAll(p.value, " ", "+")))
	if err != nil {
		return 0, Errorf(BadRequest, "%s must be Unix milliseconds or an RFC 3339 time, not %.40q", p.name, p.value)
	}
	return t.UnixMilli(), nil
}
