package socket

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"github.com/hermod-broker/hermod/internal/wire"
)

// tlsPairs returns both ends of connections whose handshakes are over, in either version of TLS.
func tlsPairs(t *testing.T, count int) (near, peers []net.Conn) {
	t.Helper()
	withCertificate := httptest.NewTLSServer(nil)
	withCertificate.Close()
	near, peers = socketPairs(t, count)
	for i := range near {
		check(t, near[i].(*net.TCPConn).SetWriteBuffer(64<<10))
		server := tls.Server(UnderTLS(near[i]), withCertificate.TLS)
		under := &tap{Conn: peers[i]}
		client := tls.Client(under, &tls.Config{InsecureSkipVerify: true, MaxVersion: tls.VersionTLS13 - uint16(i%2), KeyLogWriter: &under.keyLog})
		done := make(chan error)
		go func() { done <- server.Handshake() }()
		check(t, errors.Join(client.Handshake(), <-done))
		near[i], peers[i] = server, client
	}
	return near, peers
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tap lies under a peer's TLS. It can hold back what that writes, and notes whether it came to the end of the input.
type tap struct {
	net.Conn
	held   *bytes.Buffer
	sawEnd bool
	keyLog bytes.Buffer
}

func tapOf(peer net.Conn) *tap { return peer.(*tls.Conn).NetConn().(*tap) }

func (c *tap) Write(p []byte) (int, error) {
	if c.held != nil {
		return c.held.Write(p)
	}
	return c.Conn.Write(p)
}

func (c *tap) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.sawEnd = c.sawEnd || err != nil
	return n, err
}

// records returns what write makes of the peer, in place of sending it.
func records(t *testing.T, peer net.Conn, write func() error) []byte {
	t.Helper()
	c := tapOf(peer)
	c.held = new(bytes.Buffer)
	defer func() { c.held = nil }()
	check(t, write())
	return c.held.Bytes()
}

func clientText(texts ...string) (frames []byte) {
	for _, text := range texts {
		frames = append(frames, ws.MustCompileFrame(ws.MaskFrame(ws.NewTextFrame([]byte(text))))...)
	}
	return frames
}

func writing(peer net.Conn, data []byte) func() error {
	return func() error {
		_, err := peer.Write(data)
		return err
	}
}

func expectText(t *testing.T, peer net.Conn, want string) {
	t.Helper()
	if got, err := wsutil.ReadServerText(peer); err != nil || string(got) != want {
		t.Fatalf("got %.40q and %v, want %.40q", got, err, want)
	}
}

func TestTLSSocketsAreServedByLoops(t *testing.T) {
	near, peers := tlsPairs(t, 40)
	for _, c := range serve(t, near, nil) {
		if c.direct.tls == nil {
			t.Fatal("a connection has a goroutine of its own")
		}
	}
	expectEchoes(t, peers)
}

func TestInputThatTLSHadReadBeforeTheTakeOverIsKept(t *testing.T) {
	near, peers := tlsPairs(t, 1)
	first := records(t, peers[0], writing(peers[0], slices.Concat([]byte("!"), clientText("in its record"))))
	second := records(t, peers[0], writing(peers[0], clientText("in the next")))
	third := records(t, peers[0], writing(peers[0], clientText("in half a record")))
	check(t, writing(tapOf(peers[0]), slices.Concat(first, second, third[:9]))())
	_, err := near[0].Read(make([]byte, 1))
	check(t, err)
	serve(t, near, nil)
	expectText(t, peers[0], "in its record")
	expectText(t, peers[0], "in the next")
	check(t, writing(tapOf(peers[0]), third[9:])())
	expectText(t, peers[0], "in half a record")
}

func TestATLSPeerThatReadsLateGetsAllAndThenAProperEnd(t *testing.T) {
	near, peers := tlsPairs(t, 2)
	conns, random := serve(t, near, nil), rand.New(rand.NewPCG(1, 2))
	for i, c := range conns {
		var texts []string
		for n := range 200 {
			texts = append(texts, string(bytes.Repeat([]byte{'a' + byte(n%26)}, random.IntN(1<<random.IntN(19)))))
			c.WriteText([]byte(texts[n]))
		}
		c.Close(wire.CloseShutdown, "")
		for _, text := range texts {
			expectText(t, peers[i], text)
		}
		if _, err := wsutil.ReadServerText(peers[i]); !errors.As(err, new(wsutil.ClosedError)) { // and answers it
			t.Fatalf("got %v, want a close frame", err)
		}
		if rest, err := io.ReadAll(peers[i]); len(rest) > 0 || err != nil || tapOf(peers[i]).sawEnd {
			t.Errorf("after the close frame came %q and %v; TLS was cut off: %t", rest, err, tapOf(peers[i]).sawEnd)
		}
	}
	awaitNoBuffers(t, conns[0])
}

