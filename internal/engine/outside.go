package engine

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/hermod-broker/hermod/internal/util/pemfile"
)

const (
	reconnectWait = 250 * time.Millisecond
	// A server is given up when it has sent nothing for silenceLimit, though it is pinged. On a slow
	// link its answers wait behind megabytes of entries, so missedPings is only for one that no longer hears.
	pingPeriod, silenceLimit, missedPings = time.Second, 4 * time.Second, 30
	// writeTimeout bounds a write to a frozen server, during which no ping is sent.
	writeTimeout = 5 * time.Second
)

// outsideHosts checks a list of URLs and returns the part of them that may be shown. The
// library's own errors would repeat a URL whole, with its password.
func outsideHosts(list string) (string, error) {
	var hosts []string
	for text := range strings.SplitSeq(list, ",") {
		if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
			text = "nats://" + text
		}
		u, err := url.Parse(text)
		// A comma or a slash in a password makes the start of it look like a host.
		cutShort := err == nil && (strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") ||
			u.User != nil && len(hosts) > 0 && !strings.Contains(list, text))
		if err != nil || cutShort || u.Hostname() == "" || !slices.Contains([]string{"nats", "tls", "ws", "wss"}, u.Scheme) {
			return "", fmt.Errorf("--nats: URL number %d is not like nats://HOST:4222 or tls://USER:PASSWORD@HOST:4222; "+
				"percent-encode the punctuation in a password", len(hosts)+1)
		}
		hosts = append(hosts, u.Host)
	}
	return strings.Join(hosts, ","), nil
}

func connectOutside(config Config) (*nats.Conn, error) {
	hosts, err := outsideHosts(config.URL)
	if err != nil {
		return nil, err
	}
	conn, err := nats.Connect(config.URL, outsideOptions(config)...)
	switch {
	case errors.Is(err, nats.ErrAuthorization), errors.Is(err, nats.ErrAuthExpired), errors.Is(err, nats.ErrAuthRevoked):
		return nil, fmt.Errorf("NATS at %s refuses the credentials, or wants some: %w", hosts, err)
	case err != nil:
		return nil, fmt.Errorf("cannot connect to NATS at %s: %w", hosts, err)
	case lacksJetStream(conn):
		conn.Close()
		return nil, fmt.Errorf("NATS at %s has no JetStream for this account; enable it there", hosts)
	}
	if version := conn.ConnectedServerVersion(); isOutdated(version) {
		config.Logger.Warn("this NATS is older than 2.14; upgrade it, since old releases can lose streams in a crash", "version", version)
	}
	return conn, nil
}

func outsideOptions(config Config) []nats.Option {
	log := newThrottledLog(config.Logger)
	options := append(connectionOptions(config.Logger),
		nats.ReconnectWait(reconnectWait), nats.ReconnectJitter(reconnectWait, reconnectWait),
		nats.PingInterval(pingPeriod), nats.MaxPingsOutstanding(missedPings), nats.SetCustomDialer(watchfulDialer{}),
		nats.FlusherTimeout(writeTimeout), nats.ReconnectOnFlusherError(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			log.log(slog.LevelWarn, "lost the connection to NATS", "cause", err)
		}),
		nats.ReconnectHandler(func(conn *nats.Conn) {
			log.log(slog.LevelWarn, "connected to NATS again", "address", conn.ConnectedAddr())
		}),
		nats.ClosedHandler(func(conn *nats.Conn) {
			log.log(slog.LevelError, "NATS has closed the connection for good; restart the broker", "cause", conn.LastError())
		}),
	)
	if config.Creds != "" {
		options = append(options, credentials(config.Creds))
	}
	if config.CA != "" || config.Cert != "" {
		options = append(options, outsideTLS(config))
	}
	return options
}

// watchfulDialer makes connections that fail once they have been silent for silenceLimit.
type watchfulDialer struct{}

func (watchfulDialer) Dial(network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: nats.DefaultTimeout}
	conn, err := dialer.DialContext(context.Background(), network, address)
	if err != nil {
		return nil, err
	}
	return watchedConn{conn}, nil
}

type watchedConn struct{ net.Conn }

func (c watchedConn) Read(data []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(silenceLimit)); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(data)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = nats.ErrStaleConnection
	}
	return n, err
}

// outsideTLS reads its files for each connection, so that a renewed certificate needs no restart.
func outsideTLS(config Config) nats.Option {
	var certificate nats.TLSCertHandler
	if config.Cert != "" {
		certificate = func() (tls.Certificate, error) {
			pair, err := pemfile.KeyPair(config.Cert, config.Key)
			if err != nil {
				return tls.Certificate{}, fmt.Errorf("--nats-cert and --nats-key: %w", err)
			}
			return pair, nil
		}
	}
	var authorities nats.RootCAsHandler
	if config.CA != "" {
		authorities = func() (*x509.CertPool, error) {
			pool, err := pemfile.Authorities(config.CA)
			if err != nil {
				return nil, fmt.Errorf("--nats-ca: %w", err)
			}
			return pool, nil
		}
	}
	return nats.ClientTLSConfig(certificate, authorities)
}

// lacksJetStream is false when in doubt: a JetStream that is electing a leader is waited for.
func lacksJetStream(conn *nats.Conn) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	js, err := jetstream.New(conn)
	if err == nil {
		_, err = js.AccountInfo(ctx)
	}
	return errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount)
}

func isOutdated(version string) bool {
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err == nil && slices.Compare([]int{major, minor}, []int{2, 14}) < 0
}
