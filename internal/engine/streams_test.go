package engine

import (
	"math/rand/v2"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/backend"
	"github.com/hermod-broker/hermod/internal/wire/codec"
)

// streams reads and writes those of a data directory as backend/jetstream/doc.go says, with no back end.
type streams struct {
	t  *testing.T
	js jetstream.JetStream
}

func withStreams(t *testing.T, dir string, use func(streams)) {
	e, err := open(Config{Dir: dir})
	must(t, err)
	defer func() { must(t, e.close()) }()
	js, err := jetstream.New(e.conn)
	must(t, err)
	use(streams{t, js})
}

const entryStart = "Hm\x01"

type storedItem struct {
	entry, writer uint64
	data          []byte
}

// items leaves out the empty ones.
func (s streams) items(name string) (items []storedItem) {
	stream, err := s.js.Stream(s.t.Context(), "hermod_"+name)
	must(s.t, err)
	state := stream.CachedInfo().State
	for seq := state.FirstSeq; seq <= state.LastSeq; seq++ {
		entry, err := stream.GetMsg(s.t.Context(), seq)
		must(s.t, err)
		in := codec.NewReader(entry.Data[len(entryStart):])
		writer, _, _ := in.Fixed(), in.Uint(), in.Int()
		for in.More() {
			if data := in.Bytes(); len(data) > 0 {
				items = append(items, storedItem{seq, writer, data})
			}
		}
		must(s.t, in.Err())
	}
	return items
}

func (s streams) notes() (notes []backend.Message) {
	for _, item := range s.items("log") {
		for _, m := range codec.NewReader(item.data).Messages(nil) {
			if m.Topic == "\x01notes" {
				notes = append(notes, m)
			}
		}
	}
	return notes
}

// add writes the first entry of a new writer.
func (s streams) add(name string, item []byte) {
	entry := codec.Writer(entryStart)
	entry.Fixed(rand.Uint64() | 1)
	entry.Uint(1)
	entry.Int(0)
	entry.Bytes(item)
	_, err := s.js.Publish(s.t.Context(), "hermod."+name, entry)
	must(s.t, err)
}
