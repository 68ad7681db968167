// Package jetstream is a back end on NATS JetStream: messages, jobs and values survive a
// restart, and any number of nodes share them.
//
// It uses three streams, and one more for each named log. Every node reads the whole of each: the log into its window, the jobs into a
// copy of the queues, and the table into its replica. So all nodes decide alike without talking to each other.
// docs/cluster.md is for operators, and doc.go has the stored format.
package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
	"github.com/hermod-broker/hermod/internal/wire/codec"
)

// Options configures the back end. The zero value is usable.
type Options struct {
	// Prefix begins the names and subjects of the streams, so that deployments can share
	// a NATS. It has letters, digits and dashes. The default is "hermod".
	Prefix string
	// Replicas is how many servers hold each stream. By default a new stream gets three
	// where there are as many servers, or else one. One that exists keeps its number.
	Replicas int
	// Alone promises that no other node uses the streams. Jobs that were out with
	// pullers at a crash are then offered again at once, and not after some seconds.
	Alone bool
	// Raising, if set, is called before the first binding write to the table in each run, and before a named
	// log is made. Either gives the streams a format that nodes without a table cannot read. An error refuses it.
	Raising func(format int) error
}

// New returns a back end on conn, which it does not close. It has all optional interfaces of package backend.
// The connection should reconnect without limit, and have no reconnect buffer: what that holds may arrive
// after its sender has been told that it failed. Give it a short [nats.FlusherTimeout]
// too, since Close waits for a write to a frozen server.
func New(conn *nats.Conn, options Options) (backend.Backend, error) {
	s, err := newStore(conn, options)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func newStore(conn *nats.Conn, options Options) (*store, error) {
	options.Prefix = cmp.Or(options.Prefix, "hermod")
	if !regexp.MustCompile(`^[A-Za-z0-9-]{1,64}$`).MatchString(options.Prefix) {
		return nil, fmt.Errorf("the prefix %q must be up to 64 letters, digits and dashes", options.Prefix)
	}
	if options.Replicas < 0 || options.Replicas > 5 {
		return nil, fmt.Errorf("a stream has from 1 to 5 replicas, not %d", options.Replicas)
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	s := &store{js: js, options: options}
	s.Log = &s.log
	return s, nil
}

type store struct {
	backend.Log
	queues
	log        log
	named      namedLogs
	table      *table             // nil unless it was opened
	journals   []*journal.Journal // those that nodes without a table read too
	js         jetstream.JetStream
	options    Options
	node       backend.Node
	maxMessage int
	shares     shares
	signals    signals
	blind      atomic.Pointer[error] // see checkSight

	stop     context.CancelFunc
	watching sync.WaitGroup
}

// envelope is the most that an entry takes beyond the body of its only message.
const envelope = journal.Overhead + codec.MessageOverhead + headroom + 3<<10

func (s *store) Start(node backend.Node) error {
	payload := int(s.js.Conn().MaxPayload())
	if payload < 512<<10 {
		return fmt.Errorf("the NATS server's max_payload is %d bytes; it must be at least 512 KiB", payload)
	}
	s.node, s.maxMessage = node, min(node.MaxMessage, payload-envelope)

	if err := s.signals.listen(s.js.Conn(), s.options.Prefix+".signals"); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	s.named.init(ctx, s)
	s.log.init(node, s.journalConfig("log", logLimits(node.Retain, node.RetainBytes)))
	s.journals = append(s.journals, s.log.journal)
	s.startJournals()

	started := make(chan error, 1)
	s.stop = stop
	s.watching.Go(func() { s.watch(ctx, started) })
	s.watching.Go(func() { s.signals.publish(ctx, s.js.Conn()) })
	if s.named.router != nil {
		s.watching.Go(func() { s.named.keep(ctx) })
		s.watching.Go(func() { s.named.repeatNotices(ctx) })
	}
	if err := <-started; err != nil {
		return errors.Join(err, s.Close())
	}
	return nil
}

func (s *store) startJournals() {
	jobs := s.journalConfig("jobs", jetstream.StreamConfig{MaxBytes: -1})
	jobs.Stamp = s.stamp
	q := &s.queues
	q.init(s.node, jobs, s.options.Alone)
	q.raise = s.raiseForJobs
	s.journals = append(s.journals, q.journal)
	if s.table != nil {
		config := s.journalConfig("table", jetstream.StreamConfig{MaxBytes: -1})
		config.After = s.journals
		s.table.init(s.node, config, s.options.Alone, s.raise)
		s.table.journal.Start()
	}
	for _, j := range s.journals {
		j.Start()
	}
}

func (s *store) Append(messages []backend.Message, done backend.Done) {
	if err := s.named.checkDefault(messages); err != nil {
		done(0, err)
	} else {
		s.unlessBlind(s.Log.Append, messages, done)
	}
}

func (s *store) Push(jobs []backend.Message, done backend.Done) {
	s.unlessBlind(s.queues.Push, jobs, done)
}

func (s *store) OpenTable(replica backend.Replica) { s.table = &table{target: replica} }

func (s *store) WriteTable(writes []backend.TableWrite, done func()) {
	s.table.WriteTable(writes, done)
}

func (s *store) CatchUpTable(done func(error)) { s.table.CatchUpTable(done) }

func (s *store) journalConfig(name string, stream jetstream.StreamConfig) journal.Config {
	stream.Name, stream.Subjects = s.options.Prefix+"_"+name, []string{s.options.Prefix + "." + name}
	stream.Replicas = s.options.Replicas
	return journal.Config{JetStream: s.js, Stream: stream, Logger: s.node.Logger, MaxPayload: int(s.js.Conn().MaxPayload()), Fit: s.fit}
}

func (s *store) MaxMessage() int { return s.maxMessage }

func (s *store) Close() error {
	s.awaitRaise()
	s.stop()
	s.watching.Wait()
	var closing sync.WaitGroup
	closing.Go(func() {
		s.log.journal.Close()
		s.named.close()
	})
	closing.Go(s.closeLedgers)
	closing.Wait()
	return nil
}

func (s *store) closeLedgers() {
	var closing sync.WaitGroup
	if closing.Go(s.leave); s.table != nil {
		closing.Go(s.table.close)
	}
	closing.Wait()
}
