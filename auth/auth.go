// Package auth says who may do what. A broker asks an [Authorizer] who a client is,
// and holds the client to the [Grant] that it gets back, on every route.
//
// Package jwt has an Authorizer for signed tokens.
package auth

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Authorizer turns what a client shows into a grant. It is called concurrently: for
// each HTTP request, which includes each handshake, and for each /multi/auth.
//
// The text of its error is shown to the client. A call that takes more than eight seconds
// counts as [ErrUnavailable].
type Authorizer interface {
	Authorize(ctx context.Context, c Credentials) (Grant, error)
}

// AuthorizerFunc is a function that is an [Authorizer].
type AuthorizerFunc func(ctx context.Context, c Credentials) (Grant, error)

// Authorize calls f.
func (f AuthorizerFunc) Authorize(ctx context.Context, c Credentials) (Grant, error) {
	return f(ctx, c)
}

// Credentials is what a client shows.
type Credentials struct {
	// Token is from the Authorization header, ?token= or /multi/auth. It may be empty.
	Token string
	// Request has the client's cookies, certificate and so on. It is nil for
	// /multi/auth. It is also nil if the request comes from a page of another origin
	// that the broker was not told to allow, since a browser would lend any site the
	// user's cookies.
	Request *http.Request
}

var (
	// ErrAnonymous says that the client showed nothing. It may use what is public.
	ErrAnonymous = errors.New("no credentials")
	// ErrUnavailable says that the credentials cannot be judged now, so that the
	// client tries again instead of giving them up.
	ErrUnavailable = errors.New("credentials cannot be checked now")
)

// Grant is what one client may do.
type Grant struct {
	// User names the client in the messages that it sends. It may be empty, and has at
	// most 1,024 bytes.
	User string
	// Allow lists decoded paths such as "/sub/news" or "/bus". Each covers itself and
	// all below it, by whole segments. "/" covers all but "/admin". Any other final slash is
	// literal: "/sub/news/" covers "/sub/news//eu", but not "/sub/news/eu".
	Allow []string
	// Expires, unless zero, is when the client's connection is closed.
	Expires time.Time
	// Issued is when the credentials were given out. A revocation spares those that were issued
	// after it, so with a zero time the user stays revoked until that is lifted.
	Issued time.Time
	// ID names the credentials, as a token's "jti" does, so that they can be revoked alone. It may be empty.
	ID string
	// MaxRate, unless zero, replaces the broker's cap on a connection's requests a second. A
	// negative value is no cap.
	MaxRate int
}

// Allows reports whether the grant covers a decoded path. It does not look at Expires.
func (g Grant) Allows(path string) bool {
	return slices.ContainsFunc(g.Allow, func(allowed string) bool {
		if allowed == "/" {
			return !covers("/admin", path)
		}
		return allowed != "" && covers(allowed, path)
	})
}

func covers(parent, path string) bool {
	rest, ok := strings.CutPrefix(path, parent)
	return ok && (rest == "" || rest[0] == '/')
}
