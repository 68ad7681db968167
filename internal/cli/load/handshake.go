package load

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

const (
	largestAnswer = 64 << 10
	upgradeLines  = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: SGVybW9kJ3MgbG9hZGdlbg==\r\n"
	eventsType    = "text/event-stream"
	eventsLine    = "Accept: " + eventsType + "\r\n"
)

func (c *Conn) appendHandshake(dst []byte) []byte {
	g := c.generator
	path, wish := g.Protocol.Path(c), upgradeLines
	if c.wantsEvents() {
		wish = eventsLine
	}
	if query := g.URL.Query().Encode(); query != "" && strings.Contains(path, "?") {
		path += "&" + query
	} else if query != "" {
		path += "?" + query
	}
	dst = fmt.Appendf(dst, "GET %s%s HTTP/1.1\r\nHost: %s\r\n%s", g.basePath(), path, g.URL.Host, wish)
	return append(append(dst, g.headerLines...), "\r\n"...)
}

func headerLines(o Options) []byte {
	request := http.Request{Header: http.Header{}}
	if user := o.URL.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	if o.Token != "" {
		request.Header.Set("Authorization", "Bearer "+o.Token)
	}
	if name := o.Protocol.Framing().Subprotocol; name != "" {
		request.Header.Set("Sec-WebSocket-Protocol", name)
	}
	if o.Scenario.Compress {
		request.Header.Set("Sec-WebSocket-Extensions", compressionOffer)
	}
	var lines bytes.Buffer
	_ = request.Header.Write(&lines)
	return lines.Bytes()
}

// readHandshake returns what follows the server's answer.
func (c *Conn) readHandshake(p []byte) (frames []byte) {
	g := c.generator
	if len(c.partial) > 0 {
		p = append(c.partial, p...)
	}
	headers, frames, complete := bytes.Cut(p, []byte("\r\n\r\n"))
	if complete && c.isAccepted(headers) {
		if c.wantsEvents() {
			c.events = newEventStream(headers)
		}
		if g.Scenario.Compress && !bytes.Contains(headers, []byte("permessage-deflate")) {
			g.fail(errors.New("the server does not agree to compression"))
		}
		c.upgraded, c.partial = true, nil
		g.handshakes--
		g.connected++
		g.Protocol.Greet(c)
		return frames
	}
	c.partial = bytes.Clone(p)
	if err := refusal(p, complete); err != nil {
		c.broken(err)
	}
	return nil
}

func (c *Conn) isAccepted(headers []byte) bool {
	if c.wantsEvents() {
		return bytes.HasPrefix(headers, []byte("HTTP/1.1 200")) && bytes.Contains(headers, []byte(eventsType))
	}
	return bytes.HasPrefix(headers, []byte("HTTP/1.1 101"))
}

// refusal returns nil if more of the answer is worth waiting for.
func refusal(answer []byte, hasHeaders bool) error {
	const start = "HTTP/"
	mayGoOn := len(answer) < largestAnswer
	if !hasHeaders && mayGoOn && strings.HasPrefix(start, string(answer[:min(len(answer), len(start))])) {
		return nil
	}
	response, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(answer)), nil)
	if err != nil {
		return errors.New("the server does not speak HTTP")
	}
	if !strings.HasPrefix(response.Header.Get("Content-Type"), "text/plain") && response.StatusCode != http.StatusUnauthorized {
		return fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	body, err := io.ReadAll(response.Body)
	if err != nil && mayGoOn {
		return nil // the body is on its way
	}
	return fmt.Errorf("the server answered %d %s: %.200q", response.StatusCode, http.StatusText(response.StatusCode), bytes.TrimSpace(body))
}
