package access

import (
	"slices"
	"strings"

	"github.com/hermod-broker/hermod/auth"
	"github.com/hermod-broker/hermod/internal/wire"
)

const undated = ": it has no iat, and so counts as issued before every revocation"

var (
	errRevoked        = wire.Errorf(wire.Unauthorized, "the token has been revoked")
	errRevokedUndated = wire.Errorf(wire.Unauthorized, "the token has been revoked"+undated)
)

// Permit returns nil if who may use the endpoint. With tree, that is for a request that also
// reaches the topics below it. The grant of a call covers its reply too.
func (g *Guard) Permit(who Identity, endpoint wire.Endpoint, tree bool) error {
	err := g.permit(who, endpoint, tree)
	if err != nil && endpoint.Route.Answers {
		if call, _ := wire.CallOf(endpoint.Topic); g.Grants(who, call) {
			return nil
		}
	}
	return err
}

// PermitSome returns nil unless who can use no path at all, for lack of a token.
func (g *Guard) PermitSome(who Identity) error {
	if who.grant == nil && len(g.public.Allow) == 0 {
		return errNoToken
	}
	return nil
}

// Grants reports whether who has the grant of that very endpoint.
func (g *Guard) Grants(who Identity, endpoint wire.Endpoint) bool {
	return g.permit(who, endpoint, false) == nil
}

func (g *Guard) permit(who Identity, endpoint wire.Endpoint, tree bool) error {
	path := endpoint.String()
	if err := g.PermitPath(who, path); err != nil || !who.revocable() || g.public.Allows(path) {
		return err
	}
	publicBelow := func(yield func(topic string) bool) {
		for _, public := range g.public.Allow {
			if strings.HasPrefix(public, path+"/") && !yield(public[len(endpoint.Route.Prefix):]) {
				return
			}
		}
	}
	if !g.revocations.takesTopic(who.grant, endpoint.Topic, tree, publicBelow) {
		return nil
	}
	if tree {
		return errTopicRevoked(who.grant, "%.200q, or of a topic below it,", endpoint.Topic)
	}
	return errTopicRevoked(who.grant, "%.200q", endpoint.Topic)
}

// PermitPath returns nil if who may use a decoded path that is no endpoint.
func (g *Guard) PermitPath(who Identity, path string) error {
	if who.revocable() {
		if err := g.revocations.checkToken(who.grant); err != nil {
			return err
		}
	}
	switch {
	case g.public.Allows(path), who.grant != nil && who.grant.Allows(path):
		return nil
	case who.grant == nil:
		return errNoToken
	}
	return wire.Errorf(wire.Forbidden, "the token does not grant %.200q", path)
}

// PermitTopic follows PermitPath for a path that acts on a topic. It returns nil unless who has lost that.
func (g *Guard) PermitTopic(who Identity, topic string) error {
	if who.revocable() && g.revocations.takesTopic(who.grant, topic, false, nil) {
		return errTopicRevoked(who.grant, "%.200q", topic)
	}
	return nil
}

func errTopicRevoked(grant *auth.Grant, what, topic string) error {
	format := "the token's grant of " + what + " has been revoked"
	if grant.Issued.IsZero() {
		format += undated
	}
	return wire.Errorf(wire.Forbidden, format, topic)
}

// outermost returns the paths that no other of them covers.
func outermost(paths []string) (kept auth.Grant) {
	for _, path := range slices.Sorted(slices.Values(paths)) { // a parent sorts before all that it covers
		if !kept.Allows(path) {
			kept.Allow = append(kept.Allow, path)
		}
	}
	return kept
}
