package server

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hermod-broker/hermod/internal/door"
	"github.com/hermod-broker/hermod/internal/door/get"
	"github.com/hermod-broker/hermod/internal/door/link"
	"github.com/hermod-broker/hermod/internal/door/multi"
	"github.com/hermod-broker/hermod/internal/door/post"
	"github.com/hermod-broker/hermod/internal/door/raw"
	"github.com/hermod-broker/hermod/internal/door/sse"
	"github.com/hermod-broker/hermod/internal/server/admin"
	"github.com/hermod-broker/hermod/internal/server/admin/console"
	"github.com/hermod-broker/hermod/internal/server/clientjs"
	"github.com/hermod-broker/hermod/internal/socket"
	"github.com/hermod-broker/hermod/internal/wire"
)

// These bound a client that trickles a request's body or never reads the answer.
// The doors that stream lift them.
const (
	readTimeout  = 30 * time.Second
	writeTimeout = readTimeout + 35*time.Second // after a send's wait for the log
)

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	control, now := http.NewResponseController(w), time.Now()
	_ = control.SetReadDeadline(now.Add(readTimeout)) // not every writer has deadlines
	_ = control.SetWriteDeadline(now.Add(writeTimeout))
	if err := s.route(w, r); err != nil {
		s.broker.Refuse(w, err)
	}
}

func (s *Server) route(w http.ResponseWriter, r *http.Request) error {
	target, err := wire.ParseTarget(spelling(r.URL))
	if err != nil {
		return err
	}
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch { // what even a local broker serves to all
	case target.Path == "/healthz" && reads:
		return admin.Health(w)
	case target.Path == "/readyz" && reads:
		return admin.Readiness(w, s.health)
	case strings.HasPrefix(target.Path, "/js/") && clientjs.Serve(w, r, target.Path[len("/js/"):]):
		return nil
	case target.Path == "/multi" && socket.IsHandshake(r) && link.IsRequest(r):
		return s.links.Serve(w, r)
	}
	if err := s.loopback.check(r); err != nil {
		return err
	}
	switch {
	case target.Path == "/metrics" && reads:
		return s.routeMetrics(w, r, target)
	case target.Path == "/multi":
		return s.routeMulti(w, r, target)
	case target.Path == "/matssocket":
		return s.routeMatsSocket(w, r)
	case target.Path == "/matssocket/close_session":
		return s.routeCloseBeacon(w, r)
	case s.console && console.Serve(w, r, target.Path):
		return nil
	case strings.HasPrefix(target.Path, admin.Prefix):
		return s.routeAdmin(w, r, target)
	}
	return s.routeTopic(w, r, target)
}

func (s *Server) routeMetrics(w http.ResponseWriter, r *http.Request, target wire.Target) error {
	if s.broker.Guard.NeedsGrants() {
		if err := s.permitOperator(r, target.Path); err != nil {
			return err
		}
	}
	return s.metrics.Serve(w, r)
}

func (s *Server) routeAdmin(w http.ResponseWriter, r *http.Request, target wire.Target) error {
	return admin.Serve(w, r, s.broker.Node, target.Path, func() error { return s.permitOperator(r, target.Path) })
}

func (s *Server) routeMulti(w http.ResponseWriter, r *http.Request, target wire.Target) error {
	var serve doorway
	switch {
	case socket.IsHandshake(r):
		serve = multi.Serve
	case r.Method == http.MethodPost:
		serve = s.batches.Serve
	case s.origins.preflight(w, r, &wire.Route{Methods: []string{http.MethodPost}}):
		return nil
	default:
		return wire.Errorf(wire.NotFound, "/multi takes a WebSocket, or a POST of a batch")
	}
	req, err := target.Connection()
	return s.enter(serve, w, &door.Request{Request: req, HTTP: r}, err)
}

