package socket

import (
	"net/http"
	"strconv"

	"github.com/gobwas/httphead"
)

const extensionsHeader = "Sec-Websocket-Extensions"

// A deflate window has from 1<<fewestBits to 1<<mostBits bytes.
const (
	fewestBits = 8
	mostBits   = 15
)

// Compression is how a connection has agreed on permessage-deflate (RFC 7692). The zero value is not at all.
// Neither side keeps a context between messages, so connections with equal values can share frames.
type Compression struct {
	windowBits uint8 // of the broker's messages
	limited    bool  // the client gave that number, and must be told it
}

// On reports whether it was agreed on.
func (c Compression) On() bool { return c.windowBits != 0 }

// negotiate takes the first offer that is valid.
func negotiate(header http.Header) Compression {
	for _, line := range header[extensionsHeader] {
		offers, wellFormed := httphead.ParseOptions([]byte(line), nil)
		for _, offer := range offers {
			if c, valid := readOffer(offer); wellFormed && valid {
				return c
			}
		}
	}
	return Compression{}
}

// readOffer follows section 7 of the RFC: a parameter that is unknown, repeated or has a bad value makes it invalid.
func readOffer(offer httphead.Option) (c Compression, valid bool) {
	c, valid = Compression{windowBits: mostBits}, string(offer.Name) == "permessage-deflate"
	seen := make(map[string]bool)
	offer.Parameters.ForEach(func(name, value []byte) bool {
		bits, err := strconv.ParseUint(string(value), 10, 8)
		isBits := err == nil && value[0] != '0' && fewestBits <= bits && bits <= mostBits
		switch valid = valid && !seen[string(name)]; string(name) {
		case "server_no_context_takeover", "client_no_context_takeover":
			valid = valid && len(value) == 0
		case "client_max_window_bits": // which needs no answer, as the largest window serves for all
			valid = valid && (len(value) == 0 || isBits)
		case "server_max_window_bits":
			c, valid = Compression{uint8(bits), true}, valid && isBits
		default:
			valid = false
		}
		seen[string(name)] = true
		return valid
	})
	return c, valid
}

// appendAnswer appends a line end and the header that accepts the offer, if there was one.
func (c Compression) appendAnswer(dst []byte) []byte {
	if c.On() {
		dst = append(dst, "\r\nSec-WebSocket-Extensions: permessage-deflate; server_no_context_takeover; client_no_context_takeover"...)
	}
	if c.limited {
		dst = strconv.AppendInt(append(dst, "; server_max_window_bits="...), int64(c.windowBits), 10)
	}
	return dst
}
