package e2e_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/backend/memory"
	bt "github.com/hermod-broker/hermod/internal/dev/brokertest"
)

type batchItem struct {
	To     string `json:"to"`
	Body   string `json:"body"`
	Binary bool   `json:"binary,omitempty"`
}

type batchResult struct{ ID, Code, Message string }

func batchOf(items ...batchItem) string {
	text, err := json.Marshal(items)
	if err != nil {
		panic(err)
	}
	return string(text)
}

func resultsOf(t *testing.T, got bt.Response, count int) (results []batchResult) {
	t.Helper()
	if err := json.Unmarshal([]byte(got.Body), &results); err != nil || got.Status != http.StatusOK || len(results) != count {
		t.Fatalf("got %d %.300q, want %d results: %v", got.Status, got.Body, count, err)
	}
	for i, r := range results {
		if (r.ID == "") == (r.Code == "") || (r.Code == "") != (r.Message == "") {
			t.Fatalf("result %d is %+v, want an id, or a code and a message", i, r)
		}
	}
	return results
}

func postBatch(t *testing.T, b *bt.Broker, items ...batchItem) []batchResult {
	t.Helper()
	return resultsOf(t, b.Do(http.MethodPost, "/multi", batchOf(items...)), len(items))
}

func expectCodes(t *testing.T, results []batchResult, codes ...string) {
	t.Helper()
	if !slices.EqualFunc(results, codes, func(r batchResult, code string) bool { return r.Code == code }) {
		t.Errorf("got %+v, want the codes %q", results, codes)
	}
}

func TestABatchSendsOnEveryRouteInOrder(t *testing.T) {
	bt.Run(t, hermod.Options{}, func(t *testing.T, b *bt.Broker) {
		subscriber, member, puller := b.Dial("/sub/a?meta=1"), b.Dial("/bus/a"), b.Dial("/pull/a")
		subscriber.ExpectEnvelope("/multi/hello")
		subscriber.ExpectEnvelope("/multi/ok/sub/a")
		var items []batchItem
		for round := range 20 {
			for _, to := range []string{"/pub/a/x", "/pub/a/y", "/push/a", "/bus/a", "/push/b", "/set/a"} {
				items = append(items, batchItem{To: to, Body: fmt.Sprintf("é \"%d\"\r\n", round)})
			}
		}
		results := postBatch(t, b, items...)
		for i, result := range results {
			switch it := items[i]; it.To {
			case "/pub/a/x", "/pub/a/y":
				if got := subscriber.ExpectEnvelope("/sub/a", "id", result.ID, "topic", it.To[len("/pub/"):]); got.Body != it.Body {
					t.Fatalf("got %+v for %+v", got, it)
				}
			case "/bus/a":
				member.Expect(it.Body)
			case "/push/a":
				puller.Expect(it.Body)
			}
		}
		if got, want := b.Do(http.MethodGet, "/get/a", ""), results[len(items)-1].ID; got.Header.Get("Hermod-Id") != want {
			t.Errorf("the value is %+v, want the last that was set, %s", got, want)
		}
	})
}

func TestABatchKeepsTheTypesOfBodies(t *testing.T) {
	bt.Run(t, hermod.Options{}, func(t *testing.T, b *bt.Broker) {
		subscriber := b.Dial("/sub/a")
		got := b.Do(http.MethodPost, "/multi", gzipped(`[{"binary":true,"to":"/pub/a","body":"/wA="}, {"to":"/pub/a","body":"/wA="}, {"to":"/pub/a"}]`),
			"Content-Encoding", "gzip")
		expectCodes(t, resultsOf(t, got, 3), "", "", "")
		expectHeaders(t, "the answer", got.Header, "Content-Type", "application/json", "X-Content-Type-Options", "nosniff")
		for _, want := range []bt.Message{{Data: "\xff\x00", Binary: true}, {Data: "/wA="}, {}} {
			if got := subscriber.Read(); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		}
		resultsOf(t, b.Do(http.MethodPost, "/multi", " [ ]\n"), 0)
	})
}

