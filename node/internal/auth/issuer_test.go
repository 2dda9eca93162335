package auth

import (
	"bufio"
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"math/big"
	"net"
	"net/http"
	"testing"

	"github.com/ferrymq/ferry/node/internal/acl"
)

func TestAKeyIsUsedWhateverItsCertificateSays(t *testing.T) {
	key := signingKey(1)
	private := key.Key.(ed25519.PrivateKey)
	template := &x509.Certificate{SerialNumber: big.NewInt(0x7a7b7c7d)}
	certificate := must(x509.CreateCertificate(rand.Reader, template, template, private.Public(), private))
	certificate[bytes.Index(certificate, template.SerialNumber.Bytes())] |= 0x80
	if _, err := x509.ParseCertificate(certificate); err == nil {
		t.Fatal("the serial number is not negative")
	}
	var fields claims
	if err := json.Unmarshal(must(json.Marshal(key.Public())), &fields); err != nil {
		t.Fatal(err)
	}
	fields["x5c"], fields["x5t"] = [][]byte{certificate}, "not a thumbprint"
	keys, unusable, err := parseKeys(must(json.Marshal(claims{"keys": []any{fields, claims{"kty": "unheard of", "kid": "odd"}}})))
	if err != nil || len(keys) != 1 || thumbprint(keys[0]) != thumbprint(key.Public()) || len(unusable) != 1 || unusable[0] != "odd" {
		t.Errorf("got %v, %v, %v", keys, unusable, err)
	}
}

func TestKeysAreFetchedThroughTheProxy(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://proxy.test:3128")
	t.Setenv("NO_PROXY", "other.test")
	asked := make(chan string, 1)
	client := must(newKeyClient(IssuerOptions{Dial: func(_ context.Context, address string) (net.Conn, error) {
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			if request, err := http.ReadRequest(bufio.NewReader(far)); err == nil {
				address += " " + request.Method + " " + request.Host
			}
			asked <- address
		}()
		return near, nil
	}}))
	if _, err := (&Issuer{client: client}).get(t.Context(), "https://login.test/keys"); err == nil {
		t.Error("a proxy that hung up gave keys")
	}
	if got := <-asked; got != "proxy.test:3128 CONNECT login.test:443" {
		t.Errorf("asked %s", got)
	}
}

func TestScopesNameClaimsAndTheVhost(t *testing.T) {
	withGate(t, func(b *bench) {
		b.trust(1)
		permitOf := func(changes claims) acl.Permit {
			changes["scope"] = "ferry.read:*/q-{sub} ferry.write:*/x-{vhost}/{team}.* ferry.configure:*/{missing}* ferry.tag:{team} ferry.reply:{team}/*"
			who := must(b.Login(b.t.Context(), bearing(1, changes)))
			b.equal("role", who.Role, Client)
			return b.PermitOf(who.User, "/", who.token.grant.encode())
		}
		p := permitOf(claims{"sub": "a*/b+{vhost}", "team": "administrator"})
		b.equal("its own queue", p.Allows(acl.Read, "q-a*/b+{vhost}"), true)
		b.equal("a star in a claim is no wildcard", p.Allows(acl.Read, "q-ax/b+{vhost}"), false)
		b.equal("its team's keys", []bool{p.AllowsKey(acl.Write, "x-/", "administrator.k"), p.AllowsKey(acl.Write, "x-/", "other.k")}, "[true false]")
		b.equal("a missing claim", []bool{p.Allows(acl.Configure, "q"), p.Allows(acl.Configure, "missing")}, "[false false]")
		b.equal("replies", []bool{p.MayReply, permitOf(claims{"team": "/"}).MayReply}, "[false true]")
		b.equal("a wildcard for a claim", permitOf(claims{"team": "#"}).Allows(acl.Write, "x-/"), false)
	})
}
