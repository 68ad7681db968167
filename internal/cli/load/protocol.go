package load

// Protocol is what a server speaks inside WebSocket messages.
type Protocol interface {
	// Framing is the same for every connection.
	Framing() Framing
	// Path is where c connects, relative to the server's base URL.
	Path(c *Conn) string
	// Greet makes the requests that log c in and subscribe it.
	Greet(c *Conn)
	// Publish returns the message that sends body, and has it in one piece.
	Publish(topic string, body []byte) []byte
	// Receive handles a message, which it may not keep. An error ends the run.
	Receive(c *Conn, message []byte) error
}

// Framing is what a protocol asks of the WebSocket.
type Framing struct {
	Subprotocol string
	// Binary makes every message binary, whatever its body is.
	Binary bool
	// Events gives subscribers an event stream in its place, which carries only text.
	Events bool
}

// Requester is a protocol that can run a [Work] scenario. Its Receive passes each job to
// [Conn.Take], and its end to [Conn.Finish] or [Conn.FinishWith].
type Requester interface {
	// Request has c send job n, whose body it may not keep.
	Request(c *Conn, n uint64, body []byte)
}

// rejoiner is a protocol that can run a [Churn] scenario.
type rejoiner interface {
	// rejoin makes the requests that end c's subscription and start it again.
	rejoin(c *Conn)
}
