package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/hermod-broker/hermod/internal/util/limit"
)

const (
	// maxPayload has room for the largest body and all that goes with it.
	maxPayload = limit.LargestMessage + 64<<10
	// maxStore is no limit. The server's default is a share of the free disk, from which
	// it reserves each stream's cap: on a small disk it would refuse to make the log.
	maxStore = 1 << 62
	// maxMemory is no limit either. Each stream in memory has its own.
	maxMemory = 1 << 62
)

// embedded is a NATS server in this process, and its hold on the data directory.
type embedded struct {
	server *server.Server
	lock   *flock.Flock
	token  string
	log    *slog.Logger
	alone  bool
	// writable ends when a write to the directory fails.
	writable   context.Context
	unwritable func(report string)
}

func startEmbedded(config Config) (*embedded, error) {
	e := &embedded{token: rand.Text(), log: config.Logger, alone: !config.clustered()}
	options := &server.Options{
		ServerName: "hermod", DontListen: true, Authorization: e.token, NoSigs: true, MaxPayload: maxPayload,
		JetStream: true, StoreDir: config.Dir, SyncAlways: true, DisableJetStreamBanner: true,
		JetStreamMaxStore: maxStore, JetStreamMaxMemory: maxMemory,
	}
	var err error
	if config.clustered() {
		if err = joinCluster(options, config); err != nil {
			return nil, err
		}
	}
	if e.lock, err = claim(config.Dir, markerFor(config)); err != nil {
		return nil, fmt.Errorf("the data directory %s: %w", config.Dir, err)
	}
	if e.server, err = server.NewServer(options); err != nil {
		return nil, errors.Join(err, e.lock.Close())
	}
	log := newServerLog(config)
	e.writable, e.unwritable = log.writable, log.unwritable
	e.server.SetLogger(log, false, false)
	e.server.Start()
	loosenCachesWhileRunning(e.server)
	if err := e.awaitReady(log.fatal); err != nil {
		return nil, errors.Join(fmt.Errorf("the data directory %s: %w", config.Dir, err), e.stop())
	}
	return e, nil
}

// InProcessConn implements [nats.InProcessConnProvider].
func (e *embedded) InProcessConn() (net.Conn, error) {
	conn, err := e.server.InProcessConn()
	return guardedConn{conn, e}, err
}

// guardedConn looks before each write whether the directory has been deleted or replaced. The
// server's writes to its open files would go on succeeding, and be gone at the next start.
type guardedConn struct {
	net.Conn
	*embedded
}

func (c guardedConn) Write(data []byte) (int, error) {
	held, heldErr := c.lock.Stat()
	named, err := os.Stat(c.lock.Path())
	if heldErr == nil && (errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(held, named)) {
		if c.unwritable("it has been deleted or moved, with all that it held"); c.alone {
			return 0, context.Cause(c.writable)
		}
	}
	return c.Conn.Write(data)
}

// awaitReady waits for the listeners. The server tells only its log if one fails.
func (e *embedded) awaitReady(fatal <-chan string) error {
	for {
		select {
		case report := <-fatal:
			return fmt.Errorf("the embedded NATS server did not start: %s", report)
		case <-time.After(time.Millisecond):
			if len(fatal) == 0 && e.server.ReadyForConnections(time.Millisecond) {
				return nil
			}
		}
	}
}

func (e *embedded) connect() (*nats.Conn, error) {
	const busyMachine = 30 * time.Second
	return nats.Connect("", append(connectionOptions(e.log),
		nats.InProcessServer(e), nats.Token(e.token), nats.Timeout(busyMachine), nats.ReconnectWait(reconnectWait))...)
}

func (e *embedded) stop() error {
	e.server.Shutdown()
	e.server.WaitForShutdown()
	return e.lock.Close()
}
