package e2e_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hermod-broker/hermod"
	bt "github.com/hermod-broker/hermod/internal/dev/brokertest"
)

type historyPage struct {
	t        testing.TB
	Messages []struct {
		ID, Topic, Body string
		TS              int64
		Binary          bool
	}
	Next, Lost    string
	More, Partial bool
}

func history(t testing.TB, b *bt.Broker, target string) historyPage {
	t.Helper()
	page, answer := historyPage{t: t}, b.Do(http.MethodGet, target, "")
	if err := json.Unmarshal([]byte(answer.Body), &page); err != nil || page.Messages == nil || page.Next == "" {
		t.Fatalf("GET %s gives %.200q", target, answer.Body)
	}
	return page
}

// has wants those ids, and of the words more, partial, expired and reset just the given ones.
func (p historyPage) has(marks string, ids ...string) historyPage {
	p.t.Helper()
	var gotIDs []string
	for _, m := range p.Messages {
		gotIDs = append(gotIDs, m.ID)
	}
	got := strings.Fields(map[bool]string{true: "more "}[p.More] + map[bool]string{true: "partial "}[p.Partial] + p.Lost)
	if !slices.Equal(gotIDs, ids) || !slices.Equal(got, strings.Fields(marks)) {
		p.t.Fatalf("got %v %v, want %v [%s]", gotIDs, got, ids, marks)
	}
	return p
}

func TestHistoryPagesForwardsAndBackwards(t *testing.T) {
	for name, logs := range map[string]map[string]hermod.LogOptions{"default log": nil, "named log": {"chat": {}}} {
		t.Run(name, func(t *testing.T) {
			bt.Run(t, hermod.Options{Logs: logs}, func(t *testing.T, b *bt.Broker) {
				start := history(t, b, "/sub/chat?last=0").has("").Next
				ids := postNumbered(b, "/pub/chat/1", 5, 10)
				other := b.Post("/pub/chat/2", "\xff", "Content-Type", "application/octet-stream")
				b.Post("/bus/chat/1", "not for /sub")

				page := history(t, b, "/sub/chat/1?limit=2&after="+start).has("more", ids[:2]...)
				page = history(t, b, "/sub/chat/1?limit=3&after="+page.Next).has("", ids[2:]...)
				history(t, b, "/sub/chat/1?after="+page.Next).has("")
				history(t, b, "/sub/chat?latest=1").has("", ids[4], other)

				newest := history(t, b, "/sub/chat?last=2&limit=1").has("more", ids[4], other)
				history(t, b, "/sub/chat?last=3&before="+ids[4]).has("more", ids[1:4]...)
				history(t, b, "/sub/chat?last=3&before="+ids[1]).has("", ids[0])
				history(t, b, "/sub/chat?last=6").has("", append(ids, other)...)
				if m := newest.Messages[1]; m.Topic != "chat/2" || !m.Binary || m.Body != "/w==" || m.TS == 0 {
					t.Errorf("a binary item is %+v", m)
				}

				live := b.Post("/pub/chat/1", "live")
				followOnMulti(t, b, "/sub/chat", "after="+newest.Next).gets(live).ok(live)
			})
		})
	}
}

func TestHistoryOwnsUpToLoss(t *testing.T) {
	bt.Bubble(t, hermod.Options{}, func(t *testing.T, b *bt.Broker) {
		began := millisNow()
		old := postNumbered(b, "/pub/a", 2, 10)
		time.Sleep(6 * time.Minute)
		since, kept := millisNow(), postNumbered(b, "/pub/a", 2, 10)

		history(t, b, "/sub/a?after="+old[0]).has("expired", kept...)
		history(t, b, "/sub/a?after="+old[1]).has("", kept...)
		history(t, b, "/sub/a?after=1-1").has("reset", kept...)
		history(t, b, "/sub/a?since="+since).has("", kept...)
		history(t, b, "/sub/a?since="+began).has("expired", kept...)
		history(t, b, "/sub/a?since=1").has("reset", kept...)
		history(t, b, "/sub/a?last=2").has("", kept...)
		history(t, b, "/sub/a?last=3").has("partial", kept...)
		empty := history(t, b, "/sub/a?last=1&before="+kept[0]).has("partial")
		history(t, b, "/sub/a?after="+empty.Next).has("", kept...)
		history(t, b, "/sub/a?last=1&before=1-1").has("reset")
	})
}

func TestAPageOfHistoryHasABoundInBytes(t *testing.T) {
	bt.Run(t, hermod.Options{}, func(t *testing.T, b *bt.Broker) {
		start := history(t, b, "/sub/a?last=0").Next
		ids := postNumbered(b, "/pub/a", 6, 1<<20)
		history(t, b, "/sub/a?after="+start).has("more", ids[:4]...)
		history(t, b, "/sub/a?last=6").has("more", ids[2:]...)
	})
}

func TestHistoryOfABusLeavesOutAPeersOwn(t *testing.T) {
	bt.Run(t, hermod.Options{}, func(t *testing.T, b *bt.Broker) {
		own, other := b.Post("/bus/a?client=me", "own"), b.Post("/bus/a", "other")
		history(t, b, "/bus/a?last=5").has("", own, other)
		history(t, b, "/bus/a?last=5&client=me").has("", other)
		history(t, b, "/bus/a?last=5&client=me&echo=1").has("", own, other)
	})
}

func TestABadRequestForHistoryNamesItsCause(t *testing.T) {
	bt.Run(t, hermod.Options{}, func(t *testing.T, b *bt.Broker) {
		for query, cause := range map[string]string{
			"": "after, since, last or latest", "last=1001": "at most 1000", "after=1-1&before=1-2": "before needs last",
			"last=1&before=%20": "before must be an id", "since=1&limit=0": "limit must be", "last=1&latest=1": "at most one",
		} {
			if got := b.Do(http.MethodGet, "/sub/a?"+query, ""); got.Status/100 != 4 || !strings.Contains(got.Body, cause) {
				t.Errorf("%q gives %d %s, want %q", query, got.Status, got.Body, cause)
			}
		}
		followAlone(t, b, "/sub/a", "limit=own&before=an+application's").position()
	})
}
