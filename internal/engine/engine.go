// Package engine supplies the JetStream back end with a NATS to run on: one embedded
// on a directory, alone or as a node of a cluster, or one that is run by others.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/jetstream"
)

// Open returns a back end that owns all that it runs on. Close gives that up, whether
// or not Start was called, and so does a Start that fails.
func Open(config Config) (backend.Backend, error) {
	if err := config.Check(); err != nil {
		return nil, err
	}
	e, err := open(config)
	if err != nil {
		return nil, err
	}
	if s := e.server; s != nil {
		context.AfterFunc(s.writable, func() {
			s.log.Error("the data directory cannot be written to; make room or mend the disk, then restart the broker", "cause", context.Cause(s.writable))
		})
	}
	b, err := jetstream.New(e.conn, e.options)
	if err != nil {
		return nil, errors.Join(err, e.close())
	}
	return &owner{fullBackend: b.(fullBackend), engine: e}, nil
}

// engine is a connection to a NATS with JetStream.
type engine struct {
	conn    *nats.Conn
	options jetstream.Options
	// server is nil for an outside NATS.
	server *embedded
	// peers counts the other nodes of a cluster.
	peers int
}

func open(config Config) (e *engine, err error) {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	e = &engine{options: jetstream.Options{Prefix: config.Prefix, Replicas: config.Replicas}}
	if config.URL != "" {
		e.conn, err = connectOutside(config)
		return e, err
	}
	if e.options.Alone, e.options.Replicas = !config.clustered(), 1; config.clustered() {
		e.options.Replicas, e.peers = clusterReplicas, len(config.Peers)-1
	}
	if e.server, err = startEmbedded(config); err != nil {
		return nil, err
	}
	if e.conn, err = e.server.connect(); err != nil {
		return nil, errors.Join(err, e.server.stop())
	}
	if e.options.Alone {
		// The server does not answer what it fails to store, so senders would wait until they
		// time out. A node of a cluster goes on, with the copies that the others have.
		context.AfterFunc(e.server.writable, e.conn.Close)
		e.options.Raising = func(format int) error { return raiseMarker(config, format) }
	}
	return e, nil
}

func (e *engine) close() error {
	e.conn.Close()
	if e.server == nil {
		return nil
	}
	return e.server.stop()
}

// connectionOptions are what the back end asks of any connection.
func connectionOptions(log *slog.Logger) []nats.Option {
	warn := newThrottledLog(log)
	return []nats.Option{
		nats.Name("hermod"),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectBufSize(-1),
		nats.NoCallbacksAfterClientClose(),
		// The library's own handler writes to standard error.
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			warn.log(slog.LevelWarn, "NATS reports an error", "error", err)
		}),
	}
}

// fullBackend has every optional interface, which a wrapper would otherwise hide.
type fullBackend interface {
	backend.Backend
	backend.Settler
	backend.Scheduler
	backend.Holder
	backend.Calls
	backend.Table
	backend.NamedLogs
	backend.Signals
}

// owner is a back end that takes its engine down with it.
type owner struct {
	fullBackend
	engine *engine

	mu              sync.Mutex
	started, closed bool
}

func (o *owner) Start(node backend.Node) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return errors.New("the back end is closed")
	}
	if err := o.fullBackend.Start(node); err != nil {
		o.closed = true
		return errors.Join(err, o.engine.close())
	}
	o.started = true
	if err := o.engine.missingPeers(); err != nil && o.fullBackend.Ready() != nil {
		o.engine.server.log.Warn("waiting for peers", "cause", err)
	}
	return nil
}

func (o *owner) Ready() error {
	// A node of a cluster could go on serving, but then nothing would show that a copy is missing.
	if e := o.engine; e.server != nil && e.server.writable.Err() != nil {
		return errors.New("the data directory cannot be written to")
	}
	err := o.fullBackend.Ready()
	if err == nil {
		return nil
	}
	if missing := o.engine.missingPeers(); missing != nil {
		return fmt.Errorf("%w; %w", missing, err)
	}
	return err
}

func (o *owner) Close() (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return nil
	}
	if o.closed = true; o.started {
		err = o.fullBackend.Close()
	}
	return errors.Join(err, o.engine.close())
}
