package socket

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"time"

	"github.com/hermod-broker/hermod/internal/data/outbox"
)

const (
	// mostPerRecord is the plain text of a TLS record.
	mostPerRecord = 16 << 10
	// mostPerSeal is encrypted at a time. With what TLS adds, that fills a buffer of 64 KiB.
	mostPerSeal = 4*mostPerRecord - 1024
	// mostUnsent is passed only by a peer that asks for new keys and does not read the answers.
	mostUnsent = 128 << 10
	// mostHeldByTLS is more than crypto/tls has of a record that is not whole yet.
	mostHeldByTLS = 2 * mostPerRecord
)

// tlsLayer runs crypto/tls without a goroutine, by standing in for the network below it: TLS reads what the loop
// has received, and writes to a buffer that the flusher then sends. It is guarded by fdTransport.mu.
type tlsLayer struct {
	net.Conn // nil: once the handshake is over, TLS needs only the methods below

	tls      *tls.Conn
	outboxes *outbox.Group
	input    []byte
	output   *outbox.Buffer // nil while nothing waits
	unsent   [1][]byte      // the end of output
	owed     int            // plain bytes in output that the outbox has yet to be told of
	ended    bool           // the peer has closed TLS, or broken it
}

// Read gives the error of a deadline, which is the only one that TLS takes for passing.
func (l *tlsLayer) Read(into []byte) (int, error) {
	if len(l.input) == 0 {
		return 0, os.ErrDeadlineExceeded
	}
	n := copy(into, l.input)
	l.input = l.input[n:]
	return n, nil
}

func (l *tlsLayer) Write(record []byte) (int, error) {
	waiting := len(l.unsent[0])
	if waiting+len(record) > mostUnsent {
		return 0, errors.New("the peer does not read")
	}
	l.reserve(len(record))
	l.output.Bytes = append(l.output.Bytes, record...)
	l.unsent[0] = l.output.Bytes[len(l.output.Bytes)-waiting-len(record):]
	return len(record), nil
}

func (*tlsLayer) SetWriteDeadline(time.Time) error { return nil }

func (*tlsLayer) SetReadDeadline(time.Time) error { return nil }

// reserve takes its memory from the outboxes, so that it counts toward their limit.
func (l *tlsLayer) reserve(size int) {
	if l.output != nil && cap(l.output.Bytes)-len(l.output.Bytes) >= size {
		return
	}
	larger := l.outboxes.NewBuffer(len(l.unsent[0]) + size)
	larger.Bytes = append(larger.Bytes, l.unsent[0]...)
	l.dropOutput()
	l.output, l.unsent[0] = larger, larger.Bytes
}

func (l *tlsLayer) dropOutput() {
	if l.output != nil {
		l.outboxes.Recycle(l.output)
	}
	l.output, l.unsent[0] = nil, nil
}

// open appends to plain the text of all records that input completes.
func (l *tlsLayer) open(plain, input []byte) []byte {
	l.input = input
	for {
		if len(plain) == cap(plain) {
			plain = append(plain, 0)[:len(plain)]
		}
		n, err := l.tls.Read(plain[len(plain):cap(plain)])
		if plain = plain[:len(plain)+n]; err != nil {
			l.input, l.ended = nil, !errors.Is(err, os.ErrDeadlineExceeded)
			return plain
		}
	}
}

// seal returns what to send for the pieces from an outbox, after which [tlsLayer.sent] is due.
// While some of its last result waits, that comes first and alone.
func (l *tlsLayer) seal(pieces [][]byte) (_ [][]byte, err error) {
	if l.owed == 0 && len(pieces) > 0 {
		plain := pieces[0][:min(len(pieces[0]), mostPerSeal)]
		if n, size := wholePieces(pieces); n > 1 {
			joined := l.outboxes.NewBuffer(size)
			defer l.outboxes.Recycle(joined)
			plain = joined.Bytes
			for _, piece := range pieces[:n] {
				plain = append(plain, piece...)
			}
		}
		const perRecord = 32
		l.reserve(len(plain) + perRecord*(1+len(plain)/mostPerRecord))
		l.owed, err = l.tls.Write(plain)
	}
	if len(l.unsent[0]) == 0 {
		return nil, err
	}
	return l.unsent[:], err
}

// wholePieces counts those that fit into one seal, and their bytes.
func wholePieces(pieces [][]byte) (n, size int) {
	for ; n < len(pieces) && size+len(pieces[n]) <= mostPerSeal; n++ {
		size += len(pieces[n])
	}
	return n, size
}

// sent turns the bytes that the kernel took into those to tell the outbox of. None counts before the kernel has all of a seal.
func (l *tlsLayer) sent(bytes int) (plain int) {
	if l.unsent[0] = l.unsent[0][bytes:]; len(l.unsent[0]) == 0 {
		plain, l.owed = l.owed, 0
		l.dropOutput()
	}
	return plain
}

// sayGoodbye lets the peer tell the end of the output from a cut. It waits for no room.
func (l *tlsLayer) sayGoodbye(fd int) {
	if l.tls.CloseWrite() == nil && len(l.unsent[0]) > 0 {
		n, _ := transmit(fd, l.unsent[:])
		l.unsent[0] = l.unsent[0][n:]
	}
}
