package hub

import (
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
	"strings"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/data/dedupe"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Sender is who a message comes from.
type Sender struct {
	user string
	name string // the client's own, which makes it the same peer on every node
	peer uint64 // fixed at its first use, since subscriptions keep it
}

// connectionSender is a peer of its own unless it has a name.
func connectionSender(user, name string) Sender {
	s := Sender{user: user, name: strings.Clone(name)}
	if name == "" {
		s.peer = rand.Uint64() | 1 //nolint:gosec // no client ever sees it
	}
	return s
}

// Peer lets a pattern recognise the sender's own messages. It is zero for a sender that is
// neither a connection nor named.
func (s *Sender) Peer() uint64 {
	if s.peer == 0 && s.name != "" {
		sum := digest(s.user, s.name)
		s.peer = binary.LittleEndian.Uint64(sum[:]) | 1
	}
	return s.peer
}

// PeerOf is the [Sender.Peer] of a user's client with that name.
func PeerOf(user, name string) uint64 { return (&Sender{user: user, name: name}).Peer() }

// compose fills in a zero m, all but its ID and Time.
func (s *Sender) compose(sink Sink, m *backend.Message, req *wire.Request, body []byte, isBinary bool) {
	m.Topic, m.Body, m.Binary, m.From = req.Topic, body, isBinary, s.user
	if req.Key != "" {
		m.Key = KeyOf(s.user, req.Endpoint, req.Key)
	}
	sink.Compose(m, req, s)
}

// KeyOf is the [backend.Message.Key] of a user's send.
func KeyOf(user string, endpoint wire.Endpoint, key string) backend.Key {
	sum := digest(user, endpoint.Route.Prefix, endpoint.Topic, key)
	return dedupe.ClientKey(sum[:])
}

// digest hashes each part with its length, so that "ab", "c" differs from "a", "bc".
func digest(parts ...string) [sha256.Size]byte {
	text := make([]byte, 0, 256)
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	return sha256.Sum256(text)
}
