package socket

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
	"golang.org/x/sys/unix"

	"github.com/hermod-broker/hermod/internal/data/outbox"
	"github.com/hermod-broker/hermod/internal/wire"
)

// echo is a handler that sends each message back.
type echo struct {
	conn   *Conn
	handle func(*Conn)
	closed chan struct{}
}

func (e echo) Message(payload []byte, _ bool) {
	if e.handle != nil {
		e.handle(e.conn)
	}
	e.conn.WriteText(payload)
}

func (echo) EndBatch()              {}
func (echo) Tick()                  {}
func (echo) Closing(wire.CloseCode) {}
func (e echo) Closed()              { close(e.closed) }

// socketPairs returns both ends of count TCP connections.
func socketPairs(t *testing.T, count int) (near, peers []net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for range count {
		peer, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { peer.Close() })
		_ = peer.SetDeadline(time.Now().Add(time.Minute))
		accepted, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		near, peers = append(near, accepted), append(peers, peer)
	}
	return near, peers
}

// serve answers messages until the test ends. It calls handle, if given, before each echo.
func serve(t *testing.T, near []net.Conn, handle func(*Conn)) (conns []*Conn) {
	t.Helper()
	server := NewServer(Config{Outboxes: outbox.NewGroup(1<<20, 1<<30, func() {}), Ping: time.Hour})
	t.Cleanup(server.Close)
	for _, raw := range near {
		c := &Conn{server: server, parser: parser{limit: 1 << 20}}
		closed := make(chan struct{})
		c.handler = echo{c, handle, closed}
		c.outbox.Init(server.config.Outboxes)
		c.serve(raw, nil)
		t.Cleanup(func() {
			c.Drop()
			<-closed
		})
		conns = append(conns, c)
	}
	return conns
}

func TestSocketsThatAreServedTogetherKeepTheirOwnBytes(t *testing.T) {
	near, peers := socketPairs(t, 100)
	serve(t, near, nil)
	expectEchoes(t, peers)
}

func expectEchoes(t *testing.T, peers []net.Conn) {
	t.Helper()
	for round := range 20 {
		body := func(peer int) []byte { // from a few bytes to well past a small read
			return bytes.Repeat(fmt.Appendf(nil, "%d.%d ", round, peer), 1+(peer*round*37)%1500)
		}
		for i, peer := range peers {
			if _, err := peer.Write(ws.MustCompileFrame(ws.MaskFrame(ws.NewTextFrame(body(i))))); err != nil {
				t.Fatal(err)
			}
		}
		for i, peer := range peers {
			if got, err := wsutil.ReadServerText(peer); err != nil || !bytes.Equal(got, body(i)) {
				t.Fatalf("round %d, peer %d: %.40q and %v", round, i, got, err)
			}
		}
	}
}

func TestSocketsAreServedWhereIOUringIsForbidden(t *testing.T) {
	inOwnProcess(t, func() {
		forbid(t, unix.SYS_IO_URING_SETUP, unix.SECCOMP_RET_KILL_PROCESS)
		TestSocketsThatAreServedTogetherKeepTheirOwnBytes(t)
	})
}

func TestSocketsAreServedWhereALoopCouldNotSleep(t *testing.T) {
	inOwnProcess(t, func() {
		near, peers := socketPairs(t, 2)
		forbid(t, unix.SYS_EPOLL_CTL, unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSPC))
		serve(t, near, nil)
		expectEchoes(t, peers)
	})
}

// Until then the loop may use the descriptor, whose number another socket could take.
func TestASocketThatCannotBeWatchedEndsAfterTheLoopsTurn(t *testing.T) {
	near, peers := socketPairs(t, 1)
	serve(t, near, func(c *Conn) {
		l := &c.direct
		c.Pause(true)
		if err := unix.EpollCtl(l.loop.epoll, unix.EPOLL_CTL_ADD, int(l.fd), new(unix.EpollEvent)); err != nil {
			t.Error(err)
		}
		c.Pause(false) // cannot add it a second time
		if fd, _, _, _ := l.state(); fd < 0 {
			t.Error("the socket was closed while the loop served it")
		}
	})
	if err := wsutil.WriteClientText(peers[0], nil); err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadAll(peers[0]); err != nil {
		t.Fatalf("the socket did not end: %v", err)
	}
}

// inOwnProcess is for a test that changes its process for good.
func inOwnProcess(t *testing.T, test func()) {
	t.Helper()
	const inside = "HERMOD_TEST_OWN_PROCESS"
	if os.Getenv(inside) != "" {
		test()
		return
	}
	self := exec.Command(os.Args[0], "-test.v", "-test.run", "^"+t.Name()+"$")
	self.Env = append(os.Environ(), inside+"=1")
	output, err := self.CombinedOutput()
	if strings.Contains(string(output), "--- SKIP") {
		t.Skipf("%s", output)
	}
	if err != nil || !strings.Contains(string(output), "--- PASS") {
		t.Fatalf("%v\n%s", err, output)
	}
}

func forbid(t *testing.T, call, answer uint32) {
	t.Helper()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: answer},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) // if this fails, so does the next
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP,
		unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		t.Skipf("this system has no seccomp: %v", errno)
	}
}
