// Package sse is the door for receiving one subscription as server-sent events.
package sse

import (
	"io"
	"net/http"
	"strings"

	"github.com/hermod-broker/hermod/internal/data/outbox"
	"github.com/hermod-broker/hermod/internal/door"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

const (
	mediaType = "text/event-stream"
	maxBody   = 64 << 10
)

// IsRequest reports whether r asks for an event stream.
func IsRequest(r *http.Request) bool { return r.Method == http.MethodGet && IsAccepted(r) }

// IsAccepted reports whether r, by any method, would take an event stream as its answer.
func IsAccepted(r *http.Request) bool {
	return strings.Contains(strings.ToLower(strings.Join(r.Header.Values("Accept"), ",")), mediaType)
}

// Serve streams events until either side ends, or returns why it cannot start.
func Serve(b *door.Broker, w http.ResponseWriter, req *door.Request) error {
	r := req.HTTP
	var resumed string
	if req.Route.Resumes() {
		resumed = r.Header.Get("Last-Event-ID")
	}
	if resumed != "" {
		if err := req.SetLastEventID(resumed); err != nil {
			return err
		}
	}
	if req.Route.Answers && r.Method == http.MethodGet {
		if over, err := checkReply(b, w, req); over || err != nil {
			return err
		}
	}
	// Left unread, a body would be awaited by the first write, which nothing could end.
	if _, err := io.Copy(io.Discard, http.MaxBytesReader(w, r.Body, maxBody)); err != nil {
		return wire.Errorf(wire.BadRequest, "the request's body was cut short, came too slowly or has more than %d bytes", maxBody)
	}
	e := events{route: req.Route}
	if r.URL.Query().Has("after") {
		e.noPosition = "none"
	}
	if resumed != "" { // each stream starts with no id, which a first event without one would pass on
		e.preamble = "id: " + resumed + "\n\n"
	}
	req.Ref.Given = true // so that a join is answered too
	if conn := b.Sockets.PrepareStream(r); conn != nil && r.Method == http.MethodGet {
		return serveConn(b, w, req, &connStream{events: e, conn: conn})
	}
	return serveResponse(b, w, req, e)
}

// events is the part of a [hub.Door] that does not depend on how the outbox is written.
type events struct {
	outbox   *outbox.Outbox
	route    *wire.Route
	preamble string
	// noPosition is the id that voids the client's position. If it were empty, a reconnect would go by any after in the URL.
	noPosition string
}

// subscribe returns a session that the caller must close, even with an error, unless it is nil.
func (s *events) subscribe(b *door.Broker, w http.ResponseWriter, req *door.Request, through hub.Door) (*hub.Session, error) {
	session, err := b.Hub.Connect(hub.Client{
		Kind: "sse", Address: req.Address, Door: through, Outbox: s.outbox, Format: format{req.Meta || req.Route.NeedsMeta && !req.Route.Answers},
		Who: req.Who, Name: req.Client,
	})
	if err == nil {
		err = session.Subscribe(&req.Request)
	}
	if err != nil {
		return session, err
	}
	header := w.Header()
	header.Set("Content-Type", mediaType)
	header.Set("Cache-Control", "no-cache, no-transform")
	header.Set("X-Accel-Buffering", "no")
	if s.preamble != "" {
		s.outbox.Prepend([]byte(s.preamble))
	}
	return session, nil
}

// Notify ends the stream on an error, for the browser to reconnect.
func (s *events) Notify(n wire.Notice) {
	if n.Kind == wire.Failed || n.Kind == wire.Over {
		if n.Err != nil && n.Err.Code == wire.Conflict { // by reconnecting, it would take the member back from the newer connection
			s.outbox.Answer([]byte(conflictEvent))
		}
		s.outbox.Seal(nil)
		return
	}
	switch {
	case s.route.Logged:
	case n.Kind == wire.Tick:
		n.ID = ""
	case !s.route.Listed || !s.route.Resumes():
	case n.Kind == wire.Lost, n.Kind == wire.Snapshot: // The client drops what it has, so if the stream breaks now it must not resume.
		s.outbox.Answer([]byte("id: " + s.noPosition + "\n"))
	}
	s.outbox.Answer(noticeEvent(n))
}

// Pause has nothing to do: a stream makes no requests.
func (s *events) Pause(bool) {}

func (s *events) End(wire.CloseCode, string) { s.outbox.Seal(nil) }
