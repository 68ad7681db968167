package listen

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Address is a parsed listen URL.
type Address struct {
	text string

	host, port string
	socketPath string // set for a Unix socket, in place of host and port
	inherited  bool   // fd is already listening
	fd         int
	reusePort  bool

	tls *tlsSettings // nil for plain text
}

// String returns the URL as it was written.
func (a Address) String() string { return a.text }

// AnyPort reports whether the system is to pick the port.
func (a Address) AnyPort() bool {
	return a.socketPath == "" && !a.inherited && strings.Trim(a.port, "0") == ""
}

// Parse reads a listen URL. It touches neither files nor the network.
func Parse(text string) (Address, error) {
	a := Address{text: text}
	if err := a.parse(); err != nil {
		return Address{}, fmt.Errorf("listen URL %q: %w", text, err)
	}
	return a, nil
}

func (a *Address) parse() error {
	location, query, _ := strings.Cut(a.text, "?")
	scheme, place, found := strings.Cut(location, "://")
	if !found {
		scheme = ""
	}
	var err error
	switch strings.ToLower(scheme) {
	case "http":
		err = a.parseHostPort(place)
	case "https":
		a.tls = newTLSSettings()
		err = a.parseHostPort(place)
	case "http+unix":
		err = a.parseSocketPath(place)
	default:
		err = errors.New("it must start with http://, https:// or http+unix://, as in http://127.0.0.1:3000")
	}
	if err != nil {
		return err
	}
	return a.parseQuery(query)
}

func (a *Address) parseHostPort(place string) error {
	place, _, _ = strings.Cut(place, "/")
	if strings.Count(place, ":") > 1 && !strings.ContainsAny(place, "[@") {
		return errors.New("an IPv6 address goes in brackets, as in http://[::1]:3000")
	}
	u, err := url.Parse("//" + place)
	if err != nil {
		return errors.Unwrap(err)
	}
	if u.User != nil {
		return errors.New("it cannot hold a user name or password")
	}
	a.host, a.port = u.Hostname(), u.Port()
	if a.host == "*" || a.host == "" {
		a.host = net.IPv4zero.String()
	}
	if a.port == "" {
		a.port = "0"
	}
	if _, err := strconv.ParseUint(a.port, 10, 16); err != nil {
		return fmt.Errorf("port %s is beyond 65535", a.port)
	}
	return nil
}

func (a *Address) parseSocketPath(place string) (err error) {
	if !strings.HasPrefix(place, "/") {
		// The file's name stands where a host would; a URL path may follow it.
		place, _, _ = strings.Cut(place, "/")
	}
	if a.socketPath, err = url.PathUnescape(place); err != nil {
		return err
	}
	if a.socketPath == "" {
		return errors.New("it needs the socket's path, as in http+unix://%2Frun%2Fhermod.sock")
	}
	return nil
}

func (a *Address) parseQuery(query string) error {
	params, err := url.ParseQuery(query)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(params)) {
		values := params[name]
		if err := a.set(name, values[len(values)-1]); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	if a.reusePort && (a.inherited || a.socketPath != "") {
		return errors.New("reuse: only a TCP port that the broker opens itself can be shared")
	}
	if a.tls != nil {
		return a.tls.check()
	}
	return nil
}

var errUnknownParameter = errors.New("unknown parameter")

func (a *Address) set(name, value string) (err error) {
	switch name {
	case "reuse":
		a.reusePort, err = parseSwitch(value)
	case "single_accept":
		// Connections are always accepted one at a time.
		_, err = parseSwitch(value)
	case "fd":
		a.inherited = true
		if a.fd, err = strconv.Atoi(value); err != nil || a.fd < 0 {
			err = fmt.Errorf("%q is not a file descriptor's number", value)
		}
	default:
		if a.tls != nil {
			return a.tls.set(name, value)
		}
		if err = newTLSSettings().set(name, value); !errors.Is(err, errUnknownParameter) {
			err = errors.New("only an https:// URL takes this parameter")
		}
	}
	return err
}

func parseSwitch(value string) (bool, error) {
	on, err := strconv.ParseBool(value)
	if err != nil {
		return false, fmt.Errorf("%q is neither 0 nor 1", value)
	}
	return on, nil
}
