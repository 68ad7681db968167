package door

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/hermod-broker/hermod/backend"
)

// IDHeader carries the id of a message in an answer over HTTP.
const IDHeader = "Hermod-Id"

// KeyHeader carries the key of a call.
const KeyHeader = "Hermod-Key"

// WriteBody answers with a message's bare body, under a type that no browser will run.
func WriteBody(w http.ResponseWriter, m *backend.Message) {
	mediaType := "text/plain; charset=utf-8"
	if m.Binary {
		mediaType = "application/octet-stream"
	}
	setType(w, mediaType)
	w.Header().Set(IDHeader, m.ID.String())
	w.Header().Set("Content-Length", strconv.Itoa(len(m.Body)))
	_, _ = w.Write(m.Body) // a client that is gone needs no answer
}

// Item is a message in JSON, as `hermod listen --json` prints it.
type Item struct {
	ID string `json:"id"`
	TS int64  `json:"ts"`
	Content
}

// Content is the part of an item that a member has too.
type Content struct {
	Topic  string `json:"topic"`
	From   string `json:"from,omitempty"`
	Binary bool   `json:"binary,omitempty"`
	Body   string `json:"body"`
}

// ItemOf has a binary body in base64.
func ItemOf(m *backend.Message) Item {
	item := Item{m.ID.String(), m.Time, Content{Topic: m.Topic, From: m.From, Binary: m.Binary}}
	if m.Binary {
		item.Body = base64.StdEncoding.EncodeToString(m.Body)
	} else {
		item.Body = string(m.Body)
	}
	return item
}

// WriteJSON answers with a value that is made of strings, numbers and collections of them.
func WriteJSON(w http.ResponseWriter, value any) {
	setType(w, "application/json")
	_ = json.NewEncoder(w).Encode(value) // it fails only for a client that is gone
}

// WriteJSONText answers with what is JSON already.
func WriteJSONText(w http.ResponseWriter, text []byte) {
	setType(w, "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	_, _ = w.Write(text) // a client that is gone needs no answer
}

func setType(w http.ResponseWriter, mediaType string) {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
}
