package identity

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/url"
	"strings"
	"time"
)

// lineageScheme marks the URI, among a certificate's names, that holds its issuer's lineage. The founder's certificates need none.
const lineageScheme = "ferry-lineage"

// certify returns a site's certificate as PEM. That of a replica names it as the organizational unit.
func (o *Operator) certify(m machine, key ed25519.PublicKey) ([]byte, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: m.site, OrganizationalUnit: strings.Fields(m.replica), Organization: []string{o.roster.Network}},
		// X.509 demands dates. These mean "always", and Ferry never reads them.
		NotBefore:   time.Unix(0, 0),
		NotAfter:    time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
	if o.lineage.generation() > 0 {
		template.URIs = []*url.URL{{Scheme: lineageScheme, Opaque: base64.RawURLEncoding.EncodeToString(o.lineage.encode())}}
	}
	issuer := &x509.Certificate{Subject: pkix.Name{CommonName: "Ferry operator", Organization: []string{o.roster.Network}}}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key, o.key)
	if err != nil {
		return nil, fmt.Errorf("make the certificate of site %q: %w", m.site, err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: der}), nil
}

// issuerOf returns the lineage that a certificate claims, if that descends from the founder.
func issuerOf(certificate *x509.Certificate, founder ed25519.PublicKey) (lineage, bool) {
	for _, name := range certificate.URIs {
		if name.Scheme == lineageScheme {
			encoded, _ := base64.RawURLEncoding.DecodeString(name.Opaque) // what is left of a bad one fails below
			return decodeLineage(encoded, founder)
		}
	}
	return lineage{Operator: founder}, true
}

// Identify returns the site that one of this network's operator keys issued a certificate to.
func (s *Site) Identify(certificate *x509.Certificate) (name string, key ed25519.PublicKey, err error) {
	key, isEd25519 := certificate.PublicKey.(ed25519.PublicKey)
	issuer, ok := issuerOf(certificate, s.Founder())
	if !isEd25519 || !ok || !ed25519.Verify(issuer.Operator, certificate.RawTBSCertificate, certificate.Signature) {
		return "", nil, fmt.Errorf("the certificate is not signed by this network's operator: %w", ErrForeign)
	}
	return certificate.Subject.CommonName, key, nil
}

// Recognises reports whether the holder of an identified certificate may be shown v. A key
// that has been replaced could have made the certificate since, so it then needs a version's word too.
func (v *Version) Recognises(certificate *x509.Certificate) bool {
	key, _ := certificate.PublicKey.(ed25519.PublicKey)
	if containsKey(v.KeysOf(certificate.Subject.CommonName), key) || containsKey(v.content.Retired, key) {
		return true
	}
	issuer, ok := issuerOf(certificate, v.content.founder())
	return ok && issuer.extends(v.content.lineage)
}
