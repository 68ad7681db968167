package listen

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"syscall"
	"time"
)

// Listener is an open listening socket. The connections that it accepts
// are of the kinds that the broker can hand to its event loops.
type Listener struct {
	net.Listener

	// URL is where a client on this machine connects. For a Unix socket its
	// host is localhost.
	URL string
	// SocketPath is the file of a Unix socket, and otherwise empty.
	SocketPath string
	// SelfSigned is set when the default certificate was made at start.
	SelfSigned bool
	// Exposed is set when other machines can connect without a client certificate.
	Exposed bool
}

// Open starts listening. backlog caps the connections that wait to be
// accepted; zero leaves that to the system.
func (a Address) Open(ctx context.Context, backlog int) (*Listener, error) {
	l, err := a.open(ctx, backlog)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", a, err)
	}
	return l, nil
}

func (a Address) open(ctx context.Context, backlog int) (*Listener, error) {
	var config *tls.Config
	if a.tls != nil {
		var err error
		if config, err = a.tls.load(); err != nil {
			return nil, err
		}
	}
	socket, err := a.bind(ctx)
	if err != nil {
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = op.Err // the rest repeats the address
		}
		return nil, err
	}
	if backlog > 0 {
		if err := setBacklog(socket.(syscall.Conn), backlog); err != nil {
			socket.Close()
			return nil, fmt.Errorf("backlog: %w", err)
		}
	}

	l := &Listener{Listener: socket}
	host := "localhost"
	if tcp, ok := socket.Addr().(*net.TCPAddr); ok {
		host = net.JoinHostPort(a.hostToDial(tcp.IP), strconv.Itoa(tcp.Port))
		l.Exposed = a.exposedAt(tcp.IP)
	} else {
		l.SocketPath = socket.Addr().String()
	}
	l.URL = "http://" + host
	if config != nil {
		l.Listener = newTLSListener(socket, a.tls, config)
		l.URL = "https://" + host
		l.SelfSigned = a.tls.selfSigned()
	}
	return l, nil
}

// Exposed reports whether the URL alone shows that its listener will be. Where a host
// name or an inherited socket leads is known only once it is open.
func (a Address) Exposed() bool {
	ip := net.ParseIP(a.host)
	return ip != nil && !a.inherited && a.exposedAt(ip)
}

func (a Address) exposedAt(ip net.IP) bool {
	return !ip.IsLoopback() && (a.tls == nil || a.tls.clientAuth() != tls.RequireAndVerifyClientCert)
}

func (a Address) hostToDial(bound net.IP) string {
	switch {
	case bound.Equal(net.IPv4zero):
		return "127.0.0.1"
	case bound.IsUnspecified():
		return "::1"
	case a.inherited:
		return bound.String()
	default:
		return a.host
	}
}

func (a Address) bind(ctx context.Context) (net.Listener, error) {
	// The broker's heartbeat finds dead peers, so TCP need not probe too.
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	if a.reusePort {
		config.Control = reusePort
	}
	switch {
	case a.inherited:
		return inherit(a.fd)
	case a.socketPath != "":
		if err := removeStaleSocket(ctx, a.socketPath); err != nil {
			return nil, err
		}
		return config.Listen(ctx, "unix", a.socketPath)
	case net.ParseIP(a.host).To4() != nil:
		// On the "tcp" network, 0.0.0.0 would take in IPv6 as well.
		return config.Listen(ctx, "tcp4", net.JoinHostPort(a.host, a.port))
	default:
		return config.Listen(ctx, "tcp", net.JoinHostPort(a.host, a.port))
	}
}

// removeStaleSocket deletes a socket file that a killed process left behind. It
// leaves a live socket, and any other kind of file, alone.
func removeStaleSocket(ctx context.Context, path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists and is not a socket", path)
	}
	dialer := net.Dialer{Timeout: time.Second}
	conn, err := dialer.DialContext(ctx, "unix", path)
	switch {
	case errors.Is(err, errRefused):
		return os.Remove(path)
	case err != nil:
		return err
	}
	conn.Close()
	return fmt.Errorf("another process is listening on %s", path)
}
