// Package jwt authorizes clients by signed JSON Web Tokens.
//
// A token must have the claim "exp". Its "allow" lists the paths that it grants, as in
// [auth.Grant], and its "sub" names the user. Revocations go by its "iat" and its "jti",
// and its "max_rate" replaces the broker's rate limit. The tokens of an identity provider,
// which have no "allow", get their paths by [Options.Grant] and [Options.Claim].
//
// The key decides which algorithms pass. Keys and URLs in a token's header (jwk, x5c, jku and x5u)
// are ignored, and a header with crit is refused. The package is more lenient than RFC 8725 in
// three ways:
//
//   - It ignores typ, so give the broker's tokens an audience or a key of their own.
//   - Keys are not tied to issuers: any of them can grant anything to any user.
//   - An RSA key or a long secret allows several algorithms, unless a JWKS states its alg.
package jwt

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"

	gojwt "github.com/golang-jwt/jwt/v5"

	"github.com/hermod-broker/hermod/auth"
)

// Options says whose tokens to accept. It needs at least one of Secret, PEM and JWKS.
// With several, a token may be signed with a key from any of them.
type Options struct {
	// Secret is shared with whoever signs by HMAC. It has 32 bytes or more: 48 for HS384
	// and 64 for HS512.
	Secret []byte
	// PEM holds one or more public keys or certificates: RSA of 2,048 bits or more,
	// ECDSA on P-256, P-384 or P-521, or Ed25519.
	PEM []byte
	// JWKS is the URL of a JSON Web Key Set of such keys. It is fetched in the
	// background: at once, every minute, and when a token names an unknown key. It needs
	// Issuer or Audience, since a provider's keys also sign other applications' tokens.
	JWKS string

	// Issuer, if set, must be the token's "iss".
	Issuer string
	// Audience, if set, must be in the token's "aud". If it is not, a token that has an
	// "aud" is refused, as one that is meant for another service.
	Audience string

	// Claim, if set, has the token's paths in place of "allow": an array, or a string with
	// spaces between them. What is no path is passed over. It is a claim's whole name, or
	// else a dotted path such as "app_metadata.paths".
	Claim string
	// Grant lists paths that every valid token grants. A segment "{NAME}" stands for the claim
	// of that name, read as Claim is, as in "/sub/inbox/{sub}". An array gives a path for each
	// item. A value that is no string, is empty or ".", or has a slash, ".." or a control character
	// gives none. Nothing under /admin is granted this way.
	Grant []string

	// Logger hears of trouble with the JWKS. The default is [slog.Default].
	Logger *slog.Logger
}

// Authorizer is an [auth.Authorizer] for tokens. Its errors repeat nothing from a token.
type Authorizer struct {
	fixed     []key
	remote    *remoteKeys // nil without a JWKS
	parser    *gojwt.Parser
	validator *gojwt.Validator
	audience  string
	claim     string
	templates []template
}

var _ auth.Authorizer = (*Authorizer)(nil)

// New returns an Authorizer for o. It does not wait for the JWKS server.
func New(o Options) (*Authorizer, error) { return newPaced(o, defaultPace) }

func newPaced(o Options, p pace) (*Authorizer, error) {
	if o.Secret == nil && o.PEM == nil && o.JWKS == "" {
		return nil, errors.New("a secret, a PEM key or a JWKS URL is needed")
	}
	a := &Authorizer{parser: gojwt.NewParser(gojwt.WithStrictDecoding()), validator: newValidator(o), audience: o.Audience}
	a.claim = o.Claim
	for _, text := range o.Grant {
		t, err := parseTemplate(text)
		if err != nil {
			return nil, err
		}
		a.templates = append(a.templates, t)
	}
	if o.Secret != nil {
		k, err := secretKey(o.Secret)
		if err != nil {
			return nil, err
		}
		a.fixed = append(a.fixed, k)
	}
	if o.PEM != nil {
		keys, err := pemKeys(o.PEM)
		if err != nil {
			return nil, err
		}
		a.fixed = append(a.fixed, keys...)
	}
	if o.JWKS != "" {
		source, err := newSource(o.JWKS)
		if err != nil {
			return nil, err
		}
		if o.Issuer == "" && o.Audience == "" {
			return nil, errors.New("a JWKS needs an Issuer or an Audience, since its keys may also sign other applications' tokens")
		}
		a.remote = follow(source, p, cmp.Or(o.Logger, slog.Default()))
	}
	return a, nil
}

// Close stops fetching the JWKS, and returns once that has ended. The keys that are
// known by then stay in use.
func (a *Authorizer) Close() {
	if a.remote != nil {
		a.remote.stop()
		<-a.remote.ended
	}
}

// Authorize returns what c.Token grants. With no token, the error is
// [auth.ErrAnonymous]. If the token's key is unknown and the JWKS cannot be had, it is
// [auth.ErrUnavailable].
func (a *Authorizer) Authorize(ctx context.Context, c auth.Credentials) (auth.Grant, error) {
	claims := gojwt.MapClaims{}
	t, err := a.parse(strings.TrimSpace(c.Token), claims)
	if err == nil {
		err = a.verify(ctx, t)
	}
	if err != nil {
		return auth.Grant{}, err
	}
	return a.grant(claims)
}

func (a *Authorizer) verify(ctx context.Context, t token) error {
	err := t.verify(a.fixed)
	if err == nil || a.remote == nil || !slices.Contains(publicAlgorithms, t.method.Alg()) {
		return err
	}
	return a.remote.verify(ctx, t)
}
