package cli

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"golang.org/x/time/rate"

	"github.com/hermod-broker/hermod/internal/cli/express"
	"github.com/hermod-broker/hermod/internal/cli/listen"
	"github.com/hermod-broker/hermod/internal/server/admin"
	"github.com/hermod-broker/hermod/internal/socket"
	"github.com/hermod-broker/hermod/internal/wire"
)

const (
	// headerTimeout is how long a client has for its TLS handshake, and again
	// for each request's headers.
	headerTimeout = 10 * time.Second
	// maxHeaderBytes has room for the longest endpoint, a token and cookies.
	maxHeaderBytes = 32 << 10
	// mostStreams is how many requests one HTTP/2 connection may have under way.
	mostStreams = 250
	// lastResponses is how long responses under way may take once the broker has
	// stopped. Without it, a client that has yet to send a request delays the exit.
	lastResponses = time.Second
)

// newServer sets no time-out for a whole request or response, since that would
// cut event streams. The broker sets its own.
func newServer(broker http.Handler, keepAlive time.Duration, logger *slog.Logger) *express.Lane {
	process := prometheus.NewRegistry()
	process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	base := socket.WithStreams(admin.WithGatherer(context.Background(), process))
	return express.New(&http.Server{
		BaseContext:                  func(net.Listener) context.Context { return base },
		Handler:                      broker,
		DisableGeneralOptionsHandler: true,
		ReadHeaderTimeout:            headerTimeout,
		IdleTimeout:                  keepAlive,
		MaxHeaderBytes:               maxHeaderBytes,
		HTTP2:                        &http.HTTP2Config{MaxConcurrentStreams: mostStreams, WriteByteTimeout: time.Minute},
		ErrorLog:                     log.New(serverLog{logger, &rate.Sometimes{Interval: time.Minute}}, "", 0),
	}, isBrief)
}

// isBrief picks the handshakes, and the sends that wait only for the back end.
func isBrief(r *http.Request) bool {
	if r.Method != http.MethodPost && r.Method != http.MethodPut {
		return socket.IsHandshake(r) && r.ContentLength == 0
	}
	return slices.ContainsFunc(wire.Routes, func(route *wire.Route) bool {
		return route.Sends && strings.HasPrefix(r.RequestURI, route.Prefix)
	})
}

// serveAll serves each listener. The channel tells of any that stops.
func serveAll(server *express.Lane, listeners []*listen.Listener) <-chan error {
	failed := make(chan error, len(listeners))
	for _, l := range listeners {
		go func() { failed <- fmt.Errorf("serving %s: %w", l.Addr(), server.Serve(l)) }()
	}
	return failed
}

func stopServing(ctx context.Context, server *express.Lane) {
	ctx, cancel := context.WithTimeout(ctx, lastResponses)
	defer cancel()
	server.Shutdown(ctx)
}

// serverLog takes in net/http's log. What any client can cause at will, such
// as a failed TLS handshake, shows only at the debug level.
type serverLog struct {
	*slog.Logger
	shortage *rate.Sometimes
}

func (l serverLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	level := slog.LevelDebug
	switch {
	case strings.HasPrefix(text, "http: Accept error"): // at each try, for as long as the process is out of files
		l.shortage.Do(func() { l.Warn("new connections must wait until others close", "report", text) })
		return len(line), nil
	case strings.HasPrefix(text, "http: panic"), strings.HasPrefix(text, "http2: panic"):
		level = slog.LevelError
	case strings.HasPrefix(text, "http: ") && !strings.HasPrefix(text, "http: TLS handshake error"):
		level = slog.LevelWarn
	}
	l.Log(context.Background(), level, "HTTP server", "report", text)
	return len(line), nil
}

// openAll opens every address or none.
func openAll(ctx context.Context, list addresses, backlog int) ([]*listen.Listener, error) {
	var listeners []*listen.Listener
	for _, address := range list {
		l, err := address.Open(ctx, backlog)
		if err != nil {
			closeAll(listeners)
			return nil, err
		}
		listeners = append(listeners, l)
	}
	return listeners, nil
}

func closeAll(listeners []*listen.Listener) {
	for _, l := range listeners {
		l.Close()
	}
}
