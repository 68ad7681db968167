package cli

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/internal/cli/express"
	"github.com/hermod-broker/hermod/internal/engine"
	"github.com/hermod-broker/hermod/internal/util/instance"
	"github.com/hermod-broker/hermod/internal/util/limit"
	"github.com/hermod-broker/hermod/internal/util/trim"
)

type brokerCommand struct {
	Listen            addresses `group:"Serving" short:"l" placeholder:"URL" help:"Where to listen; repeatable. The default is http://127.0.0.1:3000."`
	AllowOrigin       origins   `group:"Serving" placeholder:"PATTERN" help:"Admit only these origins, such as example.com or *.example.com; repeatable."`
	Backlog           count     `group:"Serving" short:"b" placeholder:"N" help:"Connections that may wait to be accepted. The default is the system's."`
	Proxy             *bool     `group:"Serving" short:"p" help:"Believe the X-Forwarded-For and X-Forwarded-Host of a reverse proxy."`
	Ping              period    `group:"Serving" default:"${Ping}" help:"Heartbeat period. A peer that is silent for two is dropped."`
	Linger            duration  `group:"Serving" default:"${Linger}" help:"How long a named member stays present, and a held job waits, after a connection has broken."`
	InactivityTimeout duration  `group:"Serving" short:"i" default:"14400" help:"Drop a socket that carries nothing but heartbeats for this long; 0 is never."`
	Grace             duration  `group:"Serving" default:"10s" help:"How long shutdown waits for queued messages to be written."`
	ShutdownDelay     duration  `group:"Serving" default:"0" help:"After SIGTERM, fail /readyz but serve everything for this long, before shutdown begins."`
	KeepAlive         *duration `group:"Serving" placeholder:"620s" help:"How long an HTTP connection may idle between requests; 0 is no limit."`
	Compress          bool      `group:"Serving" help:"Compress WebSocket messages for the clients that offer permessage-deflate."`
	Console           bool      `group:"Serving" help:"Serve the console at /, in any mode."`

	Retain        perLog[duration, *duration] `group:"Memory" placeholder:"${Retain}" help:"How long messages are kept for replay; 0 keeps none. NAME=TIME gives the topics under NAME a log of their own; repeatable."`
	RetainBytes   perLog[size, *size]         `group:"Memory" placeholder:"${RetainBytes}" help:"Memory for the messages kept for replay; 0 keeps none. NAME=SIZE is for a named log; repeatable."`
	QueueBytes    capacity                    `group:"Memory" default:"${QueueBytes}" help:"Jobs waiting in one queue."`
	QueueTotal    capacity                    `group:"Memory" default:"${QueueTotal}" help:"Unfinished jobs of all queues."`
	StateBytes    capacity                    `group:"Memory" default:"${StateBytes}" help:"All values of /set, overhead included."`
	PresenceBytes capacity                    `group:"Memory" default:"${PresenceBytes}" help:"All members of /join, overhead included."`

	Clients          count       `group:"Limits" short:"c" placeholder:"N" help:"Open sockets and event streams. The default is what the file limit allows."`
	MaxMessage       messageSize `group:"Limits" placeholder:"1MiB" help:"The largest body, up to 16MiB."`
	MaxSubscriptions count       `group:"Limits" default:"${MaxSubscriptions}" help:"Subscriptions of one connection."`
	MaxPending       capacity    `group:"Limits" default:"${MaxPending}" help:"Bytes waiting to be written to one connection."`
	MaxPendingTotal  capacity    `group:"Limits" default:"${MaxPendingTotal}" help:"Bytes waiting to be written to all connections."`
	MaxRate          count       `group:"Limits" placeholder:"N" help:"Requests a second of one connection. By default there is no limit."`

	Storage storageFlags `embed:""`

	Tokens   tokenFlags `embed:""`
	AdminKey adminKey   `group:"Access" secret:"" placeholder:"KEY" help:"The bearer token for /admin: 16 bytes or more. Without it, one is made and printed on a terminal or by a local broker."`

	Mode string `group:"Configuration files" short:"m" placeholder:"NAME" help:"Also read mercury.NAME.conf. The default is development, which serves the console."`
	Home string `group:"Configuration files" placeholder:"DIR" help:"Where to keep hermod-data, and to look for mercury.conf before the working directory."`

	LogLevel  logLevel  `group:"Log" default:"warn" help:"debug, info, warn or error."`
	LogFormat logFormat `group:"Log" default:"text" help:"text or json."`
}

