package socket

import (
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gobwas/ws"
	"go.uber.org/goleak"

	"github.com/hermod-broker/hermod/internal/data/outbox"
	"github.com/hermod-broker/hermod/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const period = 20 * time.Second

// rig is a connection over a pipe, for tests on a fake clock. It is its own handler,
// which pauses at the message "pause".
type rig struct {
	*Conn
	t      *testing.T
	peer   net.Conn
	pings  atomic.Int32 // that the peer has read
	closed atomic.Bool
}

// newRig's peer reads everything and answers nothing. The broker's end is what wrap,
// if given, makes of it.
func newRig(t *testing.T, idleTimeout time.Duration, wrap func(net.Conn) net.Conn) *rig {
	t.Helper()
	server := NewServer(Config{Outboxes: outbox.NewGroup(1<<20, 1<<30, func() {}), Ping: period, IdleTimeout: idleTimeout})
	near, far := net.Pipe()
	if wrap != nil {
		near = wrap(near)
	}
	r := &rig{Conn: &Conn{server: server, parser: parser{limit: 1 << 10}}, t: t, peer: far}
	r.handler = r
	r.outbox.Init(server.config.Outboxes)
	r.serve(near, nil)
	go func() {
		for h, err := ws.ReadHeader(far); err == nil; h, err = ws.ReadHeader(far) {
			_, _ = io.CopyN(io.Discard, far, h.Length) // if this fails, so does the next read
			if h.OpCode == ws.OpPing {
				r.pings.Add(1)
			}
		}
	}()
	t.Cleanup(func() {
		r.Drop()
		server.Close()
	})
	return r
}

func (r *rig) Message(payload []byte, _ bool) { r.Pause(string(payload) == "pause") }
func (*rig) EndBatch()                        {}
func (*rig) Tick()                            {}
func (*rig) Closing(wire.CloseCode)           {}
func (r *rig) Closed()                        { r.closed.Store(true) }

func (r *rig) send(f ws.Frame) {
	r.t.Helper()
	if _, err := r.peer.Write(ws.MustCompileFrame(ws.MaskFrame(f))); err != nil {
		r.t.Fatal(err)
	}
	synctest.Wait()
}

func (r *rig) expectOpenAfter(wait time.Duration, open bool) {
	r.t.Helper()
	time.Sleep(wait)
	synctest.Wait()
	if r.closed.Load() == open {
		r.t.Fatalf("after %v more, open is %t", wait, !open)
	}
}

func TestAPeerThatAnswersStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, nil)
		for want := int32(1); want <= 10; want++ {
			r.expectOpenAfter(period, true)
			if got := r.pings.Load(); got != want {
				t.Fatalf("%d pings after %d periods", got, want)
			}
			r.send(ws.NewPongFrame(nil))
		}
		r.expectOpenAfter(3*period-time.Second, true)
		r.expectOpenAfter(time.Second, false)
	})
}

func TestAnUnansweredCloseIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, nil)
		r.Close(wire.CloseShutdown, "")
		r.expectOpenAfter(closeTimeout/2, true)
		r.send(ws.NewTextFrame([]byte("pause"))) // ignored, and no reason to wait longer
		r.expectOpenAfter(closeTimeout/2, false)
	})
}

func TestIdleTimeCountsFromTheLastMessageOrPing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const idle = 8 * time.Second
		r := newRig(t, idle, nil)
		for _, f := range []ws.Frame{ws.NewTextFrame(nil), ws.NewPingFrame(nil), ws.NewBinaryFrame(nil)} {
			r.expectOpenAfter(idle-time.Second, true)
			r.send(f)
		}
		r.expectOpenAfter(idle-time.Second, true)
		r.send(ws.NewPongFrame(nil))
		r.expectOpenAfter(time.Second+idle/4, false)
	})
}

func TestALongCloseReasonIsCutBetweenCharacters(t *testing.T) {
	got := closeFrame(wire.CloseTryAgain, strings.Repeat("é", 100))
	if string(got) != "\x88\x7c\x03\xf5"+strings.Repeat("é", 61) {
		t.Fatalf("got %q", got)
	}
}

func TestACloseReasonIsMadeValidText(t *testing.T) {
	for reason, want := range map[string]string{"a\xffb": "a?b", strings.Repeat("\x80", 200): "?"} {
		if got := closeFrame(wire.CloseTryAgain, reason)[4:]; string(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTheFirstPingHasTwoPeriodsToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, nil)
		r.expectOpenAfter(3*period-time.Second, true)
		r.expectOpenAfter(time.Second, false)
	})
}

func TestNoDeadlineRunsWhilePaused(t *testing.T) {
	for name, test := range map[string]struct {
		idleTimeout time.Duration
		closing     bool
	}{"ping": {}, "idle": {idleTimeout: period / 2}, "close": {closing: true}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, test.idleTimeout, nil)
				if test.closing {
					r.Close(wire.CloseShutdown, "")
				}
				r.expectOpenAfter(time.Second, true)
				r.Pause(true)
				r.expectOpenAfter(10*period, true)
				r.Pause(false)
				r.expectOpenAfter(2*period, false)
			})
		})
	}
}

// lastWords reports the end of the stream along with the first bytes, as TLS does
// when the peer's goodbye follows them.
type lastWords struct{ net.Conn }

func (c lastWords) Read(p []byte) (int, error) {
	n, _ := c.Conn.Read(p)
	return n, io.EOF
}

func TestTheEndOfInputWaitsForAPausedHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 0, func(c net.Conn) net.Conn { return lastWords{c} })
		r.send(ws.NewTextFrame([]byte("pause")))
		r.expectOpenAfter(time.Second, true)
		r.Pause(false)
		r.expectOpenAfter(0, false)
	})
}
