package engine

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/hermod-broker/hermod/client"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/freeport"
	"github.com/hermod-broker/hermod/internal/dev/brokertest/proxy"
)

func startNATS(t *testing.T, options *server.Options) *server.Server {
	options.Host, options.Port, options.StoreDir = "127.0.0.1", server.RANDOM_PORT, t.TempDir()
	options.NoSigs, options.JetStreamMaxStore, options.JetStreamMaxMemory = true, maxStore, maxMemory
	options.AuthTimeout = patience.Seconds()
	s, err := server.NewServer(options)
	must(t, err)
	s.Start()
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	if !s.ReadyForConnections(patience) {
		t.Fatal("NATS did not start")
	}
	return s
}

func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestUnusableNATSIsNamedWithoutCredentials(t *testing.T) {
	t.Parallel()
	guarded := startNATS(t, &server.Options{JetStream: true, Authorization: "token"}).Addr().String()
	plain := startNATS(t, &server.Options{Username: "u", Password: "hunter2"}).Addr().String()
	absent := freeport.Reserve(t)
	for url, cause := range map[string]string{
		"nats://u:hunter2@" + absent: "cannot connect to NATS at " + absent,
		"nats://hunter2@" + guarded:  "NATS at " + guarded + " refuses the credentials",
		"nats://u:hunter2@" + plain:  "NATS at " + plain + " has no JetStream",
	} {
		if line := wantRefusal(t, []string{"--nats", url}, 1, cause); strings.Contains(line, "hunter2") {
			t.Errorf("the password is shown: %s", line)
		}
	}
}

func TestNATSWithAPasswordAndMutualTLS(t *testing.T) {
	t.Parallel()
	certificate, key, security := loopbackTLS(t)
	s := startNATS(t, &server.Options{JetStream: true, Username: "u", Password: "hunter2/,", TLSConfig: security, TLSVerify: true, TLSTimeout: 10})
	url := "tls://u:hunter2%2F%2C@" + freeport.Reserve(t) + ",tls://u:hunter2%2F%2C@" + s.Addr().String()
	own := []string{"--nats", url, "--nats-cert", certificate, "--nats-key", key}
	wantRefusal(t, own, 1, "cannot connect to NATS")
	wantRefusal(t, []string{"--nats", url, "--nats-ca", certificate}, 1, "NATS at")

	b := startBroker(t, append(own, "--nats-ca", certificate, "--log-level", "debug")...)
	b.send("/pub/news", "Good news")
	s.Shutdown()
	if b.AwaitLog("lost the connection to NATS"); strings.Contains(b.Stderr(), "hunter2") {
		t.Errorf("the password is in the log:\n%s", b.Stderr())
	}
}

func TestNATSFilesAreReadAsAListenersAre(t *testing.T) {
	t.Parallel()
	certificate, key, security := loopbackTLS(t)
	url := "tls://" + startNATS(t, &server.Options{JetStream: true, TLSConfig: security, TLSVerify: true, TLSTimeout: 10}).Addr().String()
	flags := func(ca, cert, key string) []string {
		return []string{"--nats", url, "--nats-ca", ca, "--nats-cert", cert, "--nats-key", key}
	}
	read := func(path string) string {
		text, err := os.ReadFile(path)
		must(t, err)
		return string(text)
	}
	edited := func(path string) string {
		return writeFile(t, []byte("\ufeff"+strings.ReplaceAll(read(path), "\n", "\r\n  ")))
	}
	startBroker(t, flags(edited(certificate), edited(certificate), edited(key))...).send("/pub/news", "Good news")

	cutShort := writeFile(t, []byte(read(certificate)+read(certificate)[:100]))
	wantRefusal(t, flags(cutShort, certificate, key), 1, "--nats-ca: "+cutShort+" has a PEM block that is damaged")
	wantRefusal(t, flags(certificate, cutShort, key), 1, "--nats-cert and --nats-key: "+cutShort+" has a PEM block that is damaged")
	wantRefusal(t, flags(key, certificate, key), 1, "--nats-ca: "+key+" holds no PEM certificate")
}

