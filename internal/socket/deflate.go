package socket

import (
	"bytes"
	"sync"

	"github.com/gobwas/ws"
	"github.com/klauspost/compress/flate"
)

const (
	// smallestDeflated is about where the bytes that are saved begin to be worth the time.
	smallestDeflated = 256
	// mostKept bounds each buffer of a deflater or an inflater that waits in its pool.
	mostKept = 1 << 20

	// syncMarker ends a flushed deflate stream, and is left off a message.
	syncMarker = "\x00\x00\xff\xff"
)

// deflaters has a pool for each size of window. A deflater takes about a megabyte.
var deflaters [mostBits + 1]sync.Pool

type deflater struct {
	writer *flate.Writer
	packed bytes.Buffer
}

// Deflate compresses the frame at dst[start:] where it lies, unless it is small or would hardly shrink.
// The frame must be a whole message, as after [AppendHeader].
func (c Compression) Deflate(dst []byte, start int) []byte {
	payload := dst[start+sizeOfHeader(dst[start:]):]
	if len(payload) < smallestDeflated {
		return dst
	}
	pool := &deflaters[c.windowBits]
	d, ok := pool.Get().(*deflater)
	if !ok {
		d = newDeflater(c.windowBits)
	}
	if packed := d.pack(payload); len(packed) <= len(payload)-len(payload)/16 {
		dst = append(appendHeader(dst[:start], ws.OpCode(dst[start]&opCodeBits), len(packed)), packed...)
		dst[start] |= deflatedBit
	}
	if d.packed.Cap() > mostKept {
		d.packed = bytes.Buffer{}
	}
	pool.Put(d)
	return dst
}

func newDeflater(windowBits uint8) *deflater {
	d := new(deflater)
	if windowBits == mostBits { // neither call fails with these arguments
		d.writer, _ = flate.NewWriter(&d.packed, flate.BestSpeed)
	} else {
		d.writer, _ = flate.NewWriterWindow(&d.packed, 1<<windowBits)
	}
	return d
}

// pack returns bytes that are valid until its next call.
func (d *deflater) pack(payload []byte) []byte {
	d.packed.Reset()
	d.writer.Reset(&d.packed)
	_, _ = d.writer.Write(payload) // a Buffer takes everything
	_ = d.writer.Flush()
	return d.packed.Bytes()[:d.packed.Len()-len(syncMarker)]
}
