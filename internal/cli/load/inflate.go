package load

import (
	"bytes"
	"compress/flate"
	"fmt"
	"io"
	"slices"
)

// compressionOffer keeps each message apart, so that a connection needs no memory for the next.
const compressionOffer = "permessage-deflate; server_no_context_takeover; client_no_context_takeover"

// inflater remembers its results. Subscribers get the same bytes, and inflating
// them for each would cost the generator far more than the server spends.
type inflater struct {
	reader  io.Reader
	results map[string][]byte
	bytes   int // of those
}

func (f *inflater) inflate(payload []byte) ([]byte, error) {
	const mostBytes, streamEnd = 8 << 20, "\x00\x00\xff\xff\x01\x00\x00\xff\xff"
	if message, known := f.results[string(payload)]; known {
		return message, nil
	}
	if f.reader == nil {
		f.reader = flate.NewReader(nil)
	}
	_ = f.reader.(flate.Resetter).Reset(bytes.NewReader(slices.Concat(payload, []byte(streamEnd))), nil) // it cannot fail
	message, err := io.ReadAll(io.LimitReader(f.reader, largestMessage))
	if err != nil {
		return nil, fmt.Errorf("the server sent a message that does not inflate: %w", err)
	}
	if f.bytes += len(payload) + len(message); f.results == nil || f.bytes > mostBytes {
		f.results, f.bytes = map[string][]byte{}, 0
	}
	f.results[string(payload)] = message
	return message, nil
}
