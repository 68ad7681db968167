package batch

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/hermod-broker/hermod/internal/wire"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`[]`, ` [ {"to":"/pub/a","body":"\u00e9\n"} , {"b\u006fdy":"/w==","binary":true,"to":"/set/a"} ] `, `[1,[{}],{"to":{}}]`,
		`[{"to":"a"},]`, `[{"to":"a",}]`, `[{"to":"a"}`, `[{"to"}]`, `[{1:2}]`, `[}`, `[{]`, `[][]`, `{}`, ``, `[{"body":"\ud800"}]`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		items, err := parse(text)
		if err != nil {
			if _, ok := errors.AsType[*wire.Error](err); !ok {
				t.Fatalf("%v has no code", err)
			}
			return
		}
		var elements []json.RawMessage
		if err := json.Unmarshal(text, &elements); err != nil || len(elements) != len(items) {
			t.Fatalf("got %d items, but encoding/json finds %d and %v", len(items), len(elements), err)
		}
		for i, it := range items {
			var want struct{ To, Body string }
			if err := json.Unmarshal(elements[i], &want); it.refusal == nil && (err != nil || it.to != want.To || !it.binary && string(it.body) != want.Body) {
				t.Fatalf("got %+v for %s", it, elements[i])
			}
		}
	})
}

func TestLargeBatchesShareABudgetAndSmallOnesNeedNone(t *testing.T) {
	var all budget
	take := func(size int) (*share, error) {
		s := &share{budget: &all}
		_, err := s.readAll(strings.NewReader(strings.Repeat("x", size)))
		return s, err
	}
	all.used.Store(budgetBytes - 10)
	fits, err := take(freeBytes + 10)
	if err != nil {
		t.Fatal(err)
	}
	over, err := take(freeBytes + 1)
	if !errors.Is(err, errBusy) {
		t.Errorf("past the budget: %v", err)
	}
	if _, err := take(freeBytes); err != nil {
		t.Errorf("a small batch: %v", err)
	}
	fits.release()
	over.release()
	if used := all.used.Load(); used != budgetBytes-10 {
		t.Errorf("%d bytes were not given back", used-(budgetBytes-10))
	}
}
