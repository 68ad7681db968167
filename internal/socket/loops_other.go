//go:build !linux

package socket

import (
	"net"

	"github.com/hermod-broker/hermod/internal/data/outbox"
)

// loops is empty on this system: every connection gets a netTransport.
type loops struct{}

type fdTransport struct{}

func (*loops) init(*outbox.Group) {}

func (*loops) adopt(*Conn, net.Conn) (transport, []byte) { return nil, nil }

func (*loops) stop() {}

// These cannot see into this system's queues.

func unreceivedOn(net.Conn) int64 { return 0 }

func unreadOn(net.Conn) int { return 0 }
