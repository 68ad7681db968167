package journal

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// Provide makes a stream for a journal with [Config.Is] or, if there is one, gives that the limits. [IsFatal] judges its error.
func Provide(ctx context.Context, js jetstream.JetStream, existing jetstream.Stream, config jetstream.StreamConfig) (stream jetstream.Stream, err error) {
	if config = complete(config, TableFormat); existing == nil {
		stream, err = create(ctx, js, config)
	} else {
		stream, err = update(ctx, js, existing, config)
	}
	if remedy := remedyFor(err); remedy != "" {
		err = fatalError{fmt.Errorf("%w; %s", err, remedy)}
	}
	return stream, err
}

// checkProvided takes the answer to a request for the stream.
func (f *follower) checkProvided(stream jetstream.Stream, err error) error {
	switch {
	case err != nil:
		return err
	case !f.config.Is(stream.CachedInfo()):
		return errors.New("another stream has taken its place")
	case !f.configured:
		f.Raise()
		f.configured = true
		close(f.opened)
	}
	return nil
}
