package auth

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const (
	maxTokenBytes = 32 << 10
	maxNameBytes  = 255
	// clockLeeway is how far the issuer's clock may be ahead of this one.
	clockLeeway = time.Minute
	// A clock before firstPlausibleYear has not been set, and by it no token would ever expire.
	firstPlausibleYear = 2000
)

// Algorithms lists the signatures that a token may have. None uses a shared secret, so no node can forge one.
func Algorithms() []string {
	return []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"}
}

// token is what a checked JWT grants.
type token struct {
	grant   *grant
	scopes  scopes
	expires time.Time
}

var errTokenExpired = Refuse(ErrCredentials, "the token has expired")

// looksLikeToken knows that a JWT has three parts, and starts with {" in base64.
func looksLikeToken(secret string) bool {
	return strings.HasPrefix(secret, "ey") && strings.Count(secret, ".") == 2
}

// identify checks a token. No error repeats any part of it.
func (i *Issuer) identify(ctx context.Context, text string) (*Identity, error) {
	if len(text) > maxTokenBytes {
		return nil, Refuse(ErrCredentials, "the token is longer than %d bytes", maxTokenBytes)
	}
	parsed, err := jwt.ParseSigned(text, i.algorithms)
	if err != nil {
		return nil, Refuse(ErrCredentials, "the token is not a JWT signed with one of %v", i.algorithms)
	}
	var standard jwt.Claims
	var all map[string]any
	header := parsed.Headers[0]
	var signer jose.JSONWebKey
	verifies := func(key jose.JSONWebKey) bool {
		signer = key
		fits := (header.KeyID == "" || key.KeyID == "" || key.KeyID == header.KeyID) && (key.Algorithm == "" || key.Algorithm == header.Algorithm)
		return fits && parsed.Claims(key.Key, &standard, &all) == nil
	}
	if !slices.ContainsFunc(i.currentKeys(), verifies) {
		// The issuer may have a new key.
		if i.refreshSoon(ctx); len(i.currentKeys()) == 0 {
			return nil, Refuse(ErrLimit, "this node does not have the keys of the token's issuer yet; try again")
		}
		if !slices.ContainsFunc(i.currentKeys(), verifies) {
			return nil, Refuse(ErrCredentials, "the token is not signed with a key of its issuer")
		}
	}
	now := i.options.Store.WallClock()
	if err := i.checkClaims(standard, now); err != nil {
		return nil, err
	}
	name, _ := claim(all, cmp.Or(i.options.UserClaim, "sub")).(string)
	if name == "" && i.options.UserClaim == "" {
		name, _ = all["client_id"].(string)
	}
	if name == "" || len(name) > maxNameBytes || strings.ContainsFunc(name, unicode.IsControl) {
		return nil, Refuse(ErrCredentials, "the token's claim %q is not a user's name", cmp.Or(i.options.UserClaim, "sub"))
	}
	g := &grant{
		Issuer: i.options.Issuer, Audience: i.options.Audience, Algorithm: jose.SignatureAlgorithm(header.Algorithm), Key: thumbprint(signer),
		Scopes: expandScopes(words(all["scope"]), i.options.ScopePrefix, all), ScopesClaim: i.options.ScopesClaim,
	}
	if g.ScopesClaim != "" {
		g.MoreScopes = expandScopes(words(claim(all, g.ScopesClaim)), i.options.ScopePrefix, all)
	}
	granted, role := i.scopesOf(g)
	// From here on its time runs on the monotonic clock.
	expires := time.Now().Add(standard.Expiry.Time().Sub(now))
	return &Identity{User: name, Role: role, token: &token{grant: g, scopes: granted, expires: expires}}, nil
}

func (i *Issuer) checkClaims(claims jwt.Claims, now time.Time) error {
	switch {
	case claims.Issuer != i.options.Issuer:
		return Refuse(ErrCredentials, "the token's issuer is not %q", i.options.Issuer)
	case !claims.Audience.Contains(i.options.Audience):
		return Refuse(ErrCredentials, "the token's audience is not %q", i.options.Audience)
	case claims.Expiry == nil:
		return Refuse(ErrCredentials, "the token has no expiry")
	case now.UTC().Year() < firstPlausibleYear:
		return Refuse(ErrCredentials, "this node cannot tell whether the token has expired; its clock says %s", now.UTC().Format(time.RFC3339))
	case !now.Before(claims.Expiry.Time()):
		return errTokenExpired
	case claims.NotBefore.Time().After(now.Add(clockLeeway)), claims.IssuedAt.Time().After(now.Add(clockLeeway)):
		return Refuse(ErrCredentials, "the token is not valid yet; this node's clock says %s", now.UTC().Format(time.RFC3339))
	}
	return nil
}

// claim finds a claim by its name, or else by a path such as realm_access.roles.
func claim(claims map[string]any, name string) any {
	if value, ok := claims[name]; ok {
		return value
	}
	first, rest, _ := strings.Cut(name, ".")
	if inner, ok := claims[first].(map[string]any); ok {
		return claim(inner, rest)
	}
	return nil
}

// words reads a list of texts, or one text with spaces.
func words(value any) (all []string) {
	text, _ := value.(string)
	list, _ := value.([]any)
	for _, each := range list {
		if word, ok := each.(string); ok {
			all = append(all, word)
		}
	}
	return append(all, strings.Fields(text)...)
}
