package load

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
)

// overheard keeps the messages that it gets.
type overheard struct {
	Events
	messages *[]string
}

func (o overheard) Receive(_ *Conn, message []byte) error {
	*o.messages = append(*o.messages, string(message))
	return nil
}

func hearEvents(answer string, readSize int) (messages []string, err error) {
	g := newGenerator(Options{
		URL: &url.URL{}, Protocol: overheard{messages: &messages}, Scenario: Scenario{Kind: Idle, Topics: 1, Subscribers: 1, Size: 128},
	}, nil)
	for p := range slices.Chunk([]byte(answer), readSize) {
		g.subscribers[0].received(p)
	}
	return messages, g.err
}

const (
	streamHead  = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
	chunkedHead = streamHead + "Transfer-Encoding: chunked\r\n\r\n"
)

func TestEventsAreReadWhereverChunksAndReadsEnd(t *testing.T) {
	const body = "id: 0\n\nevent: ok\ndata: 1\n\nid: 2\ndata: one\n\n: comment\ndata:two\ndata:  lines\n\ndata: unfinished\n"
	answers := []string{streamHead + "Connection: close\r\n\r\n" + body}
	for size := range len(body) {
		answer := []byte(chunkedHead)
		for chunk := range slices.Chunk([]byte(body), size+1) {
			answer = fmt.Appendf(answer, "%x\r\n%s\r\n", len(chunk), chunk)
		}
		answers = append(answers, string(answer))
	}
	for _, answer := range answers {
		for _, readSize := range []int{1, 2, 7, len(answer)} {
			if got, err := hearEvents(answer, readSize); err != nil || !slices.Equal(got, []string{"one", "two\n lines"}) {
				t.Fatalf("%q in reads of %d: %q, %v", answer, readSize, got, err)
			}
		}
	}
}

func TestBrokenEventStreamsAreNamed(t *testing.T) {
	for answer, want := range map[string]string{
		chunkedHead + "0\r\n\r\n":             "the server closed it",
		chunkedHead + "data: 1\n":             "not the size of a chunk",
		chunkedHead + strings.Repeat("0", 99): "not the size of a chunk",
		"HTTP/1.1 200 OK\r\n\r\n":             "the server answered 200 OK",
	} {
		if _, err := hearEvents(answer, len(answer)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("after %q: %v; want %q", answer, err, want)
		}
	}
}
