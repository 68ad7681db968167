package storage

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/nats-io/nats-server/v2/server"
)

// StallReplica stops a replica of the log from storing entries until the test ends, as a slow
// disk would. It picks one that a node reads from and that is not the leader, and returns its
// server's name; or nothing if there is none.
func (d *Deployment) StallReplica() string {
	js := d.connect()
	defer js.Conn().Close()
	stream, err := js.Stream(d.t.Context(), d.prefix+"_log")
	if errors.Is(err, context.DeadlineExceeded) { // as while a leader is elected
		return ""
	} else if err != nil {
		d.t.Fatal(err)
	}
	cluster, host := stream.CachedInfo().Cluster, ""
	for consumer := range stream.ListConsumers(d.t.Context()).Info() {
		if consumer.NumWaiting > 0 && consumer.Cluster.Leader != cluster.Leader {
			host = consumer.Cluster.Leader
		}
	}
	i := slices.IndexFunc(d.servers, func(s *server.Server) bool { return s.Name() == host })
	if i < 0 {
		return ""
	}
	replica := raftNode(d.servers[i], cluster.RaftGroup)
	if err := replica.PauseApply(); err != nil {
		d.t.Fatal(err)
	}
	d.t.Cleanup(replica.ResumeApply)
	return host
}

// raftNode reaches into the server, which exports the type but no way to it. No stream of the
// server may be made or deleted meanwhile.
func raftNode(s *server.Server, group string) server.RaftNode {
	field := reflect.ValueOf(s).Elem().FieldByName("raftNodes")
	return (*(*map[string]server.RaftNode)(field.Addr().UnsafePointer()))[group]
}
