package batch

import (
	"io"
	"sync/atomic"

	"github.com/hermod-broker/hermod/internal/wire"
)

// The bodies of all batches that are under way have at most budgetBytes, not counting the first
// freeBytes of each. So a small batch is served however many large ones there are.
const (
	budgetBytes = 8 * mostBytes
	freeBytes   = 256 << 10
)

var errBusy = wire.Errorf(wire.Unavailable, "too many large batches are under way, so nothing was sent: try again, or send at most %d bytes at a time", freeBytes)

type budget struct{ used atomic.Int64 }

// share is one request's part of the budget. It grows with what has arrived and been unpacked,
// so a client cannot use the budget up by announcing bodies.
type share struct {
	budget *budget
	from   io.Reader
	read   int64
}

func (s *share) readAll(from io.Reader) ([]byte, error) {
	s.from = from
	return io.ReadAll(s)
}

func (s *share) Read(p []byte) (int, error) {
	n, err := s.from.Read(p)
	before := s.size()
	s.read += int64(n)
	if more := s.size() - before; more > 0 && s.budget.used.Add(more) > budgetBytes {
		return n, errBusy
	}
	return n, err
}

func (s *share) size() int64 { return max(s.read-freeBytes, 0) }

func (s *share) release() { s.budget.used.Add(-s.size()) }
