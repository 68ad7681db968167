package journal

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// source is a consumer and what it delivers.
type source struct {
	consumer jetstream.Consumer
	messages jetstream.MessagesContext
}

// subscribe makes a consumer that starts no later than at the last entry that was applied.
//
// That takes the leader of JetStream itself, which may be slow or have died. The stream goes on
// without it, so the reading must.
func (f *follower) subscribe(stream jetstream.Stream) (made source, err error) {
	from := f.seq
	// After several silences the next entry is likely large, and would hold up the consumer's making.
	if !f.isLoaded() || f.silences > 1 {
		return f.newConsumer(stream, from)
	}
	ctx, cancel := context.WithCancel(f.ctx)
	var creating sync.WaitGroup
	creating.Go(func() {
		defer cancel()
		began := time.Now()
		if made, err = f.newConsumer(stream, from); err != nil {
			f.pause(requestTimeout - time.Since(began)) // a refusal comes at once, and would leave no time to read
		}
	})
	f.readByRequests(ctx, stream)
	creating.Wait()
	return made, err
}

func (j *Journal) isLoaded() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.loaded
}

// newConsumer starts at the oldest entry if from is zero.
func (f *follower) newConsumer(stream jetstream.Stream, from uint64) (source, error) {
	const heartbeat, mostEntries, mostIdle = 500 * time.Millisecond, 4096, 10 * time.Second
	config := jetstream.ConsumerConfig{
		AckPolicy: jetstream.AckNonePolicy, Replicas: 1, MemoryStorage: true,
		InactiveThreshold: within(stream.CachedInfo().Config.ConsumerLimits.InactiveThreshold, mostIdle),
	}
	if from != 0 {
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, from
	}
	consumer, err := f.place(stream, config)
	if err != nil {
		return source{}, err
	}
	// A limit below the size of one entry would stall it, with no error. One above the server's
	// max_pending, which no request tells, has the connection dropped.
	reconnects := f.config.JetStream.Conn().Stats().Reconnects
	f.drops, f.reconnects = f.drops+reconnects-f.reconnects, reconnects
	limit := max(max(8<<20, 2*f.config.MaxPayload)>>f.drops, f.config.MaxPayload+4<<10)
	batch := within(consumer.CachedInfo().Config.MaxRequestBatch, mostEntries) // the server has put its own limit there
	messages, err := consumer.Messages(jetstream.PullMaxMessagesWithBytesLimit(batch, limit),
		jetstream.PullHeartbeat(heartbeat), jetstream.WithMessagesErrOnMissingHeartbeat(true))
	return source{consumer, messages}, err
}

// place makes consumers until one is not on the replica that was last behind. The server
// picks at random, and removes those that go unused.
func (f *follower) place(stream jetstream.Stream, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	const mostTries = 8
	for tries := 1; ; tries++ {
		// A request that is given up still costs a slow leader its syncs, so the next gets longer.
		ctx, cancel := context.WithTimeout(f.ctx, time.Duration(backOff(f.unanswered))*requestTimeout)
		consumer, err := stream.CreateConsumer(ctx, config)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			f.unanswered++
		}
		if err != nil {
			return nil, err
		}
		if f.avoided == "" || hostOf(consumer) != f.avoided || tries == mostTries {
			f.unanswered = 0
			return consumer, nil
		}
	}
}

// hostOf names the server that a consumer reads from, if that is in a cluster.
func hostOf(consumer jetstream.Consumer) string {
	if cluster := consumer.CachedInfo().Cluster; cluster != nil {
		return cluster.Leader
	}
	return ""
}

// within cuts what is wanted to a limit of the server's, of which zero is none.
func within[N int | time.Duration](limit, wanted N) N {
	if limit <= 0 {
		return wanted
	}
	return min(limit, wanted)
}

// next gives up on a consumer that is silent. So seems one whose entry is still on its way
// over a slow link, and the next would fare no better: each gets twice as long as the last.
func (f *follower) next(messages jetstream.MessagesContext) (message jetstream.Msg, err error) {
	for range backOff(f.silences) {
		// Ticks come more often than this, unless the consumer's replica is cut off or the stream is at rest.
		message, err = messages.Next(jetstream.NextMaxWait(reachTimeout))
		for errors.Is(err, nats.ErrTimeout) && f.config.Resting != nil && f.Health().Err == nil {
			message, err = messages.Next(jetstream.NextMaxWait(TickPeriod))
		}
		if !errors.Is(err, jetstream.ErrNoHeartbeat) {
			return message, err
		}
	}
	f.silences++
	return nil, err
}