func (s *Server) routeMatsSocket(w http.ResponseWriter, r *http.Request) error {
	switch {
	case socket.IsHandshake(r):
		return s.enterMatsSocket(w, r)
	case r.Method == http.MethodGet || r.Method == http.MethodOptions:
		// The token is left to HELLO: a client that is refused here keeps trying.
		s.origins.preconnect(w, r)
		return nil
	}
	return wire.Errorf(wire.NotFound, "/matssocket takes a WebSocket, or a GET before one")
}

// enterMatsSocket counts bad credentials as none, and so leaves them to HELLO. A client
// whose handshake is refused tries again for a day, and never tells its application.
func (s *Server) enterMatsSocket(w http.ResponseWriter, r *http.Request) error {
	if !s.origins.admit(w, r) {
		return nil
	}
	isBad := func(err error) bool { return err != nil && wire.AsError(err).Code == wire.Unauthorized }
	token := door.Token(r)
	who, err := s.identify(r, token)
	if isBad(err) && token != "" {
		who, err = s.identify(r, "") // a cookie may still be good
	}
	if err != nil && !isBad(err) {
		return err
	}
	return s.mats.Serve(s.broker, w, &door.Request{HTTP: r, Who: who, Address: s.origins.address(r)})
}

func (s *Server) routeCloseBeacon(w http.ResponseWriter, r *http.Request) error {
	switch {
	case r.Method != http.MethodPost:
		return wire.Errorf(wire.NotFound, "/matssocket/close_session takes a POST")
	case !s.origins.admit(w, r):
		return nil
	}
	return s.mats.ServeBeacon(w, r)
}

func (s *Server) routeTopic(w http.ResponseWriter, r *http.Request, target wire.Target) error {
	req, err := target.Request(r.Method == http.MethodDelete)
	var serve doorway
	switch {
	case req.Route == nil:
		return err
	case req.Verb == wire.Cancel:
		serve = post.Cancel
	case socket.IsHandshake(r) && !req.Route.Asks && !req.Route.Answers:
		serve = raw.Serve
	case req.Route.Asks && r.Method == http.MethodPost:
		serve = serveCall
	case slices.Contains(req.Route.Methods, r.Method):
		serve = post.Serve
	case sse.IsRequest(r) && req.Route.Streams:
		return sse.RetryLater(s.broker.Hub, w, s.enter(sse.Serve, w, &door.Request{Request: req, HTTP: r}, err))
	case (r.Method == http.MethodGet || r.Method == http.MethodHead) && req.Route.Reads:
		serve, r = get.Serve, s.origins.withOwnOrigin(r)
	case (r.Method == http.MethodGet || r.Method == http.MethodHead) && req.IsHistory():
		serve, r = get.History, s.origins.withOwnOrigin(r)
	case s.origins.preflight(w, r, req.Route):
		return nil
	default:
		return wire.Errorf(wire.NotFound, "%s", req.Route.Usage)
	}
	return s.enter(serve, w, &door.Request{Request: req, HTTP: r}, err)
}

func serveCall(b *door.Broker, w http.ResponseWriter, req *door.Request) error {
	if sse.IsAccepted(req.HTTP) {
		return post.Call(b, w, req, sse.Serve)
	}
	return post.Call(b, w, req, nil)
}

type doorway func(*door.Broker, http.ResponseWriter, *door.Request) error

// enter is a client's way to every door but MatsSocket's. It looks at the origin, then at any fault in the
// request, then at the credentials.
func (s *Server) enter(serve doorway, w http.ResponseWriter, req *door.Request, fault error) (err error) {
	if !s.origins.admit(w, req.HTTP) {
		return nil
	}
	if fault != nil {
		return fault
	}
	if req.Who, err = s.identify(req.HTTP, door.Token(req.HTTP)); err != nil {
		return err
	}
	req.Address = s.origins.address(req.HTTP)
	return serve(s.broker, w, req)
}

// spelling is the path and query as the client wrote them, less any prefix that
// middleware has stripped.
func spelling(u *url.URL) string {
	path := u.RawPath
	if decoded, err := url.PathUnescape(path); err != nil || decoded != u.Path {
		path = u.EscapedPath()
	}
	if u.RawQuery == "" {
		return path
	}
	return path + "?" + u.RawQuery
}
