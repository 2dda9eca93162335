package auth

import (
	"crypto"
	"encoding/base64"
	"encoding/json"
	"slices"

	"github.com/go-jose/go-jose/v4"
)

// grant is what is needed to check a token again later. It is stored with a will, to be checked again when that is due.
// Nobody can log in with it, and it has no expiry, since a will is most needed once its client can no longer connect.
type grant struct {
	Issuer    string                  `json:"iss"`
	Audience  string                  `json:"aud"`
	Algorithm jose.SignatureAlgorithm `json:"alg"`
	Key       string                  `json:"key"` // the thumbprint of the key that signed it

	Scopes      []string `json:"scope"`
	ScopesClaim string   `json:"claim"` // where MoreScopes came from
	MoreScopes  []string `json:"more"`
}

var errTokenWithdrawn = Refuse(ErrCredentials, "the key that signed the token has been withdrawn")

// thumbprint names a key by its content, because an issuer may give a new key an old id.
func thumbprint(key jose.JSONWebKey) string {
	sum, _ := key.Thumbprint(crypto.SHA256) // only valid public keys are kept
	return base64.RawURLEncoding.EncodeToString(sum)
}

// accepts reports whether a token with this grant would still be accepted, but for its expiry. A nil issuer accepts none.
func (i *Issuer) accepts(g *grant) bool {
	if i == nil || g.Issuer != i.options.Issuer || g.Audience != i.options.Audience || !slices.Contains(i.algorithms, g.Algorithm) {
		return false
	}
	i.mutex.Lock()
	defer i.mutex.Unlock()
	return slices.Contains(i.thumbprints, g.Key)
}

// scopesOf reads a grant's scopes by the settings in force.
func (i *Issuer) scopesOf(g *grant) (scopes, Role) {
	texts := g.Scopes
	if g.ScopesClaim == i.options.ScopesClaim {
		texts = slices.Concat(texts, g.MoreScopes)
	}
	return readScopes(texts, i.options.ScopePrefix)
}

func (g *grant) encode() []byte {
	encoded, _ := json.Marshal(g) // it holds only strings
	return encoded
}

// recheck gives the scopes that a stored grant still has.
func (i *Issuer) recheck(encoded []byte) scopes {
	var g grant
	if json.Unmarshal(encoded, &g) != nil || !i.accepts(&g) {
		return nil
	}
	granted, _ := i.scopesOf(&g)
	return granted
}
