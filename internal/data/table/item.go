package table

import (
	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire/codec"
)

// Item encodes the write for a back end. It is stored data, which the package comment describes.
func (w *Write) Item() []byte {
	out := make(codec.Writer, 0, 2*codec.MessageOverhead+len(w.Topic)+len(w.From)+len(w.Body))
	out.Byte(byte(w.Op))
	out.Bytes(w.Body)
	out.Fixed(w.Run)
	if w.Op == Expire {
		out.Int(w.Time)
		return out
	}
	bodiless := w.Message
	bodiless.Body = nil
	out.Message(&bodiless, nil)
	out.Int(w.Expires)
	out.Int(w.Quota)
	if w.If != nil {
		out.ID(*w.If)
	}
	return out
}

// ItemBody returns the body of an item, at no cost.
func ItemBody(item []byte) []byte { return codec.NewReader(item[1:]).Bytes() }

// ParseItem is the inverse of [Write.Item]. The body points into the item.
func ParseItem(item []byte) (w Write, err error) {
	in := codec.NewReader(item)
	w.Op = Op(in.Byte())
	body := in.Bytes()
	if w.Run = in.Fixed(); w.Op == Expire {
		w.Time = in.Int()
	} else {
		w.Message, w.Expires, w.Quota = in.Message(nil), in.Int(), in.Int()
		if in.More() {
			w.If = new(in.ID())
		}
	}
	if w.Body = body; w.Op < Set || w.Op > Expire || w.Run == 0 || in.More() || !fits(&w.Message) {
		in.Fail()
	}
	return w, in.Err()
}

func fits(m *backend.Message) bool { return len(m.Topic)+len(m.From) <= mostNameBytes }
