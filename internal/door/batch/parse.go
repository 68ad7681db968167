package batch

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/hermod-broker/hermod/internal/wire"
)

// item is one send of a batch. With a refusal, the rest means nothing.
type item struct {
	to      string
	body    []byte
	binary  bool
	refusal *wire.Error
}

const itemForm = `{"to":"/pub/a","body":"text"}`

// parse refuses a text that is no JSON array, or too long a one. An element that is no proper item
// gets a refusal of its own. It does not use encoding/json, which would replace broken text silently.
func parse(text []byte) ([]item, error) {
	p := parser{decoder: jsontext.NewDecoder(bytes.NewBuffer(text)), bodies: make([]byte, 0, len(text))}
	items, err := p.array()
	if errors.Is(err, io.EOF) {
		return nil, wire.Errorf(wire.BadRequest, "the batch is empty: it must be a JSON array such as [%s]", itemForm)
	}
	if bad, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return nil, wire.Errorf(wire.BadRequest, "the batch is not valid JSON, so nothing was sent: %.200v, at byte %d", bad.Err, bad.ByteOffset)
	}
	return items, err
}

type parser struct {
	decoder *jsontext.Decoder
	bodies  []byte // holds those of all items
	scratch []byte
	lastTo  string
}

func (p *parser) array() (items []item, err error) {
	if token, err := p.decoder.ReadToken(); err != nil || token.Kind() != '[' {
		return nil, cmp.Or(err, wire.Errorf(wire.BadRequest, "the batch must be a JSON array such as [%s]", itemForm))
	}
	for p.decoder.PeekKind() != ']' {
		it, err := p.item()
		if err != nil {
			return nil, err
		}
		if items = append(items, it); len(items) > mostItems {
			return nil, wire.Errorf(wire.TooLarge, "the batch has more than %d items, so nothing was sent", mostItems)
		}
	}
	_, _ = p.decoder.ReadToken() // the bracket, which has been seen
	if end := p.decoder.InputOffset(); len(bytes.TrimLeft(p.decoder.UnreadBuffer(), " \t\r\n")) > 0 {
		return nil, wire.Errorf(wire.BadRequest, "the batch goes on after its array ends at byte %d, so nothing was sent", end)
	}
	return items, nil
}

func (p *parser) item() (it item, err error) {
	if p.decoder.PeekKind() != '{' {
		it.refuse("an item must be an object such as %s", itemForm)
		return it, p.decoder.SkipValue()
	}
	_, _ = p.decoder.ReadToken() // the brace, which has been seen
	for p.decoder.PeekKind() != '}' {
		if err := p.field(&it); err != nil {
			return it, err
		}
	}
	if it.to == "" {
		it.refuse("an item needs a to, as in %s", itemForm)
	}
	if it.binary {
		if it.body, err = base64.StdEncoding.AppendDecode(nil, it.body); err != nil {
			it.refuse("with binary, the body must be base64: %v", err)
		}
	}
	_, err = p.decoder.ReadToken()
	return it, err
}

func (p *parser) field(it *item) error {
	quoted, err := p.decoder.ReadValue()
	if err != nil {
		return err
	}
	p.scratch = unquote(p.scratch[:0], quoted)
	value, err := p.decoder.ReadValue()
	if err != nil {
		return err
	}
	switch name, kind := p.scratch, value.Kind(); {
	case string(name) == "to" && kind == '"':
		if p.scratch = unquote(p.scratch[:0], value); string(p.scratch) != p.lastTo {
			p.lastTo = string(p.scratch)
		}
		it.to = p.lastTo
	case string(name) == "body" && kind == '"':
		start := len(p.bodies)
		p.bodies = unquote(p.bodies, value)
		it.body = p.bodies[start:len(p.bodies):len(p.bodies)]
	case string(name) == "binary" && (kind == 't' || kind == 'f'):
		it.binary = kind == 't'
	case string(name) == "to", string(name) == "body":
		it.refuse("%s must be a string", name)
	case string(name) == "binary":
		it.refuse("binary must be true or false")
	default:
		it.refuse("an item has to, body and binary, but no %.40q", name)
	}
	return nil
}

// unquote is for a string that the decoder has checked.
func unquote(dst []byte, quoted jsontext.Value) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return append(dst, quoted[1:len(quoted)-1]...)
	}
	dst, _ = jsontext.AppendUnquote(dst, quoted)
	return dst
}

// refuse keeps the first cause.
func (it *item) refuse(format string, args ...any) {
	if it.refusal == nil {
		it.refusal = wire.AsError(wire.Errorf(wire.BadRequest, format, args...))
	}
}
