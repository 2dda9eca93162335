package node

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// JWT names an outside issuer whose tokens log clients in. The zero value accepts none.
type JWT struct {
	Issuer, Audience string // what a token's iss and aud must say

	// Where the issuer's public keys are. With neither, its OpenID configuration is asked.
	JWKSURL, JWKSFile string
	CAFile            string // the authorities of the issuer's HTTPS; empty: the system's

	Algorithms  []string // empty: every RS, PS and ES algorithm, and EdDSA
	ScopePrefix *string  // nil: the audience and a dot
	ScopesClaim string   // a claim with more scopes than those in "scope"
	UserClaim   string   // empty: "sub", or else "client_id"
}

func readJWT(c *Config, table tomlfile.Value) {
	if !table.Table("issuer", "audience", "jwks_url", "jwks_file", "ca_file", "algorithms", "scope_prefix", "scopes_claim", "user_claim") {
		return
	}
	j := &c.JWT
	j.Issuer, _ = table.Get("issuer").Text()
	j.Audience, _ = table.Get("audience").Text()
	j.JWKSURL, _ = table.Get("jwks_url").Text()
	j.JWKSFile, j.CAFile = c.readPath(table.Get("jwks_file")), c.readPath(table.Get("ca_file"))
	j.ScopesClaim, _ = table.Get("scopes_claim").Text()
	j.UserClaim, _ = table.Get("user_claim").Text()
	if prefix, given := table.Get("scope_prefix").Text(); given {
		j.ScopePrefix = &prefix
	}
	j.Algorithms = []string{} // so that an empty table is not taken for none
	for _, each := range table.Get("algorithms").List() {
		name, _ := each.Text()
		j.Algorithms = append(j.Algorithms, name)
	}
	if list := table.Get("algorithms"); list.Exists() && len(j.Algorithms) == 0 {
		list.Report(`"algorithms" is empty`, "name some, or leave it out")
	}
	if key, fault := j.check(); fault != "" {
		table.Get(key).Report(fmt.Sprintf("in [jwt], %q %s", key, fault), "")
	}
}

func (j *JWT) check() (key, fault string) {
	switch {
	case reflect.ValueOf(*j).IsZero():
		return "", ""
	case j.Issuer == "":
		return "issuer", `is missing; give what the tokens have as "iss"`
	case j.Audience == "":
		return "audience", `is missing; give what the tokens have as "aud"`
	case j.JWKSFile != "" && j.JWKSURL != "":
		return "jwks_url", `cannot stand beside "jwks_file"; keep one of them`
	case j.JWKSFile != "" && j.CAFile != "":
		return "ca_file", `has no effect beside "jwks_file"; remove it`
	case slices.ContainsFunc(j.Algorithms, func(name string) bool { return !slices.Contains(auth.Algorithms(), name) }):
		return "algorithms", "may hold only " + strings.Join(auth.Algorithms(), ", ")
	case j.JWKSFile != "":
		return "", ""
	}
	if key = "jwks_url"; j.JWKSURL == "" {
		key = "issuer"
	}
	if err := auth.CheckKeysURL(cmp.Or(j.JWKSURL, j.Issuer)); err != nil {
		return key, err.Error() + `; the keys are fetched from it, unless "jwks_file" holds them`
	}
	return "", ""
}

func (n *service) startIssuer() (err error) {
	j := n.config.JWT
	if j.Issuer == "" {
		return nil
	}
	n.issuer, err = auth.StartIssuer(auth.IssuerOptions{
		Issuer: j.Issuer, Audience: j.Audience, KeysURL: j.JWKSURL, KeysFile: j.JWKSFile, CAFile: j.CAFile, Algorithms: j.Algorithms,
		ScopePrefix: *cmp.Or(j.ScopePrefix, new(j.Audience+".")), ScopesClaim: j.ScopesClaim, UserClaim: j.UserClaim,
		Dial: n.config.Network.Dial, Store: n.store, Logger: n.config.Logger,
	})
	if err != nil {
		return fmt.Errorf("load the keys for tokens: %w", err)
	}
	n.onClose(n.issuer.Close)
	return nil
}
