package matssocket

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/table"
)

// record is a session as the table has it. It is stored data, in JSON.
//
// It is the value of \x01matssocket/KEY in the table. That begins with the byte 1, so no client can name it, and
// it does not count towards --state-bytes. A sid is a position in the log, one in the table and a secret, with
// dots between. KEY is the first 16 bytes of the secret's SHA-256, in hex, and the value's user is the same digest
// of the session's user. Each write replaces the version that its connection last saw, and fails if there is
// another.
//
// A HELLO on a connection from before Opened does not take the session over.
type record struct {
	// Holder is random for each connection, and Opened is the Unix microseconds of its handshake.
	Holder uint64 `json:"holder"`
	Opened int64  `json:"opened"`
	// Paid is the session's [credit].
	Paid int64 `json:"paid"`
	// Topics has the position of each, which is empty if it is unknown.
	Topics map[string]string `json:"topics"`

	user    string // its digest
	store   *store // nil if it is from a note
	version backend.ID
}

// recordOf returns nil unless the entry is a record.
func (s *store) recordOf(e *table.Entry) *record {
	if e == nil {
		return nil
	}
	m := e.Message()
	r := &record{user: strings.Clone(m.From), store: s, version: e.ID}
	if json.Unmarshal(m.Body, r) != nil {
		return nil
	}
	return r
}

// sizeInRecord is at least what a topic and its position take.
func sizeInRecord(topic string) int {
	quoted, _ := json.Marshal(topic) // a string cannot fail
	return len(quoted) + len(`:"",`) + backend.MaxIDLength
}

func formatPosition(position backend.ID) string {
	if position == (backend.ID{}) {
		return ""
	}
	return position.String()
}

func parsePosition(text string) backend.ID {
	if position, ok := backend.ParseID(text); ok {
		return position
	}
	return backend.ID{}
}

// sid names a session by its secret. The positions at which the session began tell one that has
// ended from one that was lost together with the log and the table.
type sid struct {
	log, table backend.ID
	secret     string
}

// parseSID also takes a sid from the notes, which has no position in the table.
func parseSID(text string) sid {
	log, secret, _ := strings.Cut(text, ".")
	if inTable, rest, found := strings.Cut(secret, "."); found {
		return sid{parsePosition(log), parsePosition(inTable), rest}
	}
	return sid{log: parsePosition(log), secret: secret}
}

func (s sid) String() string { return s.log.String() + "." + s.table.String() + "." + s.secret }

// key is all that is stored of the sid.
func (s sid) key() string { return digest(s.secret) }

// digest keeps the empty text empty.
func digest(text string) string {
	if text == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}
