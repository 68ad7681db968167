package door

import (
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/hermod-broker/hermod/internal/wire"
)

// ReadAll is [io.ReadAll], or stands in for it. A [wire.Error] from it refuses the request.
type ReadAll func(io.Reader) ([]byte, error)

// ReadBody returns a POST's body unpacked, which is what the limit applies to.
func ReadBody(w http.ResponseWriter, r *http.Request, limit int, readAll ReadAll) ([]byte, error) {
	read := readPlain
	switch contentCodings(r) {
	case "":
		if r.ContentLength > int64(limit) {
			return nil, wire.Errorf(wire.TooLarge, "the body is %d bytes long; the limit is %d", r.ContentLength, limit)
		}
	case "gzip", "x-gzip":
		read = readGzip
	default:
		w.Header().Set("Accept-Encoding", "gzip")
		return nil, ErrEncoding
	}
	body, err := read(w, r.Body, int64(limit), readAll)
	if err != nil {
		return nil, err
	}
	// The deadline was for the body, and must not cancel the wait for the log.
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	return body, nil
}

// contentCodings lists those that change the body, in lower case and with commas between.
func contentCodings(r *http.Request) string {
	var codings []string
	for _, list := range r.Header["Content-Encoding"] {
		for coding := range strings.SplitSeq(strings.ToLower(list), ",") {
			if coding = strings.TrimSpace(coding); coding != "" && coding != "identity" {
				codings = append(codings, coding)
			}
		}
	}
	return strings.Join(codings, ",")
}

func readPlain(w http.ResponseWriter, from io.ReadCloser, limit int64, readAll ReadAll) ([]byte, error) {
	body, err := readAll(http.MaxBytesReader(w, from, limit))
	return body, refusal(err, limit, "was cut short or came too slowly")
}

func readGzip(w http.ResponseWriter, from io.ReadCloser, limit int64, readAll ReadAll) (body []byte, err error) {
	// Packing makes noise a little longer. A bound is still needed, since empty blocks unpack to nothing.
	unpacked, err := gzip.NewReader(http.MaxBytesReader(w, from, limit+limit/64+1024))
	if err == nil {
		body, err = readAll(http.MaxBytesReader(w, unpacked, limit))
	}
	return body, refusal(err, limit, "is not the gzip that its Content-Encoding says, was cut short or came too slowly")
}

func refusal(err error, limit int64, otherwise string) error {
	if _, ours := errors.AsType[*wire.Error](err); ours || err == nil {
		return err
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return wire.Errorf(wire.TooLarge, "the body is longer than the limit of %d bytes", limit)
	}
	return wire.Errorf(wire.BadRequest, "the body %s, so nothing was sent", otherwise)
}
