// Package post is the door for sending one message with an HTTP POST, or with another method that its route takes.
package post

import (
	"io"
	"mime"
	"net/http"
	"unicode/utf8"

	"github.com/hermod-broker/hermod/internal/door"
)

// Serve sends the request's body and answers, or returns why not.
func Serve(b *door.Broker, w http.ResponseWriter, req *door.Request) error {
	if err := takeKey(req); err != nil {
		return err
	}
	if _, err := send(b, w, req); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html;charset=UTF-8") // as Mercury answers
	w.WriteHeader(http.StatusOK)
	return nil
}

func takeKey(req *door.Request) error {
	if key := req.HTTP.Header.Get("Idempotency-Key"); key != "" {
		return req.SetKey(key)
	}
	return nil
}

// send puts the message's id into the answer's header too.
func send(b *door.Broker, w http.ResponseWriter, req *door.Request) (id string, err error) {
	r := req.HTTP
	id, err = b.Hub.Send(r.Context(), req.Caller(), &req.Request, func() ([]byte, bool, error) {
		body, err := door.ReadBody(w, r, b.Hub.MaxPost(), io.ReadAll)
		return body, isBinary(r, body), err
	})
	if err == nil {
		w.Header().Set(door.IDHeader, id)
	}
	return id, err
}

// Cancel answers a DELETE that takes back a send, or returns why not.
func Cancel(b *door.Broker, w http.ResponseWriter, req *door.Request) error {
	if err := b.Hub.Cancel(req.HTTP.Context(), req.Caller(), &req.Request); err != nil {
		return err
	}
	w.WriteHeader(http.StatusOK)
	return nil
}

func isBinary(r *http.Request, body []byte) bool {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	return mediaType == "application/octet-stream" || !utf8.Valid(body)
}
