package linkwire

import (
	"bytes"
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire"
)

// samples has every kind of frame, with every field in use.
func samples() []Frame {
	id, far := backend.ID{Seq: 7, Mark: 9}, backend.ID{Seq: 1<<64 - 1, Mark: 1<<64 - 1}
	sent := backend.Message{Topic: "a/b", Body: []byte("é"), From: "leela", Time: -1, Peer: 3, Key: backend.Key{1}, Bus: true, Binary: true, MostFailures: 4, DelayMillis: 5,
		Call: &backend.CallTerms{Guest: backend.Key{2}, Wait: time.Second, Keep: time.Hour}}
	first, second := sent, backend.Message{ID: far, Topic: "c", Body: []byte{}}
	first.ID = id
	refusal := Refusal{wire.TooLarge, "too large"}
	jobs := []backend.JobInfo{{Job: backend.Job{Message: first, Reason: "r"}, Taken: true, Delayed: true}}
	claim := backend.Claim{Queue: "q", ID: id, Try: 1, Turn: 5, Hold: backend.Hold{Worker: 2, Linger: 3, Timeout: 4}}
	name := backend.CallName{Key: backend.Key{1}, Own: true, Guest: true, Job: id}
	call := backend.Call{Job: id, Time: 1, End: backend.Failed, EndTime: 2, Try: 3, Result: backend.Result{Body: "r", Binary: true, Parts: 4, Counted: true}}
	return []Frame{
		new(Beat), &Keep{1, claim}, &Resume{2}, &Follow{id}, &Send{1, []backend.Message{sent, sent}, 2}, &Locate{1, []backend.ID{far, id}},
		&Want{"q", 2}, &Halt{"q"}, &Verdict{1, backend.Verdict{Outcome: backend.Bury, Delay: time.Second, Queue: "q", Suspect: true, Reason: "r", Hold: claim.Hold, Answered: true, Result: call.Result}}, &Purge{1, "q"}, &List{1}, new(Leave),

		&Status{[]Hop{{"a#1", "http://b"}}, "trouble", 5, []string{"ai"}}, &Begin{id, 3, true}, &Record{time.Minute, []backend.Message{first, second}},
		&Miss{backend.Gap{Seq: 1, Time: -2}}, &Advance{id}, new(CaughtUp), &Stored{1, 2, []backend.ID{far, id, {}}, refusal},
		&Located{1, []backend.Standing{backend.Known}}, &Job{1, backend.Job{Message: first, Tries: 2, Excused: 1, Suspect: true, Waited: true, Buried: true}},
		&Halted{"q"}, &Settled{true, true}, &Report{1, 2, []backend.QueueInfo{{Name: "q", Waiting: 1, Bytes: 2, Taken: 3, Delayed: 4, Oldest: 5}}, true, jobs, true, refusal},

		&Part{[]byte("p")}, &Write{1, []backend.TableWrite{{Item: []byte("i"), Binding: true}}}, &Written{1, []Outcome{{far, refusal}, {ID: id}}},

		&Signal{[]byte("s")},

		&Cancel{1, "q", id, "leela"}, &Requeue{1, "q/dead", "q", id}, &Browse{1, "q", 2, 3, 4},
		&Reserve{claim}, &WatchCall{1, name}, &UnwatchCall{1}, &CancelCall{1, name}, &CallState{1, call, refusal},
		&Greet{1}, &Claim{1, claim},
		&Claimed{Ref: 1, Lease: 2, Claimed: backend.Claimed{Job: &jobs[0].Job, Timeout: 3, Turn: 4, Answered: true, Unreserved: true}, Refusal: refusal},
	}
}

func TestEveryFrameSurvivesAndWaitsForItsEnd(t *testing.T) {
	if len(samples()) != len(blanks) {
		t.Fatalf("there are %d samples of %d kinds", len(samples()), len(blanks))
	}
	for _, want := range samples() {
		data := Append(nil, Log, want)
		if on, got, rest, err := Parse(append(data, "rest"...), nil); on != Log || !reflect.DeepEqual(got, want) || string(rest) != "rest" {
			t.Errorf("got %+v, %q and %v, want %+v", got, rest, err, want)
		}
		for cut := range data {
			if _, got, rest, err := Parse(data[:cut], nil); got != nil || len(rest) != cut || err != nil {
				t.Errorf("%d bytes of %T gave %+v, %v", cut, want, got, err)
			}
		}
	}
}

func TestMalformedFrames(t *testing.T) {
	for name, data := range map[string][]byte{
		"shorter than its header": {5, 0, 0, 0, 0, 0},
		"too long":                {1, 0, 0, 2, 0, 0},
		"of no kind":              {6, 0, 0, 0, byte(len(blanks)), 0},
		"with a field missing":    {6, 0, 0, 0, byte(kindKeep), 0},
		"with bytes to spare":     {7, 0, 0, 0, byte(kindBeat), 0, 0},
		"with a false count":      {10, 0, 0, 0, byte(kindRecord), 0, 0, 0xff, 0xff, 1},
	} {
		if _, f, _, err := Parse(data, nil); f != nil || !errors.Is(err, ErrMalformed) {
			t.Errorf("a frame %s gave %+v, %v", name, f, err)
		}
	}
}

func TestOnlyARepeatHasTheSameKeys(t *testing.T) {
	seen := map[backend.Key]int{}
	for _, f := range []Send{{Ref: 1, Salt: 1}, {Ref: 2, Salt: 1}, {Ref: 1, Salt: 2}, {Ref: 1, Salt: 1}} {
		f.Messages = []backend.Message{{}, {}, {Key: backend.Key{9}}}
		f.FillKeys()
		for _, m := range f.Messages {
			seen[m.Key]++
		}
	}
	if len(seen) != 7 || seen[backend.Key{9}] != 4 {
		t.Errorf("got the keys %v, want six new ones and the client's own", seen)
	}
}

func FuzzParse(f *testing.F) {
	for _, sample := range samples() {
		f.Add(Append(nil, Log, sample))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, frame, _, _ := Parse(data, nil)
		if frame == nil {
			return
		}
		written := Append(nil, Log, frame)
		if _, again, rest, err := Parse(written, nil); !reflect.DeepEqual(again, frame) || len(rest) > 0 {
			t.Fatalf("%+v came back as %+v, %v", frame, again, err)
		}
		record, ok := frame.(*Record)
		if !ok || len(record.Messages) == 0 {
			return
		}
		var (
			apart []*backend.Message
			room  int
		)
		for i := range record.Messages {
			apart, room = append(apart, &record.Messages[i]), room+MessageSize(&record.Messages[i])
		}
		written = AppendRecord(nil, Log, record.Age, apart)
		for _, m := range apart {
			m.Key = backend.Key{}
		}
		if !bytes.Equal(written, Append(nil, Log, record)) || len(written) > room {
			t.Fatalf("AppendRecord wrote %d bytes, within %d, that are not %+v", len(written), room, record)
		}
	})
}
