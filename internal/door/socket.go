package door

import (
	"bytes"
	"context"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/hermod-broker/hermod/auth"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/pattern/jobs"
	"github.com/hermod-broker/hermod/internal/pattern/presence"
	"github.com/hermod-broker/hermod/internal/socket"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Socket joins a WebSocket to a session. It is a [hub.Door] and, but for Message, a
// [socket.Handler].
type Socket struct {
	*Broker
	Conn    *socket.Conn
	Session *hub.Session
	options SocketOptions

	// giveUp ends the Renew that is under way. It is nil between two, and stays set after End.
	giveUp atomic.Pointer[context.CancelFunc]
}

// SocketOptions says how a door uses its socket.
type SocketOptions struct {
	// Multi is for a socket whose messages, both ways, are envelopes.
	Multi bool
	// Meta turns on positions, losses and ticks, which come in envelopes.
	Meta bool
	// Patient is as in [hub.Client].
	Patient bool
}

// Open admits the client to the hub, short of answering its handshake. After it, the
// door must accept or discard the connection.
func (s *Socket) Open(b *Broker, w http.ResponseWriter, req *Request, options SocketOptions) (err error) {
	s.Broker, s.options = b, options
	kind, maxMessage, format := "socket", b.Hub.MaxMessage(), hub.Format(bareFormat{})
	if req.Route != nil && req.Route.MaxBody > 0 {
		maxMessage = min(maxMessage, req.Route.MaxBody)
	}
	if options.Multi {
		kind, maxMessage, format = "multi", maxMessage+wire.MaxLine+len(wire.LineEnd), envelopeFormat{}
	}
	if options.Meta {
		format = metaFormat{}
	}
	if s.Conn, err = b.Sockets.Prepare(w, req.HTTP, maxMessage); err != nil {
		return err
	}
	s.Session, err = b.Hub.Connect(hub.Client{
		Kind: kind, Address: req.Address, Door: s, Outbox: s.Conn.Outbox(), Format: FormatFor(s.Conn, format),
		Who: req.Who, Name: req.Client, Patient: options.Patient,
	})
	if err == nil && options.Meta {
		s.Conn.WriteText(wire.Hello(b.Ping, b.Hub.MaxMessage(), s.Session.Pass.MaxRate()))
	}
	return err
}

// CheckOptions refuses a subscription that this socket could not serve honestly.
func (s *Socket) CheckOptions(req *wire.Request) error {
	if req.Ack && (!s.options.Multi || !s.options.Meta) {
		return wire.Errorf(wire.BadRequest, "ack=1 needs a connection to /multi?meta=1")
	}
	if req.Route.NeedsMeta && !s.options.Meta {
		return wire.Errorf(wire.BadRequest, "%s needs a connection with meta=1, without which its envelopes would mean nothing", req.Route.Prefix+req.Route.Noun)
	}
	if (req.Backlog == wire.After || req.Backlog == wire.Since) && req.Route.NoBacklog == "" && !s.options.Meta {
		return wire.Errorf(wire.BadRequest, "after and since need a connection with meta=1, which can be told of a loss")
	}
	return nil
}

// Subscribe passes on a request that is no send, with its body.
func (s *Socket) Subscribe(req *wire.Request, body []byte, isBinary bool) error {
	req.Body, req.Binary = body, isBinary
	defer func() { req.Body = nil }() // which would keep the read buffer alive
	return s.Session.Subscribe(req)
}

// Renew holds the session to a new token. It waits for the authorizer, so the socket's
// reader must not call it unless there is none.
func (s *Socket) Renew(token string) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if !s.giveUp.CompareAndSwap(nil, &cancel) {
		return wire.Errorf(wire.Unavailable, "the connection is closing")
	}
	defer s.giveUp.CompareAndSwap(&cancel, nil)

	who, err := s.Guard.Identify(ctx, auth.Credentials{Token: BareToken(token)})
	if err != nil {
		return err
	}
	return s.Session.Renew(who)
}

// Notify writes the notice if the client has asked for its kind. A loss or an error
// that cannot be written closes the socket.
func (s *Socket) Notify(n wire.Notice) {
	if n.Kind == wire.Snapshot || n.Kind == wire.Over {
		return
	}
	if n.Kind == wire.Failed {
		s.Hub.CountRefusal(n.Err.Code)
	}
	if !s.options.Meta && n.Kind == wire.OK {
		n.ID = ""
	}
	if s.options.Meta || s.options.Multi && (n.Ref.Given || n.Kind == wire.Failed) {
		var room [192]byte
		s.Conn.WriteText(n.AppendEnvelope(room[:0]))
	}
	switch {
	case n.Kind == wire.Lost && !s.options.Meta:
		s.Conn.Close(wire.CloseLostUnnoticed, n.Reason.Sentence())
	case n.Kind != wire.Failed || s.options.Multi:
	case n.Err.Code == wire.Unauthorized:
		s.Conn.Close(wire.CloseUnauthorized, n.Err.Cause)
	default:
		s.Conn.Close(wire.CloseTryAgain, n.Err.Error())
	}
}

// Pause implements [hub.Door].
func (s *Socket) Pause(paused bool) { s.Conn.Pause(paused) }

// End implements [hub.Door].
func (s *Socket) End(code wire.CloseCode, reason string) {
	s.Conn.Close(code, reason)
	ended := context.CancelFunc(func() {})
	if giveUp := s.giveUp.Swap(&ended); giveUp != nil {
		(*giveUp)()
	}
}

// Drop implements [hub.Door].
func (s *Socket) Drop() { s.Conn.Drop() }

// EndBatch implements [socket.Handler].
func (s *Socket) EndBatch() { s.Session.Commit() }

// Tick implements [socket.Handler].
func (s *Socket) Tick() {
	if jobs.WorkerOf(s.Session).ProbeAgain(); s.options.Meta {
		s.Session.Tick()
	}
}

// probePrefix tells the pong to a probe from the heartbeat's, and from those that a client sends unasked.
const probePrefix = "jobs "

// Probe implements [jobs.Prober].
func (s *Socket) Probe(count uint64) { s.Conn.Ping(strconv.AppendUint([]byte(probePrefix), count, 10)) }

// Pong implements [socket.Witness].
func (s *Socket) Pong(payload []byte) {
	if digits, ours := bytes.CutPrefix(payload, []byte(probePrefix)); ours {
		count, _ := strconv.ParseUint(string(digits), 10, 64) // what is no count confirms nothing
		jobs.WorkerOf(s.Session).Confirm(count)
	}
}

// Goodbye implements [socket.Witness]. A close with 1002, 1007 or 1009 says that the client's library
// could not read something. That counts as a lost connection, so that a job which is too large for
// its puller ends in the dead queue, and is neither taken for done nor held for that worker.
func (s *Socket) Goodbye(code wire.CloseCode) {
	worker, choked := jobs.WorkerOf(s.Session), code == wire.CloseBadFrame || code == wire.CloseBadText || code == wire.CloseTooLarge
	if worker.Goodbye(choked); choked || code == wire.CloseNormal {
		worker.Resign()
	}
	if code == wire.CloseNormal {
		presence.Goodbye(s.Session)
	}
}

// Closing implements [socket.Handler].
func (s *Socket) Closing(fault wire.CloseCode) {
	switch fault {
	case 0:
	case wire.CloseTooLarge:
		s.Hub.CountRefusal(wire.TooLarge)
	default:
		s.Hub.CountRefusal(wire.BadRequest)
	}
	s.Session.Leave()
}

// Closed implements [socket.Handler].
func (s *Socket) Closed() { s.Session.Close() }
