package engine

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"net/url"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// nowhere is the address that a node gives out as its own. The server tells each node
// where the others listen and cannot be kept from it, but no port has this number: so
// nodes connect only through --peers, and never around a proxy or a tunnel.
const nowhere = "127.0.0.1:65536"

// joinCluster turns the options of a server that is alone into those of a node.
func joinCluster(options *server.Options, config Config) error {
	host, port, err := splitAddress(config.Cluster)
	if err != nil {
		return err
	}
	security, err := routeTLS(config.Secret)
	if err != nil {
		return err
	}
	options.ServerName = config.Node
	// Routes wait for a client listener, so there must be one. Its token stays in this process.
	options.DontListen, options.Host, options.Port = false, "127.0.0.1", server.RANDOM_PORT
	options.Cluster = server.ClusterOpts{
		Name: "hermod", Host: host, Port: port, Advertise: nowhere, NoAdvertise: true,
		TLSConfig: security, TLSTimeout: 5,
		// A route that went silent is replaced only once it has been given up.
		PingInterval: 2 * time.Second, MaxPingsOut: 4,
	}
	for _, peer := range config.Peers {
		options.Routes = append(options.Routes, &url.URL{Scheme: "nats-route", Host: peer})
	}
	return nil
}

// missingPeers is nil unless the engine is a node of a cluster and lacks a route to another.
func (e *engine) missingPeers() error {
	if e.peers == 0 {
		return nil
	}
	if connected := e.server.server.NumRemotes(); connected < e.peers {
		return fmt.Errorf("this node is connected to %d of its %d peers (a cluster needs all its nodes at its first start, and most of them later)", connected, e.peers)
	}
	return nil
}

// routeTLS derives one certificate from the secret, which both ends of a route show and
// which is all that either trusts. Nodes of different releases must derive the same.
func routeTLS(secret string) (*tls.Config, error) {
	const name = "cluster.hermod.invalid"
	seed, err := hkdf.Key(sha256.New, []byte(secret), nil, "hermod cluster routes 1", ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name}, DNSNames: []string{name},
		// No clock is so wrong as to keep a node out.
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(certificate)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: name, RootCAs: trusted,
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: trusted,
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key, Leaf: certificate}},
	}, nil
}
