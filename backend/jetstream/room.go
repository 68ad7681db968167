package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/backend/jetstream/internal/journal"
)

// shares is how the storage that NATS allows is split between the streams.
type shares struct {
	once sync.Once
	// logs is what all logs on disk get of what they need, and largest what one stream may take.
	logs, needed, largest int64
	err                   error
}

// fit is [journal.Config.Fit]. Whichever stream is opened first has the limits fitted to the storage.
func (s *store) fit(ctx context.Context, stream *jetstream.StreamConfig) error {
	s.shares.once.Do(func() { s.shares.err = s.divide(ctx) })
	if stream.MaxBytes > 0 && stream.Storage == jetstream.FileStorage {
		stream.MaxBytes = s.shares.ofLog(stream.MaxBytes)
	}
	return s.shares.err
}

func (sh *shares) ofLog(needed int64) int64 {
	if sh.logs < sh.needed {
		needed = int64(float64(needed) / float64(sh.needed) * float64(sh.logs))
	}
	return min(needed, sh.largest)
}

// logNeeds has the size of each log that this node wants on disk.
func (s *store) logNeeds() []int64 {
	needs := []int64{logLimits(s.node.Retain, s.node.RetainBytes).MaxBytes}
	for _, wanted := range s.named.wanted {
		if !staysInMemory(wanted) {
			needs = append(needs, s.namedLimits(wanted).MaxBytes)
		}
	}
	return needs
}

// divide shares out the storage, and gives the queues and the table their quotas if they need any.
func (s *store) divide(ctx context.Context) error {
	// Without a quota, the stream of a ledger can reach four times what it must hold.
	const manyKeys, brokersOwn = 2 << 20, 128 << 20
	needed := func(live int64) int64 { return 4*(live+manyKeys*keySize) + checkpointSlack }
	needs, jobs := s.logNeeds(), needed(2*min(s.node.QueueTotal, 1<<56))
	var log, values int64
	for _, need := range needs {
		log += need
	}
	if s.table != nil {
		values = needed(min(s.node.StateBytes, 1<<56)/4*5 + brokersOwn) // with tombstones
	}
	room, largest := s.measureRoom(ctx, (log+jobs+values)/18*20)
	s.shares.logs, s.shares.needed, s.shares.largest = log, log, largest
	if room = room / 20 * 19; room >= log+jobs+values && largest >= slices.Max(needs) { // the rest is for what nodes write at the same moment
		return nil
	}

	s.shares.logs, log = min(log, max(room/6, room-jobs-values)), 0
	for _, need := range needs {
		log += s.shares.ofLog(need)
	}
	job := int64(s.maxMessage + envelope)
	leastForJobs := job * 100 / shareFlying
	if min(room-log, jobs) < leastForJobs || s.shares.ofLog(slices.Min(needs)) < 4*job {
		return fmt.Errorf("NATS has room for %d MiB, which is too little for messages of %d KiB: lower --max-message, "+
			"or raise max_file_store for the server, or max_file and disk_max_stream_bytes for the account", min(room, largest)>>20, s.maxMessage>>10)
	}
	// The table gets a fifth. Where the jobs cannot spare that, it takes a little of the margin.
	values = min(values, max(min(room/5, room-log-leastForJobs), room-log-jobs, room/40))
	quota, stateBytes := min(max(room-log-values, leastForJobs), jobs), int64(0)
	if s.keepWithin(quota); s.table != nil {
		stateBytes = s.table.keepWithin(values)
	}
	s.node.Logger.Warn("NATS has less storage than the limits may need, so they are lowered to fit", "storage_mib", room>>20,
		"log_mib", log>>20, "queue_total_mib", min(s.node.QueueTotal, quota/100*shareTotal)>>20, "state_kib", stateBytes>>10)
	return nil
}

// measureRoom returns how much one copy of all streams may take, up to enough, and how much one stream may.
func (s *store) measureRoom(ctx context.Context, enough int64) (room, largest int64) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	room, largest = enough, math.MaxInt64
	account, err := s.js.AccountInfo(ctx)
	if err != nil {
		s.node.Logger.Warn("NATS does not tell the account's limits, so they are taken to be ample", "error", err)
		return room, largest
	}

	var used, reserved int64
	replicas := s.options.Replicas
	names := []string{"_log", "_jobs", "_table"}
	for _, wanted := range s.named.wanted {
		if !staysInMemory(wanted) {
			names = append(names, "_log_"+streamSuffix(wanted.Name))
		}
	}
	for _, name := range names {
		patience := time.Minute
		if name != "_log" && name != "_jobs" { // a user that may not ask about it gets no answer
			patience = time.Second
		}
		asking, cancel := context.WithTimeout(ctx, patience)
		stream, err := s.js.Stream(asking, s.options.Prefix+name)
		if cancel(); err == nil {
			info := stream.CachedInfo()
			used, reserved = used+signed(info.State.Bytes), reserved+max(info.Config.MaxBytes, 0)
			replicas = cmp.Or(replicas, info.Config.Replicas)
		}
	}
	if replicas == 0 && s.js.Conn().ConnectedClusterName() != "" {
		replicas = journal.UsualReplicas
	}
	copies := int64(max(replicas, 1))

	// The limit of a tier is on one copy, and that of an account without tiers on all of them.
	tier, perCopy := account.Tier, copies
	if len(account.Tiers) > 0 {
		var found bool
		if tier, found = account.Tiers[fmt.Sprint("R", copies)]; !found {
			tier, copies = account.Tiers["R1"], 1
		}
		perCopy = 1
	}
	if limit := tier.Limits.MaxStore; limit > 0 {
		others := max(signed(tier.Store)/copies-used, signed(tier.ReservedStore)/perCopy-reserved, 0)
		room = min(room, limit/perCopy-others)
	}
	if limit := tier.Limits.StoreMaxStreamBytes; limit > 0 {
		largest = limit
	}
	if s.js.Conn().ConnectedClusterName() == "" {
		room = min(room, s.serverRoom(ctx, room-reserved)+reserved)
	}
	return max(room, 0), largest
}

// serverRoom returns how much a lone server would reserve for one more stream, up to enough.
// No request tells that, but the server checks for room before it finds fault with the rest
// of a new stream's settings. So it is asked for streams that it will never make.
func (s *store) serverRoom(ctx context.Context, enough int64) int64 {
	const storageFull = 10047
	first, cancel := context.WithTimeout(ctx, 2*time.Second) // a user that may make no stream gets no answer
	defer cancel()
	fits := func(ctx context.Context, bytes int64) bool {
		_, err := s.js.CreateStream(ctx, jetstream.StreamConfig{Name: s.options.Prefix + "_room", MaxBytes: bytes, MaxAge: -1})
		refusal, ok := errors.AsType[*jetstream.APIError](err)
		return !ok || refusal.ErrorCode != storageFull
	}
	if enough <= 0 || fits(first, enough) {
		return enough
	}
	return int64(sort.Search(int(enough>>20), func(mib int) bool { return !fits(ctx, int64(mib+1)<<20) })) << 20
}

func signed(bytes uint64) int64 { return int64(min(bytes, math.MaxInt64)) }
