package journal

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// readByRequests applies entries from the stream's leader until ctx ends. It stops before a break
// or an entry that it cannot apply, which the next consumer will come upon.
//
// Every node writes an entry in each round trip, so a node that is behind must ask for several at
// once. Their size is not known beforehand: it asks for one at a time while they are large.
func (f *follower) readByRequests(ctx context.Context, stream jetstream.Stream) {
	const pollPeriod, mostAtOnce = 10 * time.Millisecond, 16
	for count := 1; ; {
		entries := f.requestNext(ctx, stream, count)
		count = min(max(2*len(entries), 1), mostAtOnce)
		for _, e := range entries {
			if f.apply(&Entry{Seq: e.Sequence, Time: e.Time.UnixNano(), Basis: basisOf(e.Header)}, e.Data) != nil {
				return
			}
			if len(e.Data) > PackSize+Overhead {
				count = 1
			}
		}
		if len(entries) == 0 {
			select {
			case <-time.After(pollPeriod):
			case <-ctx.Done():
				return
			}
		}
	}
}

// requestNext returns up to count entries that continue the last one.
func (f *follower) requestNext(ctx context.Context, stream jetstream.Stream, count int) []*jetstream.RawStreamMsg {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	entries := make([]*jetstream.RawStreamMsg, count)
	var asking sync.WaitGroup
	for i := range uint64(len(entries)) {
		asking.Go(func() { entries[i], _ = stream.GetMsg(ctx, f.seq+1+i) }) // one that fails is asked for again
	}
	asking.Wait()
	if missing := slices.Index(entries, nil); missing == 0 {
		return nil
	} else if missing > 0 {
		entries = entries[:missing]
	}
	// Asked for afterwards, it shows that the stream had not been replaced by then.
	if last, err := stream.GetMsg(ctx, f.seq); err != nil || last.Time.UnixNano() != f.time {
		return nil
	}
	return entries
}
