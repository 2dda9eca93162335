package node_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	rabbit "github.com/rabbitmq/amqp091-go"
)

func writeFile(t *testing.T, dir, name, text string) {
	t.Helper()
	check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

// certify makes a certificate for loopback. With no signer it is an authority.
func certify(t *testing.T, name string, signer *tls.Certificate) *tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().AddDate(1, 0, 0), IPAddresses: []net.IP{{127, 0, 0, 1}},
		IsCA: signer == nil, BasicConstraintsValid: true,
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	check(t, err)
	leaf, err := x509.ParseCertificate(der)
	check(t, err)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func saveCertificate(t *testing.T, dir, name string, c *tls.Certificate) {
	key, err := x509.MarshalPKCS8PrivateKey(c.PrivateKey)
	check(t, err)
	writeFile(t, dir, name+".crt", "\ufeff"+string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Certificate[0]})))
	writeFile(t, dir, name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

func TestTLSListeners(t *testing.T) {
	t.Parallel()
	dir, authority := t.TempDir(), certify(t, "authority", nil)
	saveCertificate(t, dir, "ca", authority)
	saveCertificate(t, dir, "node", certify(t, "first", authority))
	s := configured(t, dir, `amqps = "127.0.0.1:0"
		https = "127.0.0.1:0"
		mqtts = "127.0.0.1:0"
		stomps = "127.0.0.1:0"
		tls_cert = "node.crt"
		tls_key = "node.key"
		tls_client_ca = "ca.crt"
		user = [{ name = "till", role = "monitor", configure = ".*", write = ".*" }]`)
	listeners, roots := s.Status().Listeners, x509.NewCertPool()
	roots.AddCert(authority.Leaf)
	holding := func(c *tls.Certificate) *tls.Config {
		return &tls.Config{RootCAs: roots, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c, nil }}
	}
	external := func(c *tls.Certificate) rabbit.Config {
		return rabbit.Config{TLSClientConfig: holding(c), SASL: []rabbit.Authentication{&rabbit.ExternalAuth{}}}
	}
	till := certify(t, "till", authority)
	connected := s.open(external(till), "amqps://"+listeners.AMQPS)
	for name, c := range map[string]*tls.Certificate{"none": {}, "self-signed": certify(t, "till", nil), "no user's": certify(t, "other", authority)} {
		if _, err := rabbit.DialConfig("amqps://"+listeners.AMQPS, external(c)); err == nil {
			t.Errorf("logged in with a certificate that is %s", name)
		}
	}
	browser, status := &http.Client{Transport: &http.Transport{TLSClientConfig: holding(till)}}, "https://"+listeners.HTTPS+"/api/v1/status"
	equal(t, "with a certificate", statusOf(t, browser, status), 200)
	equal(t, "lent to another origin", statusOf(t, browser, status, "Origin", "https://other.example"), 403)

	serves := func(want string, faulty bool) {
		t.Helper()
		equal(t, "reported", s.hasProblem("certificate-unusable"), faulty)
		for _, address := range []string{listeners.AMQPS, listeners.HTTPS, listeners.MQTTS, listeners.STOMPS} {
			conn, err := tls.Dial("tcp", address, holding(till))
			check(t, err)
			equal(t, address, conn.ConnectionState().PeerCertificates[0].Subject.CommonName, want)
			_ = conn.Close()
		}
	}
	serves("first", false)
	writeFile(t, dir, "node.crt", "half written")
	serves("first", true)
	saveCertificate(t, dir, "node", certify(t, "second", authority))
	serves("second", false)
	connected.send("amq.fanout", "", rabbit.Publishing{UserId: "till"})
}

func TestTokensWorkAfterTheIssuerHasGone(t *testing.T) {
	t.Parallel()
	dir, signing := t.TempDir(), certify(t, "issuer", nil)
	issuer := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]any{
			"/.well-known/openid-configuration": map[string]string{"issuer": "https://" + r.Host, "jwks_uri": "https://" + r.Host + "/keys"},
			"/keys":                             jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: signing.Leaf.PublicKey}}},
		}[r.URL.Path])
	}))
	defer issuer.Close()
	saveCertificate(t, dir, "issuer", &issuer.TLS.Certificates[0])
	token := func(scope string) string {
		signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: signing.PrivateKey}, nil)
		check(t, err)
		text, err := jwt.Signed(signer).Claims(map[string]any{
			"iss": issuer.URL, "aud": "ferry", "sub": "ann", "exp": time.Now().Add(time.Hour).Unix(), "scope": scope,
		}).Serialize()
		check(t, err)
		return text
	}
	settings := fmt.Sprintf("jwt = { issuer = %q, audience = 'ferry', ca_file = 'issuer.crt' }", issuer.URL)
	s := configured(t, dir, settings)
	equal(t, "status", statusOf(t, nil, "http://"+s.Status().Listeners.HTTP+"/api/v1/status", "Authorization", "Bearer "+token("ferry.tag:monitoring")), 200)
	s.stop()
	issuer.Close()

	s = configured(t, dir, settings)
	s.network.until("the issuer is missed", func() bool { return s.hasProblem("token-keys-stale") })
	ann := s.open(rabbit.Config{}, "amqp://any:"+token("ferry.configure:%2F/q*")+"@"+s.Status().Listeners.AMQP)
	ann.declare("q1", nil)
	check(t, ann.connection.UpdateSecret(token("ferry.write:*/amq.topic/sales.*"), "renewed"))
	ann.publish("amq.topic", "sales.uk", "allowed")
	closed := ann.NotifyClose(make(chan *rabbit.Error, 1))
	ann.offer("amq.topic", "refunds.uk", rabbit.Publishing{})
	expectCode(t, next(t, closed), rabbit.AccessRefused, "topic 'refunds.uk'")
	gone := ann.connection.NotifyClose(make(chan *rabbit.Error, 1))
	_ = ann.connection.UpdateSecret("junk", "renewed")
	expectCode(t, next(t, gone), rabbit.NotAllowed, "New secret was refused")
}
