package socket

import "net"

// underTLS is a connection whose bytes a loop can come to carry in its place.
type underTLS struct{ net.Conn }

// UnderTLS is for a listener to put between a plain connection and [crypto/tls.Server].
// A socket that is opened on the result is served by a loop, as a plain one is.
func UnderTLS(conn net.Conn) net.Conn { return &underTLS{conn} }

// NetConn is for [innermost].
func (u *underTLS) NetConn() net.Conn { return u.Conn }
