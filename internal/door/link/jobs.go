package link

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/pattern/jobs"
	"github.com/hermod-broker/hermod/internal/wire"
	"github.com/hermod-broker/hermod/internal/wire/linkwire"
)

// jobsChannel pulls jobs for an edge's workers, and pushes what the edge's clients push.
type jobsChannel struct {
	channel
	remote   *jobs.Remote
	verdicts pendingVerdicts
	watches  watches
	queries  atomic.Int32 // under way

	// These belong to handle.
	kept     map[uint64]bool // the leases that the edge has claimed, until Resume
	reserved []linkwire.Keep // those among them, known or not, that have a claim
	resumed  bool

	edge *edgeJobs // nil unless this is the edge's current link; guarded by leases.mu
}

func (ch *jobsChannel) handle(frame linkwire.Frame) error {
	if !ch.resumed {
		return ch.open(frame)
	}
	b := ch.conn.server.broker
	switch f := frame.(type) {
	case *linkwire.Send:
		return ch.send(f, ch.push, ch.write)
	case *linkwire.Want:
		if err := wire.Pull.CheckTopic(f.Queue); err != nil || b.Hub.Closing() {
			return err
		}
		return ch.remote.Want(f.Queue, f.More)
	case *linkwire.Halt:
		ch.remote.Halt(f.Queue)
		ch.write(&linkwire.Halted{Queue: f.Queue})
	case *linkwire.Verdict:
		return ch.storeVerdict(f)
	case *linkwire.Reserve:
		b.Queues.Reserve(f.Claim)
	case *linkwire.Greet:
		b.Queues.Greet(f.Worker)
	case *linkwire.Claim:
		ch.claim(f)
	case *linkwire.Purge:
		ch.query(f.Ref, func(ctx context.Context, r *linkwire.Report) (err error) {
			r.Count, err = b.Queues.Purge(ctx, f.Queue)
			return err
		})
	case *linkwire.List:
		ch.query(f.Ref, func(ctx context.Context, r *linkwire.Report) (err error) {
			r.Queues, err = b.Queues.List(ctx)
			return err
		})
	case *linkwire.Cancel:
		ch.cancel(f.Ref, func(done func(bool, error)) { b.Queues.Drop(f.Queue, f.ID, f.User, done) })
	case *linkwire.CancelCall:
		ch.cancel(f.Ref, func(done func(bool, error)) { b.Calls.CancelCall(f.Name, done) })
	case *linkwire.WatchCall:
		ch.watch(f)
	case *linkwire.UnwatchCall:
		ch.watches.take(f.Ref)()
	case *linkwire.Requeue:
		ch.query(f.Ref, func(ctx context.Context, r *linkwire.Report) (err error) {
			if err = wire.Pull.CheckTopic(f.To); err == nil {
				r.Count, err = b.Queues.Requeue(ctx, f.From, f.To, f.Only)
			}
			return err
		})
	case *linkwire.Browse:
		ch.query(f.Ref, func(ctx context.Context, r *linkwire.Report) (err error) {
			r.Jobs, r.MoreJobs, err = b.Queues.Jobs(ctx, f.Queue, f.After, min(max(f.Limit, 1), linkwire.MaxReport), min(f.Bytes, wire.MaxPageBytes))
			return err
		})
	default:
		return linkwire.Unexpected(frame)
	}
	return nil
}

func (ch *jobsChannel) cancel(ref uint64, start func(done func(found bool, err error))) {
	s := ch.conn.session
	s.AddInFlight(hub.RequestOverhead)
	start(func(found bool, err error) {
		defer s.RemoveInFlight(hub.RequestOverhead)
		report := &linkwire.Report{Ref: ref, Refusal: linkwire.RefusalOf(err)}
		if found {
			report.Count = 1
		}
		ch.write(report)
	})
	s.Throttle()
}

// open takes the frames up to Resume.
func (ch *jobsChannel) open(frame linkwire.Frame) error {
	switch f := frame.(type) {
	case *linkwire.Keep:
		ch.keep(f.Lease)
		return ch.noteReserved(f)
	case *linkwire.Resume:
		ch.resumed = true
		if err := ch.takeOver(f.Dial); err != nil {
			return err
		}
		ch.reclaim()
		return nil
	}
	return linkwire.Unexpected(frame)
}

// push bypasses Queues.Store, which would word a refusal for a client. The edge's own Queues do that.
func (ch *jobsChannel) push(messages []backend.Message, done backend.Done) {
	for i := range messages {
		messages[i].Body = slices.Clone(messages[i].Body) // the queue keeps it
	}
	ch.conn.server.broker.Queues.Push(messages, done)
}

// query has a report filled in by a call that may wait, and writes it.
func (ch *jobsChannel) query(ref uint64, fill func(context.Context, *linkwire.Report) error) {
	const mostAtOnce, patience = 16, 30 * time.Second
	report := &linkwire.Report{Ref: ref}
	if ch.queries.Add(1) > mostAtOnce {
		ch.queries.Add(-1)
		report.Refusal = linkwire.RefusalOf(wire.Errorf(wire.TooMany, "the upstream is busy with %d other requests about its queues", mostAtOnce))
		ch.write(report)
		return
	}
	go func() {
		defer ch.queries.Add(-1)
		ctx, cancel := context.WithTimeout(ch.conn.server.lifetime, patience)
		defer cancel()
		report.Refusal = linkwire.RefusalOf(fill(ctx, report))
		for ; len(report.Queues) > linkwire.MaxReport; report.Queues = report.Queues[linkwire.MaxReport:] {
			ch.write(&linkwire.Report{Ref: ref, Queues: report.Queues[:linkwire.MaxReport], More: true})
		}
		ch.write(report)
	}()
}
