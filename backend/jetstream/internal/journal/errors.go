package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// The server's error codes, most of which its client library has no names for.
const (
	accountFull          = 10002
	noSuitablePeers      = 10005
	noLeader             = 10008
	serverFull           = 10023
	tooManyStreams       = 10027
	memoryFull           = 10028
	notEnabledForAccount = 10039
	storageFull          = 10047
	invalidConfig        = 10052
	entryTooLarge        = 10054
	subjectsOverlap      = 10065
	replicasNotSupported = 10074
	storeFailed          = 10077
	maxBytesRequired     = 10113
	noTierForReplicas    = 10120
	maxBytesTooLarge     = 10122
	stillReplicating     = 10158
)

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, api.ErrorCode)
}

// lacksStorage is true if the servers or the account cannot set aside what a stream may take.
func lacksStorage(err error) bool {
	return hasCode(err, storageFull) || hasCode(err, noSuitablePeers) && strings.Contains(err.Error(), "insufficient storage")
}

// remedyFor is empty unless err is a refusal of a stream that only an operator can lift.
func remedyFor(err error) string {
	switch {
	case lacksStorage(err):
		return "lower --retain-bytes or --nats-replicas, or raise max_file_store for the servers or max_file for the account"
	case hasCode(err, memoryFull):
		return "raise max_memory_store for the servers or max_mem for the account, as a log that retains nothing is a stream in memory"
	case hasCode(err, tooManyStreams):
		return "raise max_streams for the account, as Hermod needs two, a third for values and revocations, and one for each named log"
	case hasCode(err, maxBytesRequired):
		return "turn off max_bytes_required for the account, as a limit would make NATS drop jobs"
	case hasCode(err, maxBytesTooLarge):
		return "lower --retain-bytes, or raise disk_max_stream_bytes for the account"
	case hasCode(err, replicasNotSupported, noTierForReplicas):
		return "give --nats-replicas a number that this NATS allows"
	case hasCode(err, subjectsOverlap):
		return "choose another --nats-prefix"
	case hasCode(err, notEnabledForAccount, invalidConfig):
		return "check the account's JetStream settings"
	}
	return ""
}

// watchPermissions fails the journal if NATS refuses it a subject before it has loaded. NATS
// answers no such request, and says why only to the connection.
func (j *Journal) watchPermissions() {
	for stream := j.config.Stream; j.pause(retryPause) && !j.isLoaded(); {
		err := j.config.JetStream.Conn().LastError()
		if errors.Is(err, nats.ErrPermissionViolation) &&
			(strings.Contains(err.Error(), "."+stream.Name) || strings.Contains(err.Error(), strconv.Quote(stream.Subjects[0]))) {
			if err = fmt.Errorf("%w; add that subject to the permissions of the NATS user", err); !j.putUpWith(err) {
				j.failForGood(err)
			}
			return
		}
	}
}

// isRefusal is true of the refusals of an entry that the next half minute is unlikely to lift.
func isRefusal(err error) bool {
	return hasCode(err, accountFull, serverFull, storageFull, entryTooLarge, storeFailed) ||
		errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, nats.ErrConnectionClosed)
}

// explain rewords the errors of an outage, which name only its symptoms.
func explain(err error) error {
	switch {
	case hasCode(err, accountFull, serverFull):
		return errors.New("the storage of NATS is full; shrink other streams, or raise max_file_store for the server or max_file for the account")
	case errors.Is(err, nats.ErrReconnectBufExceeded):
		return errors.New("there is no connection to NATS")
	case hasCode(err, noLeader, stillReplicating), errors.Is(err, context.DeadlineExceeded), errors.Is(err, nats.ErrTimeout),
		errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrNoStreamResponse):
		return errors.New("JetStream does not answer, as when it is overloaded, elects a leader or waits for most of its servers")
	}
	return err
}

// fatalError is one that trying again cannot mend.
type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

// IsFatal reports whether only an operator can mend err.
func IsFatal(err error) bool {
	_, newer := errors.AsType[NewerFormatError](err)
	_, fatal := errors.AsType[fatalError](err)
	return newer || fatal
}

// Fatal returns err as one that only an operator can mend.
func Fatal(err error) error { return fatalError{err} }