func awaitNoBuffers(t *testing.T, c *Conn) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); c.server.config.Outboxes.Used() != 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d bytes of buffers are still held", c.server.config.Outboxes.Used())
		}
	}
}

func TestAStalledTLSPeerThatIsDroppedLeavesNoBuffer(t *testing.T) {
	near, peers := tlsPairs(t, 1)
	c := serve(t, near, nil)[0]
	c.WriteText(make([]byte, 16<<20))
	_, err := ws.ReadHeader(peers[0])
	check(t, err)
	c.Drop()
	awaitNoBuffers(t, c)
}

func TestTheEndOfTLSWaitsForAPausedHandler(t *testing.T) {
	for name, end := range map[string]func(net.Conn) []byte{
		"goodbye": func(peer net.Conn) []byte { return records(t, peer, peer.(*tls.Conn).CloseWrite) },
		"garbage": func(net.Conn) []byte { return []byte("\x17\x03\x03\x00\x20" + "no record that the keys will open") },
	} {
		near, peers := tlsPairs(t, 1)
		paused := make(chan struct{})
		c := serve(t, near, func(c *Conn) {
			c.Pause(true)
			close(paused)
		})[0]
		input := slices.Concat(records(t, peers[0], writing(peers[0], clientText("last words"))), end(peers[0]))
		check(t, tapOf(peers[0]).SetDeadline(time.Now().Add(time.Minute))) // which a goodbye has changed
		check(t, writing(tapOf(peers[0]), input)())
		<-paused
		c.direct.loop.turn() // which waits for the one that is under way
		closed := c.handler.(echo).closed
		select {
		case <-closed:
			t.Errorf("%s ended the connection while it was paused", name)
		default:
			c.Pause(false)
			<-closed
		}
	}
}

// fate is a receipt that is nil until it is told.
type fate struct{ written atomic.Pointer[bool] }

func (f *fate) Done(written bool) { f.written.Store(&written) }

// offerJobs queues more than the kernel takes for a peer that does not read, and waits until it takes no more.
func offerJobs(t *testing.T, c *Conn, peer net.Conn) (fates []*fate) {
	t.Helper()
	check(t, tapOf(peer).Conn.(*net.TCPConn).SetReadBuffer(64<<10))
	outboxes := c.server.config.Outboxes
	outboxes.Cork()
	for n := range 1000 {
		b, f := outboxes.NewBuffer(1024), new(fate)
		b.Bytes, b.Receipt = append(b.Bytes, frame(ws.OpText, fmt.Appendf(nil, "%1000d", n))...), f
		if !c.outbox.Offer(b) {
			t.Fatal("the outbox is full")
		}
		outboxes.Recycle(b)
		fates = append(fates, f)
	}
	outboxes.Uncork()
	for c.direct.loop.turn() {
	}
	return fates
}

func TestOverTLSAJobCountsAsWrittenOnlyOnceTheKernelHasIt(t *testing.T) {
	near, peers := tlsPairs(t, 1)
	c := serve(t, near, nil)[0]
	fates := offerJobs(t, c, peers[0])
	c.Drop()
	<-c.handler.(echo).closed
	told := slices.IndexFunc(fates, func(f *fate) bool { return !*f.written.Load() })
	if written, _ := c.direct.sendQueue(); told < 0 || int64(told)*1004 > written {
		t.Errorf("%d jobs of 1,004 bytes count as written, and the kernel took %d bytes", told, written)
	}
}

func TestOverTLSAJobIsEitherRecalledOrSent(t *testing.T) {
	near, peers := tlsPairs(t, 1)
	c := serve(t, near, nil)[0]
	fates := offerJobs(t, c, peers[0])
	c.outbox.Recall()
	c.WriteText([]byte("end"))
	for n, f := range fates {
		if written := f.written.Load(); written == nil || *written {
			expectText(t, peers[0], fmt.Sprintf("%1000d", n))
		}
	}
	expectText(t, peers[0], "end")
	if *fates[len(fates)-1].written.Load() {
		t.Error("no job was recalled")
	}
}
