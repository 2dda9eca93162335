package auth

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/ferrymq/ferry/node/internal/routing"
)

type claims = map[string]any

func signingKey(id byte) jose.JSONWebKey {
	seed := [ed25519.SeedSize]byte{id}
	return jose.JSONWebKey{Key: ed25519.NewKeyFromSeed(seed[:]), KeyID: fmt.Sprint(id)}
}

func keySet(id byte) []byte {
	key := signingKey(id)
	return must(json.Marshal(claims{"keys": []any{claims{"kty": "unheard of"}, key.Public()}}))
}

// mint signs a good token with some claims changed. Nil removes one.
func mint(key jose.SigningKey, changes claims) string {
	all := claims{"iss": "issuer", "aud": []string{"other", "ferry"}, "sub": "ann", "exp": time.Now().Add(time.Hour).Unix(), "scope": "openid ferry.read:%2F/*"}
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	return must(jwt.Signed(must(jose.NewSigner(key, nil))).Claims(all).Serialize())
}

func bearing(id byte, changes claims) Attempt {
	return from("192.0.2.1", "", mint(jose.SigningKey{Algorithm: jose.EdDSA, Key: signingKey(id)}, changes))
}

func (b *bench) trust(id byte) (path string) {
	path = filepath.Join(b.t.TempDir(), "keys.json")
	b.equal("write", os.WriteFile(path, append([]byte("\ufeff"), keySet(id)...), 0o600), nil)
	b.issuer = must(StartIssuer(IssuerOptions{
		Issuer: "issuer", Audience: "ferry", ScopePrefix: "ferry.", ScopesClaim: "realm.roles", KeysFile: path, Store: b.store, Logger: b.logger,
	}))
	b.t.Cleanup(b.issuer.Close)
	return path
}

func TestTokensAreChecked(t *testing.T) {
	withGate(t, func(b *bench) {
		b.trust(1)
		b.expect(bearing(1, nil), nil)
		b.expect(from("127.0.0.1", guest, guest), ErrCredentials)
		now := time.Now()
		for _, changes := range []claims{
			{"iss": "other"}, {"aud": "other"}, {"aud": nil}, {"exp": nil}, {"exp": now.Unix()}, {"exp": "soon"}, {"sub": nil}, {"sub": "a\nb"},
			{"nbf": now.Add(time.Hour).Unix()}, {"iat": now.Add(time.Hour).Unix()},
		} {
			b.expect(bearing(1, changes), ErrCredentials)
		}
		for _, scope := range []string{"read:*/*", "ferry.read:other/*", "ferry.read:*", "ferry.read:*/%zz"} {
			b.expect(bearing(1, claims{"scope": scope}), ErrForbidden)
		}
		parts := strings.Split(bearing(1, nil).Password, ".")
		other := strings.Split(bearing(1, claims{"sub": "root"}).Password, ".")
		for _, forged := range []string{
			bearing(2, nil).Password,
			parts[0] + "." + other[1] + "." + parts[2],
			base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + parts[1] + ".",
			mint(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(signingKey(1).Key.(ed25519.PrivateKey).Public().(ed25519.PublicKey))}, nil),
			bearing(1, claims{"padding": strings.Repeat("x", maxTokenBytes)}).Password,
		} {
			b.expect(from("192.0.2.1", "", forged), ErrCredentials)
		}
		who := must(b.Login(b.t.Context(), bearing(1, claims{"realm": claims{"roles": []string{"ferry.tag:monitoring"}}})))
		b.equal("identity", []any{who.User, who.Role}, "[ann monitor]")
	})
}

func TestKeysRotate(t *testing.T) {
	withGate(t, func(b *bench) {
		path := b.trust(1)
		synctest.Wait()
		b.equal("write", os.WriteFile(path, keySet(2), 0o600), nil)
		b.expect(bearing(2, nil), nil)
		b.expect(bearing(1, nil), ErrCredentials)

		b.equal("write", os.WriteFile(path, []byte(`{"keys": []}`), 0o600), nil)
		time.Sleep(2 * refreshTime)
		keys, fault := b.issuer.Health()
		b.equal("keys kept, and a fault reported", []any{keys, fault != nil}, "[1 true]")
		b.expect(bearing(2, nil), nil)
	})
}

func TestAConnectionEndsWithItsToken(t *testing.T) {
	withGate(t, func(b *bench) {
		b.trust(1)
		var closed atomic.Bool
		a := bearing(1, nil)
		a.Close = func(string) { closed.Store(true) }
		client := must(b.Connect(b.t.Context(), a))
		time.Sleep(59 * time.Minute)
		renew := func(changes claims) error { return b.Renew(b.t.Context(), client, bearing(1, changes).Password) }
		b.equal("another user's is refused", renew(claims{"sub": "bob"}) != nil, true)
		b.equal("renewal", renew(claims{"scope": "ferry.configure:*/q"}), nil)
		must(client.DeclareQueue(routing.QueueSpec{Name: "q"}, false))
		time.Sleep(59 * time.Minute)
		b.equal("closed while the second holds", closed.Load(), false)
		time.Sleep(2 * time.Minute)
		b.equal("closed after it", closed.Load(), true)
	})
}

func FuzzScope(f *testing.F) {
	for _, pattern := range []string{"*", "a*a", "a*b*c", "%2F", "%2A", "**", "%"} {
		f.Add(pattern, "abcbc")
		f.Add(pattern, "a")
	}
	f.Fuzz(func(t *testing.T, pattern, name string) {
		s, ok := parseScope("read:*/" + pattern)
		if !ok || !utf8.ValidString(name) {
			return
		}
		var quoted []string
		for _, part := range s.name {
			quoted = append(quoted, regexp.QuoteMeta(part))
		}
		if judge, err := regexp.Compile("(?s)^" + strings.Join(quoted, ".*") + "$"); err == nil && judge.MatchString(name) != s.name.matches(name) {
			t.Errorf("%q on %q", pattern, name)
		}
	})
}

func FuzzKeys(f *testing.F) {
	f.Add(keySet(1))
	f.Add(must(json.Marshal(claims{"keys": []any{signingKey(1), claims{"kty": "oct", "k": "c2VjcmV0"}}})))
	f.Fuzz(func(t *testing.T, text []byte) {
		keys, _, _ := parseKeys(text)
		for _, key := range keys {
			if !key.IsPublic() {
				t.Error("a secret key was kept")
			}
		}
	})
}