func TestNATSWithACredentialsFile(t *testing.T) {
	t.Parallel()
	pair := func(create func() (nkeys.KeyPair, error)) (nkeys.KeyPair, string) {
		keys, err := create()
		must(t, err)
		public, err := keys.PublicKey()
		must(t, err)
		return keys, public
	}
	sign := func(claims jwt.Claims, by nkeys.KeyPair) string {
		token, err := claims.Encode(by)
		must(t, err)
		return token
	}
	operator, operatorID := pair(nkeys.CreateOperator)
	_, systemID := pair(nkeys.CreateAccount)
	account, accountID := pair(nkeys.CreateAccount)
	user, userID := pair(nkeys.CreateUser)

	claims, accounts := jwt.NewAccountClaims(accountID), new(server.MemAccResolver)
	claims.Limits.DiskStorage, claims.Limits.Streams, claims.Limits.Consumer = jwt.NoLimit, jwt.NoLimit, jwt.NoLimit
	must(t, accounts.Store(accountID, sign(claims, operator)))
	must(t, accounts.Store(systemID, sign(jwt.NewAccountClaims(systemID), operator)))
	url := startNATS(t, &server.Options{JetStream: true, TrustedKeys: []string{operatorID}, AccountResolver: accounts, SystemAccount: systemID}).ClientURL()

	seed, err := user.Seed()
	must(t, err)
	creds, err := jwt.FormatUserConfig(sign(jwt.NewUserClaims(userID), account), seed)
	must(t, err)
	wantRefusal(t, []string{"--nats", url}, 1, "refuses the credentials")
	startBroker(t, "--nats", url, "--nats-creds", writeFile(t, creds)).send("/pub/news", "Good news")

	saved := strings.ReplaceAll(strings.TrimSpace(string(creds)), "\n", " \r")
	utf16 := "\xff\xfe" + strings.Join(strings.Split(saved, ""), "\x00") + "\x00"
	startBroker(t, "--nats", url, "--nats-creds", writeFile(t, []byte(utf16))).send("/pub/news", "Good news")
	empty := writeFile(t, nil)
	wantRefusal(t, []string{"--nats", url, "--nats-creds", empty}, 1, "--nats-creds: "+empty)
}

func TestPrefixesKeepDeploymentsApart(t *testing.T) {
	t.Parallel()
	url := startNATS(t, &server.Options{JetStream: true}).ClientURL()
	red, blue := startBroker(t, "--nats", url, "--nats-prefix", "red"), startBroker(t, "--nats", url, "--nats-prefix", "blue")
	for from, to := range map[string]string{"/pub/a": "/sub/a", "/push/a": "/pull/a"} {
		s := red.subscribe(to, client.SubscribeOptions{})
		blue.send(from, "blue")
		red.expect(s, red.send(from, "red"), "red")
	}
}

func TestSmallMaxPayloadIsLoggedShownAndKept(t *testing.T) {
	t.Parallel()
	const payload = 600 << 10
	b := startBroker(t, "--nats", startNATS(t, &server.Options{JetStream: true, MaxPayload: payload}).ClientURL())
	b.AwaitLog("cannot store messages as large")
	c := b.dial()
	if c.MaxBody() >= payload || c.MaxBody() < payload-16<<10 {
		t.Fatalf("hello gives a limit of %d", c.MaxBody())
	}
	body := strings.Repeat("x", c.MaxBody())
	b.send("/pub/a", body)
	b.send("/push/a", body)
	if status, _ := b.request(http.MethodPost, "/pub/a", body+"x"); status != http.StatusRequestEntityTooLarge {
		t.Errorf("one byte more gets status %d", status)
	}
	if _, err := c.Send(b.ctx, "/pub/a", []byte(body+"x")); !errors.Is(err, client.ErrTooLarge) {
		t.Errorf("one byte more gets %v", err)
	}
}

func TestSilentNATSIsGivenUpAndFoundAgain(t *testing.T) {
	t.Parallel()
	p := proxy.Start(t, startNATS(t, &server.Options{JetStream: true}).Addr().String())
	b := startBroker(t, "--nats", addressOf(p))
	first := b.send("/pub/news", "first")
	p.Stall(proxy.Both)
	b.AwaitLog("stale connection")
	p.Cut()
	b.AwaitLog("connected to NATS again")
	news := b.awaitReady().subscribe("/sub/news", client.SubscribeOptions{After: first})
	b.expect(news, b.send("/pub/news", "second"), "second")
}

func TestSlowNATSIsKept(t *testing.T) {
	t.Parallel()
	const burst = 8 // which takes over six seconds, with the answers to pings behind it
	s := startNATS(t, &server.Options{JetStream: true, WriteDeadline: patience})
	p := proxy.Start(t, s.Addr().String())
	slow, err := open(Config{URL: addressOf(p)})
	must(t, err)
	defer slow.conn.Close()
	news, err := slow.conn.SubscribeSync("news")
	must(t, err)
	must(t, slow.conn.Flush())
	fast, err := open(Config{URL: s.ClientURL()})
	must(t, err)
	defer fast.conn.Close()

	p.Slow(100 * time.Millisecond)
	for range burst {
		must(t, fast.conn.Publish("news", make([]byte, 256<<10)))
	}
	for range burst {
		_, err := news.NextMsg(patience)
		must(t, err)
	}
	if dials := p.Accepted(); dials != 1 {
		t.Errorf("it has dialled %d times", dials)
	}
}
