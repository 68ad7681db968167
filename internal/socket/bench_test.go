package socket

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/gobwas/ws"

	"github.com/hermod-broker/hermod/internal/util/bufpool"
)

type counter struct{ messages int }

func (c *counter) message([]byte, bool)         { c.messages++ }
func (*counter) control(ws.OpCode, []byte) bool { return true }
func (*counter) ignoresMessages() bool          { return false }
func (*counter) endBatch()                      {}

// BenchmarkParser reads 16 messages at a time. It includes one copy of them, as the kernel
// would make.
func BenchmarkParser(b *testing.B) {
	const burst = 16
	for _, kind := range []struct {
		name, unit string
		op         ws.OpCode
	}{{"binary", "\xff", ws.OpBinary}, {"ascii", "x", ws.OpText}, {"mixed", "blå €", ws.OpText}} {
		for _, size := range []int{128, 16 << 10} {
			b.Run(fmt.Sprintf("%s/%d", kind.name, size), func(b *testing.B) {
				body := []byte(strings.Repeat(kind.unit, size/len(kind.unit)))
				input := bytes.Repeat(ws.MustCompileFrame(ws.MaskFrame(ws.NewFrame(kind.op, true, body))), burst)
				read, p, got := make([]byte, len(input)), parser{limit: 1 << 20}, new(counter)
				var pool bufpool.Pool
				b.SetBytes(burst * int64(size))
				b.ReportAllocs()
				for b.Loop() {
					copy(read, input)
					if bad := p.feed(read, got, &pool); bad != nil {
						b.Fatal(bad.reason)
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(got.messages), "ns/message")
			})
		}
	}
}
