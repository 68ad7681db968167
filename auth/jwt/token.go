package jwt

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	gojwt "github.com/golang-jwt/jwt/v5"

	"github.com/hermod-broker/hermod/auth"
)

const maxToken = 16 << 10

var (
	errTooLong    = fmt.Errorf("the token is longer than %d bytes", maxToken)
	errMalformed  = errors.New("the token is not a JWT: three base64url parts, of which the first two are JSON objects")
	errCritical   = errors.New("the token's header has crit, and no extension is supported")
	errAlgorithm  = errors.New("the token's algorithm does not fit the broker's key (HS384 needs a secret of 48 bytes, and HS512 one of 64)")
	errSignature  = errors.New("the token's signature is wrong: it was altered, or signed with another key")
	errUnknownKey = errors.New("the token's key is not among the usable ones of the JWKS")
)

// token is what it takes to check a signature.
type token struct {
	method    gojwt.SigningMethod
	keyID     string
	signed    string
	signature []byte
}

// parse drops the library's errors, which quote from the token.
func (a *Authorizer) parse(text string, claims gojwt.MapClaims) (token, error) {
	switch {
	case text == "":
		return token{}, auth.ErrAnonymous
	case len(text) > maxToken:
		return token{}, errTooLong
	}
	parsed, parts, err := a.parser.ParseUnverified(text, claims)
	if errors.Is(err, gojwt.ErrTokenUnverifiable) && parsed.Header["alg"] == ed25519Name {
		// To register the name with the library would change it for the whole program.
		parsed.Method = gojwt.SigningMethodEdDSA
		parsed.Signature, err = a.parser.DecodeSegment(parts[2])
	}
	switch {
	case errors.Is(err, gojwt.ErrTokenUnverifiable):
		return token{}, errAlgorithm
	case err != nil:
		return token{}, errMalformed
	case !a.encodesUTF8(parts[0]):
		return token{}, errors.New("the token's header is not UTF-8")
	case !a.encodesUTF8(parts[1]):
		return token{}, errors.New("the token's claims are not UTF-8")
	}
	if _, critical := parsed.Header["crit"]; critical {
		return token{}, errCritical
	}
	keyID, ok := parsed.Header["kid"].(string)
	if !ok && parsed.Header["kid"] != nil {
		return token{}, errors.New("the token's kid is not a string")
	}
	return token{parsed.Method, keyID, text[:strings.LastIndexByte(text, '.')], parsed.Signature}, nil
}

// encodesUTF8 checks what RFC 8725 requires and encoding/json lets pass.
func (a *Authorizer) encodesUTF8(part string) bool {
	text, err := a.parser.DecodeSegment(part)
	return err == nil && utf8.Valid(text)
}

// verify tries the keys that the token may be from. Its algorithm only chooses among
// those that a key allows.
func (t token) verify(keys []key) error {
	err := errAlgorithm
	for _, k := range keys {
		if k.id != "" && t.keyID != "" && k.id != t.keyID || !slices.Contains(k.algorithms, t.method.Alg()) {
			continue
		}
		if t.method.Verify(t.signed, t.signature, k.material) == nil {
			return nil
		}
		err = errSignature
	}
	return err
}
