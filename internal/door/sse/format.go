package sse

import (
	"bytes"
	"encoding/base64"
	"fmt"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/door"
	"github.com/hermod-broker/hermod/internal/wire"
)

const (
	dataField     = "data: "
	binaryEvent   = "event: binary\n"
	goneEvent     = "event: gone\n"
	retryEvent    = "event: retry\n" + dataField
	conflictEvent = "event: conflict\n" + dataField + "1\n\n"
	partialEvent  = "event: partial\n" + dataField + "1\n\n"
)

// format is a message as one event.
type format struct{ meta bool }

func (f format) Size(path string, m *backend.Message) int {
	size := len(retryEvent+"2147483647\n\nevent: done-binary\n"+"id: \n"+dataField+"\n\n") + backend.MaxIDLength
	if f.meta {
		size += len(dataField+"\n") + door.MetaLineSize(path, m)
	}
	if len(m.Body) == 0 { // it may be a deletion
		return size + len(m.Topic)
	}
	if m.Binary {
		return size + base64.StdEncoding.EncodedLen(len(m.Body))
	}
	lineEnds := bytes.Count(m.Body, []byte("\n")) + bytes.Count(m.Body, []byte("\r"))
	return size + len(m.Body) + lineEnds*len(dataField)
}

func (f format) Append(dst []byte, path string, m *backend.Message, a wire.Attributes) []byte {
	if a.NewTry {
		dst = fmt.Appendf(dst, "%s%d\n\n", retryEvent, a.Try)
	}
	switch {
	case a.End != "" && m.Binary:
		dst = fmt.Appendf(dst, "event: %s-binary\n", a.End)
	case a.End != "":
		dst = fmt.Appendf(dst, "event: %s\n", a.End)
	case a.Gone:
		dst = append(dst, goneEvent...)
	case m.Binary:
		dst = append(dst, binaryEvent...)
	}
	if !a.NoPosition {
		dst = append(m.ID.Append(append(dst, "id: "...)), '\n')
	}
	if f.meta {
		dst = append(door.AppendMetaLine(append(dst, dataField...), path, m, a), '\n')
	}
	dst = append(dst, dataField...)
	switch {
	case a.Gone:
		dst = append(dst, m.Topic...)
	case m.Binary:
		dst = base64.StdEncoding.AppendEncode(dst, m.Body)
	default:
		dst = appendLines(dst, m.Body)
	}
	return append(dst, "\n\n"...)
}

// appendLines starts a data field at each CR LF, CR and LF, since any of them would
// otherwise let the text end its field.
func appendLines(dst, text []byte) []byte {
	if bytes.IndexByte(text, '\n') < 0 && bytes.IndexByte(text, '\r') < 0 { // which is far quicker than IndexAny
		return append(dst, text...)
	}
	for {
		end := bytes.IndexAny(text, "\r\n")
		if end < 0 {
			return append(dst, text...)
		}
		dst = append(append(dst, text[:end]...), "\n"+dataField...)
		if bytes.HasPrefix(text[end:], []byte("\r\n")) {
			end++
		}
		text = text[end+1:]
	}
}

// noticeEvent is an ok, lost, tick or snapshot. It has data, or browsers would not dispatch it.
func noticeEvent(n wire.Notice) []byte {
	event := "event: " + string(n.Kind) + "\n"
	if n.Partial {
		event = partialEvent + event
	}
	if n.ID != "" {
		event += "id: " + n.ID + "\n"
	}
	return []byte(event + dataField + n.ID + string(n.Reason) + "\n\n")
}
