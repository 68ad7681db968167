package listen

import (
	"crypto/tls"
	"net"
	"sync/atomic"

	"github.com/hermod-broker/hermod/internal/socket"
)

// Reload reads the listener's TLS files again, for the connections that come from now
// on. It reports false without TLS. On an error nothing changes. Calls must not overlap.
func (l *Listener) Reload() (bool, error) {
	secure, ok := l.Listener.(*tlsListener)
	if !ok {
		return false, nil
	}
	config, err := secure.settings.load()
	if err != nil {
		return false, err
	}
	secure.config.Store(config)
	return true, nil
}

// tlsListener changes its whole configuration at once, and with it the keys of session
// tickets. So no client can resume its way past a change of authorities.
type tlsListener struct {
	net.Listener
	settings *tlsSettings
	config   atomic.Pointer[tls.Config]
}

func newTLSListener(plain net.Listener, settings *tlsSettings, config *tls.Config) *tlsListener {
	l := &tlsListener{Listener: plain, settings: settings}
	l.config.Store(config)
	return l
}

func (l *tlsListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return tls.Server(socket.UnderTLS(conn), l.config.Load()), nil
}