func TestABadItemOfABatchFailsAlone(t *testing.T) {
	bt.Run(t, hermod.Options{MaxPost: 8}, func(t *testing.T, b *bt.Broker) {
		subscriber := b.Dial("/sub/a")
		b.Post("/set/taken", "x")
		for _, c := range []struct{ item, code, cause string }{
			{`{"to":"/pub/a","body":"123456789"}`, "too_large", "the limit is 8"},
			{`{"to":"/set/taken?if=none","body":"x"}`, "conflict", ""},
			{`{"to":"/push/a?tries=0"}`, "bad_request", "tries"},
			{`{"to":"/pub/%zz"}`, "bad_request", "percent"},
			{`{"to":"/pub/\u0000"}`, "bad_request", ""},
			{`{"to":"/sub/a"}`, "not_found", "/pub/TOPIC"},
			{`{"to":"/call/a?key=k"}`, "not_found", "/pub/TOPIC"},
			{`{"to":"/multi/stop/sub/a"}`, "not_found", "/pub/TOPIC"},
			{`{"body":"x"}`, "bad_request", "needs a to"},
			{`{"to":"/pub/a","body":{"n":1}}`, "bad_request", "body must be a string"},
			{`{"to":"/pub/a","body":"?","binary":true}`, "bad_request", "base64"},
			{`{"to":"/pub/a","binary":1}`, "bad_request", "true or false"},
			{`{"to":"/pub/a","data":"x"}`, "bad_request", `"data"`},
			{`["/pub/a"]`, "bad_request", "an object"},
		} {
			results := resultsOf(t, b.Do(http.MethodPost, "/multi", `[{"to":"/pub/a","body":"before"},`+c.item+`,{"to":"/pub/a","body":"after"}]`), 3)
			if expectCodes(t, results, "", c.code, ""); !strings.Contains(results[1].Message, c.cause) {
				t.Errorf("%s: got %+v, want %q", c.item, results[1], c.cause)
			}
			subscriber.Expect("before", "after")
		}
		expectCodes(t, postBatch(t, b, batchItem{To: "/set/new?if=none"}, batchItem{To: "/set/new?if=none"}, batchItem{To: "/set/new?delete=1"}), "", "conflict", "")
	})
}

func TestAMalformedBatchSendsNothing(t *testing.T) {
	const good = `[{"to":"/pub/a","body":"refused"}`
	bt.Run(t, hermod.Options{}, func(t *testing.T, b *bt.Broker) {
		subscriber := b.Dial("/sub/a")
		for text, cause := range map[string]string{
			"": "empty", good[1:]: "a JSON array", good: "unexpected EOF", good + ",]": "at byte 33", good + "]x": "goes on after",
			good + `,{"body":"\ud83d"}]`: "surrogate", good + ",{\"body\":\"\xff\"}]": "UTF-8", good + `,{"to":"a","to":"b"}]`: "duplicate",
			good + "," + strings.Repeat("[", 20_000): "depth",
		} {
			expectRefusal(t, cause, b.Do(http.MethodPost, "/multi", text), http.StatusBadRequest, "bad_request", cause)
		}
		got := b.Do(http.MethodPost, "/multi", good+strings.Repeat(",{}", 10_000)+"]")
		expectRefusal(t, "too many items", got, http.StatusRequestEntityTooLarge, "too_large", "10000")
		got = b.Do(http.MethodPost, "/multi", gzipped(good+strings.Repeat(" ", 16<<20)+"]"), "Content-Encoding", "gzip")
		expectRefusal(t, "too many bytes", got, http.StatusRequestEntityTooLarge, "too_large", "16777216")
		b.Post("/pub/a", "marker")
		subscriber.Expect("marker")
	})
}

func TestTheLargestBatchArrivesInOrder(t *testing.T) {
	bt.Run(t, hermod.Options{}, func(t *testing.T, b *bt.Broker) {
		subscriber, items := b.Dial("/sub/a"), make([]batchItem, 10_000)
		for i := range items {
			items[i] = batchItem{To: "/pub/a/" + strconv.Itoa(i%7), Body: fmt.Sprintf("%300d", i)}
		}
		ids := make(map[string]bool)
		for i, result := range postBatch(t, b, items...) {
			subscriber.Expect(items[i].Body)
			ids[result.ID] = true
		}
		if len(ids) != len(items) {
			t.Errorf("got %d different ids", len(ids))
		}
	})
}

