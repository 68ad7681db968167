package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"

	"github.com/hermod-broker/hermod"
	"github.com/hermod-broker/hermod/backend/link"
	"github.com/hermod-broker/hermod/internal/engine"
)

// storageFlags say where the log and the queues live. With none of them, see [jobDirectory].
type storageFlags struct {
	Memory     bool        `group:"Storage" help:"Keep jobs and values in memory too, and lose them with the process. By default they are kept in hermod-data."`
	Engine     engineFlags `embed:""`
	Upstream   filled      `group:"Links" placeholder:"URL" help:"Be an edge of the broker at this base URL: share its messages and jobs."`
	LinkSecret edgeSecret  `group:"Links" secret:"" placeholder:"SECRET" help:"What linked brokers know each other by: 32 random bytes or more. With it, this one accepts edges."`
}

func (f *storageFlags) chosen() bool { return f.Memory || f.elsewhere() }

func (f *storageFlags) elsewhere() bool {
	return f.Upstream != "" || !reflect.ValueOf(f.Engine).IsZero()
}

// link sets the options for accepting links, and for making one.
func (f *storageFlags) link(options *hermod.Options) (err error) {
	options.LinkSecret = string(f.LinkSecret)
	switch {
	case f.Memory && f.elsewhere():
		return errors.New("--memory stores nothing, so it goes with no --data, --cluster, --nats or --upstream")
	case f.Upstream == "":
		return nil
	case !reflect.ValueOf(f.Engine).IsZero():
		return errors.New("--upstream keeps messages and jobs in the upstream broker, so it goes with no --data, --cluster or --nats")
	case f.LinkSecret == "":
		return errors.New("--upstream needs the --link-secret that the upstream broker was given")
	}
	if options.Backend, err = link.New(link.Options{URL: string(f.Upstream), Secret: options.LinkSecret}); err != nil {
		return fmt.Errorf("--upstream: %w", err)
	}
	return nil
}

type engineFlags struct {
	Data          filled   `group:"Storage" placeholder:"DIR" help:"Keep messages, jobs and values in this directory, so that they survive a crash."`
	Node          filled   `group:"Storage" placeholder:"NAME" help:"This node's name in a cluster: unique, and the same at every start."`
	Cluster       filled   `group:"Storage" placeholder:"HOST:PORT" help:"Be a node of a cluster, and listen here for the others."`
	Peers         peers    `group:"Storage" placeholder:"HOST:PORT" help:"Where each of three or more nodes is reached, this one included; repeatable."`
	ClusterSecret filled   `group:"Storage" secret:"" placeholder:"SECRET" help:"What the nodes know each other by: 32 random bytes or more."`
	NATS          filled   `group:"Storage" name:"nats" secret:"" placeholder:"URL" help:"Keep messages, jobs and values in this NATS JetStream; commas part several URLs."`
	NATSReplicas  count    `group:"Storage" name:"nats-replicas" placeholder:"N" help:"Servers that hold each stream. By default a new stream gets three, if there are as many."`
	NATSCreds     fileName `group:"Storage" name:"nats-creds" placeholder:"FILE" help:"A NATS credentials file."`
	NATSCA        fileName `group:"Storage" name:"nats-ca" placeholder:"FILE" help:"Require TLS, and trust the authorities in this PEM file."`
	NATSCert      fileName `group:"Storage" name:"nats-cert" placeholder:"FILE" help:"A client certificate to show NATS, in PEM."`
	NATSKey       fileName `group:"Storage" name:"nats-key" placeholder:"FILE" help:"The key of that certificate."`
	NATSPrefix    filled   `group:"Storage" name:"nats-prefix" placeholder:"hermod" help:"Begins the streams' names, so that deployments can share a NATS."`
}

// config returns nil unless the messages are kept in NATS JetStream.
func (f *engineFlags) config(log *slog.Logger) (*engine.Config, error) {
	if reflect.ValueOf(*f).IsZero() {
		return nil, nil
	}
	if f.NATSPrefix != "" && f.NATS == "" {
		return nil, errors.New("--nats-prefix needs --nats")
	}
	config := &engine.Config{
		Dir: string(f.Data), Node: string(f.Node), Cluster: string(f.Cluster), Peers: f.Peers, Secret: string(f.ClusterSecret),
		URL: string(f.NATS), Creds: string(f.NATSCreds), CA: string(f.NATSCA), Cert: string(f.NATSCert), Key: string(f.NATSKey),
		Prefix: string(f.NATSPrefix), Replicas: int(f.NATSReplicas), Logger: log,
	}
	return config, config.Check()
}

// peers gathers addresses from repeated and comma-separated values.
type peers []string

func (p *peers) UnmarshalText(text []byte) error {
	return eachItem(text, func(address string) error {
		*p = append(*p, address)
		return nil
	})
}

// fileName names a file of keys. It refuses the keys themselves, which an error about a
// missing file would repeat.
type fileName filled

func (n *fileName) UnmarshalText(text []byte) error {
	if strings.Contains(string(text), "-----") {
		return errors.New("give the name of a file, not the key itself")
	}
	return (*filled)(n).UnmarshalText(text)
}
