package jetstream

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/backend"
)

// edition is one stream of a named log, from its making to its deletion. A log that is removed and added
// again has a new one, so no position spans the time in between. It is stored as JSON, in the
// stream's metadata under editionKey, and in the notices of the default log.
type edition struct {
	Name  string `json:"name"`
	Nonce uint64 `json:"nonce,string"`
	// After is an entry of the default log up to which the segment was certainly still there.
	After uint64 `json:"after,string"`
	// Complete is set if the segment is known never to have had a message.
	Complete bool `json:"complete,omitempty"`
	InMemory bool `json:"memory,omitempty"`
}

const editionKey = "hermod_log"

func staysInMemory(wanted backend.Retention) bool {
	return wanted.Retain == 0 || wanted.RetainBytes == 0
}

var plainName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,31}$`)

// streamSuffix is fit for a subject, and for a file system that ignores case.
func streamSuffix(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return fmt.Sprintf("_%.8x", sha256.Sum256([]byte(name)))
}

func (s *store) namedStream(name string) jetstream.StreamConfig {
	prefix, suffix := s.options.Prefix, streamSuffix(name)
	return jetstream.StreamConfig{Name: prefix + "_log_" + suffix, Subjects: []string{prefix + ".log." + suffix}, Replicas: s.options.Replicas}
}

// namedLimits is [logLimits] for a named log. One in memory holds just enough for a node that is briefly behind.
func (s *store) namedLimits(wanted backend.Retention) jetstream.StreamConfig {
	config, limits := s.namedStream(wanted.Name), logLimits(wanted.Retain, wanted.RetainBytes)
	if config.MaxAge, config.MaxBytes = limits.MaxAge, limits.MaxBytes; staysInMemory(wanted) {
		config.Storage, config.MaxAge, config.MaxBytes = jetstream.MemoryStorage, logLimits(0, 0).MaxAge, max(16<<20, 4*int64(s.maxMessage+envelope))
	}
	return config
}

// editionOf also makes do with a stream that was made by hand.
func (s *store) editionOf(info *jetstream.StreamInfo) (e edition) {
	if json.Unmarshal([]byte(info.Config.Metadata[editionKey]), &e) == nil {
		return e
	}
	return edition{
		Name:  strings.TrimPrefix(info.Config.Name, s.options.Prefix+"_log_"),
		Nonce: uint64(info.Created.Unix()), InMemory: info.Config.Storage == jetstream.MemoryStorage,
	}
}

// namedStreams lists those that exist. Only the leader of all streams answers this, whereas a server
// that is just starting may deny a stream that it is asked about by name.
func (s *store) namedStreams(ctx context.Context) (names []string, err error) {
	err = s.ask(ctx, "STREAM.NAMES", func(ctx context.Context) error {
		lister := s.js.StreamNames(ctx, jetstream.WithStreamListSubject(s.options.Prefix+".log.*"))
		for name := range lister.Name() {
			if strings.HasPrefix(name, s.options.Prefix+"_log_") {
				names = append(names, name)
			}
		}
		return cmp.Or(lister.Err(), ctx.Err())
	})
	return names, err
}

func (s *store) streamNamed(ctx context.Context, name string) (stream jetstream.Stream, err error) {
	err = s.ask(ctx, name, func(ctx context.Context) error {
		stream, err = s.js.Stream(ctx, name)
		return err
	})
	return stream, err
}

// streamOf returns nil if the log certainly has none.
func (s *store) streamOf(ctx context.Context, log string) (jetstream.Stream, error) {
	name := s.namedStream(log).Name
	if names, err := s.namedStreams(ctx); err != nil || !slices.Contains(names, name) {
		return nil, err
	}
	return s.streamNamed(ctx, name)
}

// ask makes a request whose subject ends as given. NATS answers none that it forbids, and says why only to the connection.
func (s *store) ask(ctx context.Context, subjectEnd string, request func(context.Context) error) error {
	ctx, expire := context.WithTimeout(ctx, 5*time.Second)
	defer expire()
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	earlier := s.js.Conn().LastError()
	go func() {
		for pause(ctx, 20*time.Millisecond) {
			err := s.js.Conn().LastError()
			if err != earlier && errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), "."+subjectEnd+`"`) { //nolint:errorlint // a new one is meant
				refuse(fmt.Errorf("%w; add that subject to the permissions of the NATS user", err))
			}
		}
	}()
	err := request(ctx)
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, nats.ErrPermissionViolation) {
		return cause
	}
	return err
}

// pause reports false if ctx has ended meanwhile.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
