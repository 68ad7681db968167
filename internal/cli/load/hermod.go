package load

import (
	"bytes"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// Bare is Hermod's routes /pub/TOPIC and /sub/TOPIC.
type Bare struct{}

// Framing implements [Protocol].
func (Bare) Framing() Framing { return Framing{} }

// Path implements [Protocol].
func (Bare) Path(c *Conn) string {
	if len(c.Subscriptions()) == 0 {
		return "/pub/" + c.topic.destinations[0]
	}
	return "/sub/" + c.Subscriptions()[0]
}

// Greet implements [Protocol].
func (Bare) Greet(*Conn) {}

// Publish implements [Protocol].
func (Bare) Publish(_ string, body []byte) []byte { return body }

// Receive implements [Protocol].
func (Bare) Receive(c *Conn, message []byte) error {
	c.Deliver(nil, message)
	return nil
}

// Events is [Bare] with subscribers that take server-sent events.
type Events struct{ Bare }

// Framing implements [Protocol].
func (Events) Framing() Framing { return Framing{Events: true} }

// Multi is Hermod's /multi. Only with Meta can it run a [Resume] scenario.
type Multi struct{ Meta bool }

// Framing implements [Protocol].
func (Multi) Framing() Framing { return Framing{} }

// Path implements [Protocol].
func (m Multi) Path(*Conn) string {
	if m.Meta {
		return "/multi?meta=1"
	}
	return "/multi"
}

// Greet implements [Protocol].
func (Multi) Greet(c *Conn) {
	after := ""
	if c.Position != "" {
		after = "&after=" + url.QueryEscape(c.Position)
	}
	for _, topic := range c.Subscriptions() {
		c.Ask([]byte("/sub/" + topic + "?ref=1" + after + "\r\n"))
	}
}

// rejoin implements [rejoiner].
func (Multi) rejoin(c *Conn) {
	request := "/sub/" + c.Subscriptions()[0] + "?ref=1\r\n"
	c.Ask([]byte("/multi/stop" + request))
	c.Ask([]byte(request))
}

// Publish implements [Protocol].
func (Multi) Publish(topic string, body []byte) []byte {
	return slices.Concat([]byte("/pub/"+topic+"\r\n"), body)
}

// Receive implements [Protocol]. It ignores notices of loss, which shows in the numbers.
func (m Multi) Receive(c *Conn, message []byte) error {
	end := bytes.IndexByte(message, '\n')
	if end < 1 || message[end-1] != '\r' {
		c.generator.faults.Corrupt++
		return nil
	}
	path, query, body := message[:end-1], []byte(nil), message[end+1:]
	if i := bytes.IndexByte(path, '?'); i >= 0 {
		path, query = path[:i], path[i+1:]
	}
	switch {
	case bytes.HasPrefix(path, []byte("/sub/")):
		c.Deliver(path[len("/sub/"):], body)
	case bytes.HasPrefix(path, []byte("/multi/ok/")):
		if m.Meta {
			c.Position = parameter(query, "id")
		}
		c.Answered()
	case bytes.HasPrefix(path, []byte("/multi/error")):
		return fmt.Errorf("the server refused a request: %.200q", parameter(query, "code")+": "+strings.TrimSpace(string(body)))
	}
	return nil
}

// State is /set and /get on Hermod's /multi?meta=1, for the scenarios of a key-value store.
type State struct{}

// Framing implements [Protocol].
func (State) Framing() Framing { return Framing{} }

// Path implements [Protocol].
func (State) Path(*Conn) string { return "/multi?meta=1" }

// Greet implements [Protocol].
func (State) Greet(c *Conn) {
	if len(c.Subscriptions()) > 0 {
		c.Ask([]byte("/get/" + c.Topic() + "?ref=1\r\n"))
	}
}

// Publish implements [Protocol].
func (State) Publish(key string, body []byte) []byte {
	return slices.Concat([]byte("/set/"+key+"?ref=1\r\n"), body)
}

// Receive implements [Protocol].
func (State) Receive(c *Conn, message []byte) error {
	switch end := bytes.IndexByte(message, '\n'); {
	case end > 0 && bytes.HasPrefix(message, []byte("/get/")):
		line := message[:end-1]
		c.Deliver(line[bytes.LastIndexByte(line, '=')+1:], message[end+1:]) // the topic comes last
	case bytes.HasPrefix(message, []byte("/multi/sent/")):
		c.Answered()
	default:
		return Multi{}.Receive(c, message)
	}
	return nil
}

func parameter(query []byte, name string) string {
	values, _ := url.ParseQuery(string(query)) // it keeps the parameters that are well formed
	return values.Get(name)
}