// libraryDefaults spells the defaults of [hermod.Options] for the tags above.
var libraryDefaults = kong.Vars{
	"Ping":             spellTime(limit.Ping),
	"Retain":           spellTime(limit.Retain),
	"RetainBytes":      spellSize(limit.RetainBytes),
	"QueueBytes":       spellSize(limit.QueueBytes),
	"QueueTotal":       spellSize(limit.QueueTotal),
	"StateBytes":       spellSize(limit.StateBytes),
	"PresenceBytes":    spellSize(limit.PresenceBytes),
	"Linger":           spellTime(limit.Linger),
	"MaxSubscriptions": strconv.Itoa(limit.MaxSubscriptions),
	"MaxPending":       spellSize(limit.MaxPending),
	"MaxPendingTotal":  spellSize(limit.MaxPendingTotal),
}

func (*brokerCommand) Help() string {
	return `Every flag is also a variable: --retain-bytes is HERMOD_RETAIN_BYTES. A secret can also come from a file, as with HERMOD_JWT_SECRET_FILE. Sizes read like 64KiB, times like 5m. Mercury's MOJO_* variables and mercury.conf work too.

Examples:

	hermod broker
	hermod broker -l 'http://*:8080' --open --allow-origin '*.example.com'
	hermod broker -l 'https://*:443?cert=server.crt&key=server.key' --jwt-key public.pem
	hermod broker -l http+unix://%2Frun%2Fhermod.sock --retain 1h --retain-bytes 1GiB
	hermod broker --retain ai=24h --retain-bytes ai=2GiB --retain ticks=0
	hermod broker --data /var/lib/hermod`
}

func (c *brokerCommand) Run(process Process) error {
	// Neither a closed terminal nor a closed log pipe may cost clients their sockets.
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
	stop := make(chan os.Signal, 2)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(stop)

	log := c.logger(process)
	settings, err := c.settle(process.Getenv, log)
	if err != nil {
		return usageError{err}
	}
	settings.makeAdminKey(process.Stdout)
	storage, err := c.Storage.Engine.config(log)
	if err != nil {
		return usageError{err}
	}
	stopGuard, err := c.Tokens.guard(&settings.options, log)
	if err != nil {
		return usageError{err}
	}
	defer stopGuard()
	if err := settings.checkLocal(); err != nil {
		return err
	}
	listeners, err := openAll(context.Background(), settings.listen, int(c.Backlog))
	if err != nil {
		return err
	}
	defer closeAll(listeners)
	if err := settings.checkBound(listeners); err != nil {
		return err
	}
	defer reloadOnHangUp(listeners, log)()
	if settings.jobs = c.jobDirectory(process.Getenv, settings, listeners[0]); settings.jobs.path != "" {
		settings.options.Backend = engine.Hybrid(settings.jobs.path, log)
	}
	settings.options.Node = cmp.Or(string(c.Storage.Engine.Node), instance.Name(listenerName(listeners[0])))
	settings.options.Version = process.version()
	broker, err := startUnlessStopped(settings.options, storage, time.Duration(c.Grace), stop)
	if broker == nil {
		return err
	}

	log.Info("starting", "version", process.version(), "mode", settings.mode, "proxy", settings.options.TrustProxy, "files", settings.files)
	server := newServer(broker, settings.keepAlive, log)
	failed := serveAll(server, listeners)
	announce(process.Stdout, log, listeners, settings)
	serving, stopTrimming := context.WithCancel(context.Background())
	defer stopTrimming()
	go trim.Run(serving)

	select {
	case err = <-failed:
	case received := <-stop:
		if received == syscall.SIGTERM && c.ShutdownDelay > 0 {
			drain(broker, time.Duration(c.ShutdownDelay), stop, log)
		}
		log.Info("shutting down", "signal", received.String())
	}
	shutDown(broker, server, time.Duration(c.Grace), stop, log)
	return err
}

func (c *brokerCommand) logger(process Process) *slog.Logger {
	options := &slog.HandlerOptions{Level: slog.Level(c.LogLevel)}
	if c.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(process.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(process.Stderr, options))
}

// drain gives a load balancer time to see /readyz fail, unless another signal comes.
func drain(broker *hermod.Broker, delay time.Duration, hurry <-chan os.Signal, log *slog.Logger) {
	broker.Drain()
	log.Info("not ready, but serving until the shutdown", "delay", delay)
	select {
	case <-time.After(delay):
	case <-hurry:
	}
}

// shutDown lets the broker drain until grace is over or another signal comes.
// The listeners stay open meanwhile, so that a load balancer sees /readyz fail.
func shutDown(broker *hermod.Broker, server *express.Lane, grace time.Duration, hurry <-chan os.Signal, log *slog.Logger) {
	ctx, cancel := graceContext(grace, hurry)
	defer cancel()
	if broker.Shutdown(ctx) != nil {
		log.Warn("shutdown stopped waiting for clients, and dropped any that were left")
	}
	stopServing(ctx, server)
}
