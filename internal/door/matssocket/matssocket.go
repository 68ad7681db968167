// Package matssocket is the door for /matssocket: the pub/sub part of the MatsSocket
// protocol, for its stock clients.
//
// Those clients renew only some of their topics after a reconnect, and know a position
// only once a message has come. So the door keeps each session's topics and positions, as
// one value in the table. A connection takes a session over by replacing that value.
//
// A topic is early if the client subscribed to it before its first HELLO, and has one listener. The
// client renews it with the id of the last message that it handled, so each comes once. Any other
// topic is late, and resumes from the last checkpoint, so messages may come again. Only the Dart
// client sends UNSUB, and only for late topics. SUB_LOST is repeated at each reconnect, until a
// checkpoint or a message shows that it has arrived.
//
// A client whose session has ended is closed with 4001, since it may have late topics that nobody
// can name. If the log and the table are both gone, as after any restart of a broker that keeps
// them in memory, that would stop every client. It then gets a new session and SUB_LOST instead.
package matssocket

import (
	"math/rand/v2"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"github.com/hermod-broker/hermod/internal/door"
	"github.com/hermod-broker/hermod/internal/hub"
)

const (
	subprotocol = "matssocket"

	timeToGreet = 5 * time.Second
)

// Serve answers the handshake, or returns why not.
func (s *Sessions) Serve(b *door.Broker, w http.ResponseWriter, req *door.Request) (err error) {
	// A refused handshake makes the client back off, and hold on to its SUBs.
	if err := b.Ready(); err != nil {
		return err
	}
	c := &conn{sessions: s, opened: time.Now(), writing: make(chan struct{}, 1), prompts: rate.NewLimiter(1, 10)}
	c.Broker, c.id = b, rand.Uint64() //nolint:gosec // it is no secret
	if c.Conn, err = b.Sockets.Prepare(w, req.HTTP, c.largestHello()); err != nil {
		return err
	}
	c.Session, err = b.Hub.Connect(hub.Client{
		Kind: subprotocol, Address: req.Address, Door: c, Outbox: c.Conn.Outbox(), Format: door.FormatFor(c.Conn, format{}), Who: req.Who,
	})
	if err != nil {
		return err
	}
	c.greeting = time.AfterFunc(timeToGreet, func() { c.close(closeReconnect, "no HELLO came within "+timeToGreet.String()) })
	c.Conn.Accept(w, req.HTTP, c, subprotocol)
	return nil
}

// ServeBeacon ends the session that the request names. The sid is all the proof there is,
// and the answer does not tell whether it was known.
func (s *Sessions) ServeBeacon(w http.ResponseWriter, r *http.Request) error {
	key := parseSID(r.URL.Query().Get("session_id")).key()
	found, err := s.find(key)
	if found != nil && found.store != nil {
		err = found.store.remove(key, nil)
	}
	if err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}
