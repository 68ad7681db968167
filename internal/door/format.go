package door

import (
	"fmt"
	"strconv"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/socket"
	"github.com/hermod-broker/hermod/internal/wire"
)

// bareFormat is a WebSocket message that is the body.
type bareFormat struct{}

func (bareFormat) Size(_ string, m *backend.Message) int { return socket.MaxHeaderSize + len(m.Body) }

func (bareFormat) Append(dst []byte, _ string, m *backend.Message, _ wire.Attributes) []byte {
	return append(socket.AppendHeader(dst, len(m.Body), m.Binary), m.Body...)
}

// envelopeFormat is a WebSocket message of the path, CR LF and the body.
type envelopeFormat struct{}

func (envelopeFormat) Size(path string, m *backend.Message) int {
	return socket.MaxHeaderSize + len(path) + len(wire.LineEnd) + len(m.Body)
}

func (envelopeFormat) Append(dst []byte, path string, m *backend.Message, _ wire.Attributes) []byte {
	dst = socket.AppendHeader(dst, len(path)+len(wire.LineEnd)+len(m.Body), m.Binary)
	return append(append(append(dst, path...), wire.LineEnd...), m.Body...)
}

// metaFormat is envelopeFormat with the message's particulars after the path.
type metaFormat struct{}

func (metaFormat) Size(path string, m *backend.Message) int {
	return socket.MaxHeaderSize + MetaLineSize(path, m) + len(wire.LineEnd) + len(m.Body)
}

func (metaFormat) Append(dst []byte, path string, m *backend.Message, a wire.Attributes) []byte {
	var room [256]byte
	line := append(AppendMetaLine(room[:0], path, m, a), wire.LineEnd...)
	return append(append(socket.AppendHeader(dst, len(line)+len(m.Body), m.Binary), line...), m.Body...)
}

// FormatFor returns the format, which must write one frame for each message, compressed as the connection has agreed.
func FormatFor(conn *socket.Conn, format hub.Format) hub.Format {
	if c := conn.Compression(); c.On() {
		return deflatedFormat{format, c}
	}
	return format
}

// deflatedFormat is shared as any format is, so a message is compressed once for its whole audience.
type deflatedFormat struct {
	hub.Format
	compression socket.Compression
}

func (f deflatedFormat) Append(dst []byte, path string, m *backend.Message, a wire.Attributes) []byte {
	return f.compression.Deflate(f.Format.Append(dst, path, m, a), len(dst))
}

// MetaLineSize is at least what [AppendMetaLine] appends.
func MetaLineSize(path string, m *backend.Message) int {
	const longestNumber = 20
	const fixed = len("?id=&ts=&topic=&from=&try=&gone=1&end=cancelled") + backend.MaxIDLength + 2*longestNumber
	return len(path) + fixed + 3*(len(m.Topic)+len(m.From))
}

// AppendMetaLine appends the first line of a delivery with meta=1, without its end.
func AppendMetaLine(dst []byte, path string, m *backend.Message, a wire.Attributes) []byte {
	switch dst = append(dst, path...); {
	case a.Presence == nil:
		dst = m.ID.Append(append(dst, "?id="...))
		dst = strconv.AppendInt(append(dst, "&ts="...), m.Time, 10)
	case a.Presence.Member != "":
		dst = append(append(dst, "?member="...), a.Presence.Member...)
	default:
		return fmt.Appendf(dst, "?members=%d&users=%d", a.Presence.Members, a.Presence.Users)
	}
	if m.Topic != "" { // a reply has none
		dst = wire.AppendEscaped(append(dst, "&topic="...), m.Topic)
	}
	if m.From != "" {
		dst = wire.AppendEscaped(append(dst, "&from="...), m.From)
	}
	if a.Try > 0 {
		dst = strconv.AppendInt(append(dst, "&try="...), int64(a.Try), 10)
	}
	if a.Call {
		dst = append(dst, "&call=1"...)
	}
	if a.End != "" {
		dst = append(append(dst, "&end="...), a.End...)
	}
	if a.Reason != nil {
		dst = wire.AppendEscaped(append(dst, "&reason="...), *a.Reason)
	}
	if a.Gone {
		dst = append(dst, "&gone=1"...)
	}
	if a.Presence != nil && a.Presence.Offline {
		dst = append(dst, "&offline=1"...)
	}
	return dst
}
