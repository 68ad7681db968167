// Package linkwire is the private protocol between an edge broker and its upstream. It
// does no I/O.
//
// A link is a WebSocket of binary messages, which together are a stream of frames in each
// direction. A message from upstream has only whole frames. The edge cuts its stream
// anywhere, so that a large frame on a slow line still shows signs of life.
package linkwire

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"time"
)

// Version rises in each release that changes the frames. Both ends must have the same.
const Version = "2"

// The headers of a link's handshake, besides Authorization.
const (
	VersionHeader = "Hermod-Link"
	// NameHeader has the edge's [Hop.Name].
	NameHeader = "Hermod-Edge"
	MaxName    = 128
	// LogHeader has the escaped name of a log. Such a link carries that log in place of the default one, and nothing
	// else. Each named log has a link of its own, so that none waits for another.
	LogHeader = "Hermod-Log"
)

// Authorization is the value of that header for a secret, which it does not give away.
func Authorization(secret string) string {
	proof := hmac.New(sha256.New, []byte(secret))
	proof.Write([]byte("hermod link"))
	return "Hermod-Link " + hex.EncodeToString(proof.Sum(nil))
}

// Each end writes at least once a BeatPeriod, and drops a link on which it has heard
// nothing for SilentBeats of them.
const (
	BeatPeriod  = time.Second
	SilentBeats = 6
)

// Hop is a broker that has an upstream.
type Hop struct {
	// Name is a host's name and a random part, which is new at each start.
	Name string
	// Upstream is the URL that it dials.
	Upstream string
}

// MaxChain is how many edges there can be between a client and the hub.
const MaxChain = 32

// Uplink is the state of an edge's link.
type Uplink struct {
	// Chain is the edge, and those above it as far as it knows.
	Chain []Hop
	// Up is set while it follows its upstream, and Made counts the links that got so far.
	Up   bool
	Made int64
}

// Edge is the back end of a broker that has an upstream.
type Edge interface{ Uplink() Uplink }
