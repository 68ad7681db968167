// Package batch is the door for POST /multi: many sends in one request, each judged and
// answered as a POST of its own would be.
package batch

import (
	"crypto/sha256"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/door"
	"github.com/hermod-broker/hermod/internal/wire"
)

const (
	mostItems = 10_000
	mostBytes = 16 << 20

	writeTimeout = time.Minute
)

// Door is ready at its zero value, and safe for concurrent use.
type Door struct{ budget budget }

// Serve sends the request's items and answers with their results, or returns why it sent none.
func (d *Door) Serve(b *door.Broker, w http.ResponseWriter, req *door.Request) error {
	if err := b.Guard.PermitSome(req.Who); err != nil { // so that a stranger's body is never read
		return err
	}
	if err := req.SetKey(req.HTTP.Header.Get("Idempotency-Key")); err != nil {
		return err
	}
	share := share{budget: &d.budget}
	defer share.release()
	text, err := door.ReadBody(w, req.HTTP, mostBytes, share.readAll)
	if err != nil {
		return err
	}
	items, err := parse(text)
	if err != nil {
		return err
	}

	s := newSending(b.Hub, req, items)
	if req.Key != "" {
		s.keyPrefix = keyPrefix(req.Key, text)
	}
	if err := s.run(req.HTTP.Context()); err != nil {
		return err
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)) // not every writer has deadlines
	door.WriteJSONText(w, s.results())
	return nil
}

// keyPrefix begins the keys that an Idempotency-Key gives to items without one. It depends on the whole
// batch, or the failed items, if they were sent again by themselves, would pass for repeats of the first ones.
func keyPrefix(key string, text []byte) string {
	sum := sha256.Sum256(text)
	return key + string(sum[:])
}

// results counts the refusals too.
func (s *sending) results() []byte {
	text := append(make([]byte, 0, len(s.items)*(len(`{"id":""},`)+backend.MaxIDLength)+len("[]\n")), '[')
	for i := range s.items {
		if i > 0 {
			text = append(text, ',')
		}
		if refusal := s.items[i].refusal; refusal != nil {
			s.hub.CountRefusal(refusal.Code)
			text = appendRefusal(text, refusal)
		} else {
			text = append(s.messages[i].ID.Append(append(text, `{"id":"`...)), `"}`...)
		}
	}
	return append(text, "]\n"...)
}

func appendRefusal(dst []byte, refusal *wire.Error) []byte {
	dst = strconv.AppendQuote(append(dst, `{"code":`...), string(refusal.Code))
	dst, _ = jsontext.AppendQuote(append(dst, `,"message":`...), refusal.Cause) // what is not UTF-8 is replaced
	return append(dst, '}')
}
