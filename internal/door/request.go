package door

import (
	"net"
	"net/http"
	"strings"

	"github.com/hermod-broker/hermod/internal/access"
	"github.com/hermod-broker/hermod/internal/hub"
	"github.com/hermod-broker/hermod/internal/wire"
)

// Request is an HTTP request that has been routed to a door, from a client whose
// origin and credentials have been looked at. Its grants are the hub's to check.
type Request struct {
	wire.Request
	HTTP *http.Request
	Who  access.Identity
	// Address is the client's, by the word of a proxy that is trusted.
	Address string
}

// Caller is who makes a request that opens no session.
func (r *Request) Caller() hub.Caller {
	caller := hub.Caller{Who: r.Who}
	if _, _, err := net.SplitHostPort(r.HTTP.RemoteAddr); err == nil { // a Unix socket's peers have no address
		caller.Connection = r.HTTP.RemoteAddr
	}
	return caller
}

// Token returns the request's bearer token, or else its token parameter.
func Token(r *http.Request) string {
	if token, ok := cutBearer(r.Header.Get("Authorization")); ok {
		return token
	}
	return r.URL.Query().Get("token")
}

// BareToken takes a token with or without "Bearer " before it.
func BareToken(text string) string {
	token, _ := cutBearer(text)
	return token
}

func cutBearer(text string) (string, bool) {
	text = strings.TrimSpace(text)
	if scheme, token, ok := strings.Cut(text, " "); ok && strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token), true
	}
	return text, false
}
