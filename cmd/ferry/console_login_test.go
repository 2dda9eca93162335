//go:build browser

package main

import (
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology/password"
)

// certificate writes the one that Go's own test server has, and returns the browser's option to trust that key alone.
func (p plot) certificate() (node.TLS, chromedp.ExecAllocatorOption) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	p.check(err)
	write := func(kind string, der []byte) string {
		return writeFile(p.t, filepath.Join(p.t.TempDir(), "file.pem"), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	pin := sha256.Sum256(server.Certificate().RawSubjectPublicKeyInfo)
	return node.TLS{Cert: write("CERTIFICATE", server.Certificate().Raw), Key: write("PRIVATE KEY", key)},
		chromedp.Flag("ignore-certificate-errors-spki-list", base64.StdEncoding.EncodeToString(pin[:]))
}

// issuer returns a node's settings for tokens, and a way to make them.
func (p plot) issuer() (node.JWT, func(user, scope string) string) {
	key := jose.JSONWebKey{Key: ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), KeyID: "1"}
	keys, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key.Public()}})
	p.check(err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: key}, nil)
	p.check(err)
	return node.JWT{Issuer: "tests", Audience: "ferry", JWKSFile: writeFile(p.t, filepath.Join(p.dir, "keys.json"), string(keys))}, func(user, scope string) string {
		claims := map[string]any{"iss": "tests", "aud": "ferry", "sub": user, "scope": scope, "exp": time.Now().Add(time.Hour).Unix()}
		token, err := jwt.Signed(signer).Claims(claims).Serialize()
		p.check(err)
		return token
	}
}

func TestConsoleTakesTokensOverHTTPSAndForgetsTheLastUser(t *testing.T) {
	t.Parallel()
	hash, err := password.Hash("a password")
	if err != nil {
		t.Fatal(err)
	}
	source := fmt.Sprintf(oneSite, freeAddress(t)) + fmt.Sprintf("[[user]]\nrole = 'admin'\nread = '.*'\nwrite = '.*'\npassword_hash = %q\n", hash)
	p := newPlot(t, source+"name = 'ann'")
	files, trust := p.certificate()
	tokens, mint := p.issuer()
	hub := p.startWith("hub", node.Config{HTTPS: "127.0.0.1:0", TLS: files, JWT: tokens})
	b := openPage(t, "https://"+hub.Status().Listeners.HTTPS+"/#/publish?queue=orders", trust)
	b.logIn("ann", "a password")
	b.fill("body", "for Ann alone")
	b.choose("form button", "Publish")
	b.shows(".notice", "Published")
	b.visit("#/queue?name=orders")
	b.choose(".message summary", "for Ann alone")
	b.choose(".message button", "Delete")
	b.shows("dialog", "for good")

	p.apply(hub, source+"name = 'someone else'")
	b.shows(".login .alert", "no longer accepts")
	b.lacks("dialog", "")
	b.run(`new MutationObserver(() => { window.leaked ||= document.body.textContent.includes("for Ann") }).observe(document.body, {subtree: true, childList: true, characterData: true})`)
	b.logIn("", mint("bob", "ferry.read:%2F/jobs")+"x")
	b.shows(".alert", "Wrong name, password or token")
	release := b.holdBack("/messages")
	b.logIn("", " "+mint("bob", "ferry.read:%2F/jobs")+" ")
	b.shows(".who", "bob · client")
	b.shows("[aria-label=Messages] .working", "Reading")
	release()
	b.shows("[aria-label=Messages] .alert", "refused")
	b.until("window.leaked === false")

	// The address of a view outlasts a login, but the next user may not be let into it.
	b.visit("#/parked")
	b.choose("button", "Log out")
	b.logIn("", mint("bob", "ferry.read:%2F/jobs"))
	b.shows("h2", "Open a queue")
	b.fitsANarrowScreen("client")
	b.choose("button", "Log out")
	b.logIn("", mint("cay", "ferry.tag:monitoring"))
	b.shows("h1", "healthy")
	b.until(`isSecureContext && location.protocol === "https:" && document.cookie === "" && localStorage.length + sessionStorage.length === 0`)
}
