package journal

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func TestTroubleIsToldInAnOperatorsWords(t *testing.T) {
	j := New(Config{Stream: jetstream.StreamConfig{Name: "log"}})
	refusal := func(code jetstream.ErrorCode) error {
		return fmt.Errorf("nats: %w", &jetstream.APIError{ErrorCode: code})
	}
	for cause, want := range map[error]string{
		context.DeadlineExceeded:      "most of its servers",
		nats.ErrTimeout:               "most of its servers",
		nats.ErrNoResponders:          "most of its servers",
		jetstream.ErrNoStreamResponse: "most of its servers",
		refusal(10008):                "most of its servers",
		refusal(10158):                "most of its servers",
		nats.ErrReconnectBufExceeded:  "no connection to NATS",
		errors.New("something else"):  "something else",
	} {
		if got := j.outOfReach(cause).Error(); !strings.Contains(got, want) {
			t.Errorf("%v is told as %q, want %q in it", cause, got, want)
		}
	}
}

// A program that sends in process would take that for the end of its own context.
func TestARequestsTimeOutIsNotPassedOn(t *testing.T) {
	if err := New(Config{}).outOfReach(context.DeadlineExceeded); errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("%v matches context.DeadlineExceeded", err)
	}
}
