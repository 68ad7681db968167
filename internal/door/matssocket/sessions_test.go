package matssocket

import (
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hermod-broker/hermod/backend"
)

func show(s *Sessions, seq uint64, text string) {
	s.Note(&backend.Message{ID: backend.ID{Seq: seq, Mark: 0xa}, Body: []byte(text)}, 0)
}

func TestRecordsOfVersionOneAreRead(t *testing.T) {
	var s Sessions
	for i, text := range []string{
		`{"matssocket":1,"op":"add","session":"headless","epoch":5,"topics":{"a":"here"}}`,
		`{"matssocket":1,"op":"set","session":"k","epoch":5,"user":"u","topics":{"a":"a-1","b":"","c":"here"}}`,
		`{"matssocket":1,"op":"add","session":"k","epoch":5,"topics":{"d":"here"}}`,
		`{"matssocket":1,"op":"remove","session":"k","epoch":5,"topics":{"c":""}}`,
		`{"matssocket":1,"op":"set","session":"k","epoch":4,"topics":{"superseded":""}}`,
		`{"another door":1,"op":"end","session":"k"}`,
		`not JSON`,
	} {
		show(&s, uint64(i+1), text)
	}
	want := map[string]backend.ID{"a": {Seq: 1, Mark: 0xa}, "b": {}, "d": {Seq: 3, Mark: 0xa}}
	if got := s.find("k"); !maps.Equal(got.topics, want) || got.user != "u" || got.doubtful || s.has("headless") {
		t.Errorf("got %+v, want the topics %v and no other session", got, want)
	}
	if show(&s, 9, `{"matssocket":1,"op":"end","session":"k"}`); s.has("k") || s.bytes != 0 || s.byUser.Len() != 0 {
		t.Errorf("an ended session has left %d bytes and %d users", s.bytes, s.byUser.Len())
	}
}

func TestASessionIsInDoubtUntilItIsSetAgain(t *testing.T) {
	for _, text := range []string{
		`{"matssocket":2,"op":"set","session":"k","epoch":6}`,
		`{"matssocket":1,"op":"add","session":"k","epoch":6,"topics":[]}`,
		`{"matssocket":1,"op":"add","session":"k","epoch":7,"topics":{"a":""}}`,
	} {
		var s Sessions
		show(&s, 1, `{"matssocket":1,"op":"set","session":"k","epoch":6}`)
		if show(&s, 2, text); !s.find("k").doubtful {
			t.Errorf("%s left the session trusted", text)
		}
		if show(&s, 3, `{"matssocket":1,"op":"set","session":"k","epoch":7}`); s.find("k").doubtful {
			t.Errorf("after %s, a set did not help", text)
		}
	}
}

// Were its claim taken for new, a session from a node whose clock is ahead could never resume here.
func TestAnAnswerDatesItsEpochByTheAskersClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var teller, asker Sessions
		show(&teller, 1, `{"matssocket":1,"op":"set","session":"k","epoch":9000000000000000}`)
		claimed := time.Now()
		time.Sleep(time.Minute)

		answer := make(chan *session, 1)
		asker.questions.Set("q", answer)
		show(&teller, 2, `{"matssocket":1,"op":"ask","session":"k","question":"q"}`)
		tell := teller.answer(&record{Session: "k", Question: "q"})
		tell.Version = recordVersion
		text, _ := json.Marshal(tell)
		if show(&asker, 3, string(text)); !(<-answer).claimed.Equal(claimed) {
			t.Errorf("%s does not date the epoch a minute back", text)
		}
	})
}

func TestSessionsAreBoundedForEachUserAndInAll(t *testing.T) {
	var s Sessions
	set := func(key, user string) {
		show(&s, 1, fmt.Sprintf(`{"matssocket":1,"op":"set","session":%q,"user":%q}`, key, user))
	}
	const perUser, inAll = mostBytesPerUser / sessionCost, mostBytes / sessionCost
	set("other", "leela")
	for i := range perUser + 1 {
		if set("b"+strconv.Itoa(i), "bender"); i == perUser/2 {
			set("b0", "bender")
		}
	}
	if !s.has("other") || !s.has("b0") || s.has("b1") || s.byKey.Len() != perUser+1 {
		t.Errorf("%d sessions are left, want all but the flooding user's stalest", s.byKey.Len())
	}
	for i := range inAll {
		set(strconv.Itoa(i), "")
	}
	if s.has("0") || !s.has("other") || s.byKey.Len() != inAll {
		t.Errorf("%d sessions of %d users are left, want %d, and the stalest anonymous ones gone", s.byKey.Len(), s.byUser.Len(), inAll)
	}
}

func TestAFloodOfLargeSessionsPushesOutOnlyItsOwnKind(t *testing.T) {
	large := map[string]string{strings.Repeat("x", 1<<20): ""}
	for _, userOf := range []func(int) string{func(int) string { return "" }, strconv.Itoa} {
		var s Sessions
		show(&s, 1, `{"matssocket":1,"op":"set","session":"small","topics":{"a":""}}`)
		for i := range 2 * mostBytes >> 20 {
			flood := &session{key: strconv.Itoa(i)}
			flood.apply(&record{Op: opSet, User: userOf(i), Topics: large}, backend.ID{}, time.Now())
			s.keep(flood)
		}
		if !s.has("small") || s.has("0") || s.bytes > mostBytes {
			t.Errorf("%d bytes are left, the small session: %t, the flood's first: %t", s.bytes, s.has("small"), s.has("0"))
		}
	}
}
