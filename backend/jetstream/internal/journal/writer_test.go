package journal

import (
	"errors"
	"testing"
)

func TestSeriesEndsAtAFailureBetweenItsItems(t *testing.T) {
	j := New(Config{})
	series := j.Series()
	if err := series.TryWrite([]byte("first"), Unheeded); err != nil {
		t.Fatal(err)
	}
	j.giveUp(errors.New("overdue"))
	if series.TryWrite([]byte("second"), Unheeded) == nil {
		t.Error("an item was queued behind the failed one")
	}
	if err := j.Series().TryWrite([]byte("first"), Unheeded); err != nil {
		t.Errorf("a new series: %v", err)
	}
}