func TestKeysInABatchAreThoseOfSinglePosts(t *testing.T) {
	bt.Run(t, hermod.Options{}, func(t *testing.T, b *bt.Broker) {
		for _, to := range []string{"/pub/a", "/bus/a", "/push/a", "/set/a"} {
			single := b.Post(to+"?key=1", "x")
			got := postBatch(t, b, batchItem{To: to + "?key=1"}, batchItem{To: to + "?key=2"}, batchItem{To: to + "?key=2"})
			if got[0].ID != single || got[1].ID == single || got[1] != got[2] {
				t.Errorf("%s: got %+v after %s", to, got, single)
			}
		}
	})
}

func TestTheKeyOfABatchKnowsOnlyTheSameBatchAgain(t *testing.T) {
	bt.Run(t, hermod.Options{}, func(t *testing.T, b *bt.Broker) {
		subscriber := b.Dial("/sub/a")
		post := func(items ...batchItem) []batchResult {
			return resultsOf(t, b.Do(http.MethodPost, "/multi", batchOf(items...), "Idempotency-Key", "k"), len(items))
		}
		one, two := batchItem{To: "/pub/a", Body: "1"}, batchItem{To: "/pub/a", Body: "2"}
		if first, again := post(one, one, two), post(one, one, two); !slices.Equal(first, again) {
			t.Errorf("got %+v, and then %+v", first, again)
		}
		post(two)
		b.Post("/pub/a", "marker")
		subscriber.Expect("1", "1", "2", "2", "marker")
	})
}

func TestEachItemOfABatchNeedsItsOwnGrant(t *testing.T) {
	t.Parallel()
	b := bt.Start(t, withJWT(t, hermod.Options{Public: []string{"/pub/open"}}))
	text := batchOf(batchItem{To: "/pub/a"}, batchItem{To: "/pub/b"}, batchItem{To: "/pub/open"}, batchItem{To: "/push/a?token=" + signedFor("fry", "/")})
	expectCodes(t, resultsOf(t, b.Do(http.MethodPost, "/multi", text, bearing(signedFor("leela", "/pub/a"))...), 4), "", "forbidden", "", "forbidden")
	expectCodes(t, resultsOf(t, b.Do(http.MethodPost, "/multi", text), 4), "unauthorized", "unauthorized", "", "unauthorized")
}

func TestEachItemOfABatchCountsAgainstTheRate(t *testing.T) {
	bt.Bubble(t, hermod.Options{Open: true, MaxRate: 2}, func(t *testing.T, b *bt.Broker) {
		post := func(codes ...string) {
			t.Helper()
			w, text := httptest.NewRecorder(), batchOf(slices.Repeat([]batchItem{{To: "/pub/a"}}, len(codes))...)
			b.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/multi", strings.NewReader(text)))
			expectCodes(t, resultsOf(t, bt.Response{Status: w.Code, Body: w.Body.String()}, len(codes)), codes...)
		}
		post("", "", "too_many", "too_many")
		time.Sleep(time.Second / 2)
		post("", "too_many")
	})
}

// failsOnce is a back end whose first append fails.
type failsOnce struct {
	backend.Backend
	failed atomic.Bool
}

func (f *failsOnce) Append(messages []backend.Message, done backend.Done) {
	if f.failed.Swap(true) {
		f.Backend.Append(messages, done)
	} else {
		done(0, errors.New("the disk is away"))
	}
}

func TestNoItemOfABatchOvertakesOneThatIsToBeRepeated(t *testing.T) {
	t.Parallel()
	b := bt.StartNodes(t, hermod.Options{}, &failsOnce{Backend: memory.New()})[0]
	subscriber := b.Dial("/sub/a")
	items := []batchItem{{To: "/pub/a", Body: "1"}, {To: "/push/a"}, {To: "/pub/a", Body: "2"}}
	expectCodes(t, postBatch(t, b, items...), "unavailable", "", "unavailable")
	expectCodes(t, postBatch(t, b, items[0], items[2]), "", "")
	subscriber.Expect("1", "2")
}
