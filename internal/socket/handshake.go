package socket

import (
	"crypto/sha1" //nolint:gosec // RFC 6455 calls for it, and relies on none of its strength
	"encoding/base64"
	"net/http"
	"slices"
	"strings"

	"github.com/hermod-broker/hermod/internal/wire"
)

// These are spelled as net/http keeps them, which spares each look-up a copy.
const (
	keyHeader      = "Sec-Websocket-Key"
	versionHeader  = "Sec-Websocket-Version"
	protocolHeader = "Sec-Websocket-Protocol"
)

// ErrVersion refuses a handshake for another version of WebSocket. Its status is 426.
var ErrVersion = wire.Errorf(wire.BadRequest, "Sec-WebSocket-Version must be 13")

// IsHandshake reports whether r asks for a WebSocket.
func IsHandshake(r *http.Request) bool {
	return r.Method == http.MethodGet && hasToken(r.Header, "Upgrade", "websocket")
}

// checkHandshake follows section 4.2.1 of the RFC. It sets the headers that a refusal needs.
func checkHandshake(refusal http.Header, r *http.Request) error {
	const keySize = 16
	key, err := base64.StdEncoding.DecodeString(r.Header.Get(keyHeader))
	switch version := r.Header.Get(versionHeader); {
	case !r.ProtoAtLeast(1, 1):
		return wire.Errorf(wire.BadRequest, "a WebSocket needs HTTP/1.1, also from a proxy, and this request is %s", r.Proto)
	case r.Host == "":
		return wire.Errorf(wire.BadRequest, "the handshake names no Host")
	case !hasToken(r.Header, "Connection", "upgrade"):
		return wire.Errorf(wire.BadRequest, "the handshake has no Connection: Upgrade; does a proxy drop it?")
	case version == "":
		return wire.Errorf(wire.BadRequest, "the handshake has no Sec-WebSocket-Version")
	case version != "13":
		refusal.Set(versionHeader, "13")
		refusal.Set("Upgrade", "websocket")
		refusal.Set("Connection", "Upgrade")
		return ErrVersion
	case err != nil || len(key) != keySize:
		return wire.Errorf(wire.BadRequest, "Sec-WebSocket-Key must be %d bytes in base64", keySize)
	}
	return nil
}

// appendAnswer appends the 101 for a handshake that has been checked.
func appendAnswer(dst []byte, r *http.Request, subprotocols []string, compression Compression) []byte {
	proof := sha1.Sum([]byte(r.Header.Get(keyHeader) + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11")) //nolint:gosec // as above
	dst = append(dst, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: "...)
	dst = base64.StdEncoding.AppendEncode(dst, proof[:])
	if chosen := findToken(r.Header, protocolHeader, func(t string) bool { return slices.Contains(subprotocols, t) }); chosen != "" {
		dst = append(append(dst, "\r\nSec-WebSocket-Protocol: "...), chosen...)
	}
	return append(compression.appendAnswer(dst), "\r\n\r\n"...)
}

func hasToken(header http.Header, name, token string) bool {
	return findToken(header, name, func(t string) bool { return strings.EqualFold(t, token) }) != ""
}

// findToken returns the first wanted item of a list, which may take several lines.
func findToken(header http.Header, name string, wanted func(string) bool) string {
	for _, line := range header.Values(name) {
		for token := range strings.SplitSeq(line, ",") {
			if token = strings.Trim(token, " \t"); wanted(token) {
				return token
			}
		}
	}
	return ""
}
