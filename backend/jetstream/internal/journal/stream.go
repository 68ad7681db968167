package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// UsualReplicas is what a new stream gets in a cluster, if no number is asked for.
const UsualReplicas = 3

// openStream makes the stream if it is not there. The first time, it also brings the
// stream's settings in line with this node's.
func (f *follower) openStream() (jetstream.Stream, error) {
	const timeToCreate, timeToDelete = 5 * time.Second, 2 * time.Second
	js, config := f.config.JetStream, complete(f.config.Stream, f.format())

	ctx, cancel := context.WithTimeout(f.ctx, requestTimeout)
	defer cancel()
	stream, err := js.Stream(ctx, config.Name)
	if f.config.Is != nil {
		return stream, f.checkProvided(stream, err)
	}
	if err == nil && f.configured {
		return stream, nil
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) && f.configured {
		// The server forgets a stream before it removes the files, and would remove those of
		// one that was made in between. That one would never store anything.
		f.pause(timeToDelete)
	}

	if errors.Is(err, jetstream.ErrStreamNotFound) && !f.awaitOthers() {
		return nil, f.ctx.Err()
	}
	if f.config.Fit != nil && (err == nil || errors.Is(err, jetstream.ErrStreamNotFound)) {
		if err := f.config.Fit(f.ctx, &config); err != nil {
			return nil, fatalError{err}
		}
	}

	ctx, cancel = context.WithTimeout(f.ctx, timeToCreate)
	defer cancel()
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		if stream, err = create(ctx, js, config); hasCode(err, noSuitablePeers) {
			f.noteMissing(err)
		}
	case err == nil:
		stream, err = update(ctx, js, stream, config)
	}
	if remedy := remedyFor(err); remedy != "" && !f.configured {
		return nil, fatalError{fmt.Errorf("%w; %s", err, remedy)}
	}
	if err == nil && !f.configured {
		if info := stream.CachedInfo(); config.Replicas == 0 && info.Config.Replicas == 1 && info.Cluster != nil && info.Cluster.Name != "" {
			f.config.Logger.Warn("one server of the NATS cluster holds the only copy of a stream; set the number with --nats-replicas", "stream", config.Name)
		}
		if have := stream.CachedInfo().Config; have.Storage == jetstream.MemoryStorage || have.DenyPurge {
			f.config.Logger.Warn("a stream that was made by hand should have file storage and no deny_purge, or it can lose jobs or grow for ever", "stream", config.Name)
		}
		if formatOf(stream.CachedInfo().Config) == TableFormat {
			f.Raise()
		}
		f.configured = true
		close(f.opened)
	}
	return stream, err
}

// complete adds the settings that all journals have.
func complete(config jetstream.StreamConfig, format byte) jetstream.StreamConfig {
	config.Discard, config.Duplicates, config.MaxMsgs, config.MaxMsgsPerSubject = jetstream.DiscardOld, 2*writeTimeout, -1, -1
	metadata := map[string]string{versionKey: strconv.Itoa(int(format))}
	maps.Copy(metadata, config.Metadata)
	config.Metadata = metadata
	return config
}

// create gives the stream three replicas if no number is asked for and the NATS has room for
// as many. It waits for a server that is down, rather than do without it.
func create(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig) (jetstream.Stream, error) {
	if config.Replicas == 0 {
		config.Replicas = UsualReplicas
		stream, err := js.CreateStream(ctx, config)
		if !hasCode(err, replicasNotSupported, noTierForReplicas, noSuitablePeers) || strings.Contains(err.Error(), "peer offline") || lacksStorage(err) {
			return stream, err
		}
		config.Replicas = 1
	}
	return js.CreateStream(ctx, config)
}

// update changes only the settings that are Hermod's to decide.
func update(ctx context.Context, js jetstream.JetStream, stream jetstream.Stream, want jetstream.StreamConfig) (jetstream.Stream, error) {
	have := stream.CachedInfo().Config
	if version := formatOf(have); version > formatVersion {
		return nil, NewerFormatError{version}
	}
	if len(have.Subjects) != 1 || have.Subjects[0] != want.Subjects[0] {
		return nil, fatalError{errors.New("a stream of that name exists and is not Hermod's: choose another prefix")}
	}
	if have.Retention != jetstream.LimitsPolicy {
		return nil, fatalError{errors.New("it drops what has been read, and must have limits retention: delete it")}
	}
	next := have
	next.MaxAge, next.MaxBytes, next.MaxMsgs, next.MaxMsgsPerSubject = want.MaxAge, want.MaxBytes, want.MaxMsgs, want.MaxMsgsPerSubject
	next.Discard, next.Duplicates, next.Replicas = want.Discard, want.Duplicates, cmp.Or(want.Replicas, have.Replicas)
	next.MaxMsgSize, next.NoAck = -1, false // an entry packs many sends, and the next waits for its acknowledgement
	if reflect.DeepEqual(next, have) {
		return stream, nil
	}
	return js.UpdateStream(ctx, next)
}
