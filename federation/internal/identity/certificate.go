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

const (
	// lineageScheme marks the URI, among a certificate's names, that holds its issuer's lineage. The founder's certificates need none.
	lineageScheme = "ferry-lineage"
	// admissionScheme marks the one that holds an admission. A site that was invited signs its own certificate, and is believed for that.
	admissionScheme = "ferry-admission"
	// requestScheme marks the one in which a machine asks to join.
	requestScheme = "ferry-join"
)

// certificateTemplate names a replica as the organizational unit.
func certificateTemplate(m machine, network string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: m.site, OrganizationalUnit: strings.Fields(m.replica), Organization: []string{network}},
		// X.509 demands dates. These mean "always", and Ferry never reads them.
		NotBefore:   time.Unix(0, 0),
		NotAfter:    time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
}

// certify returns a site's certificate as PEM.
func (o *Operator) certify(m machine, key ed25519.PublicKey) ([]byte, error) {
	template := certificateTemplate(m, o.roster.Network)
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

func selfCertify(m machine, network, scheme string, attached []byte, key ed25519.PrivateKey) (der []byte, err error) {
	template := certificateTemplate(m, network)
	template.URIs = []*url.URL{{Scheme: scheme, Opaque: base64.RawURLEncoding.EncodeToString(attached)}}
	return x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
}

func attachment(certificate *x509.Certificate, scheme string) (encoded []byte, found bool) {
	for _, name := range certificate.URIs {
		if name.Scheme == scheme {
			encoded, _ = base64.RawURLEncoding.DecodeString(name.Opaque) // what is left of a bad one fails its check
			return encoded, true
		}
	}
	return nil, false
}

// AdmissionIn returns the admission that an identified certificate holds, or nil if the operator made the certificate.
func AdmissionIn(certificate *x509.Certificate) *Admission {
	signed, _ := attachment(certificate, admissionScheme)
	a, _ := ReadAdmission(signed)
	return a
}

// issuerOf returns the lineage that a certificate claims, if that descends from the founder.
func issuerOf(certificate *x509.Certificate, founder ed25519.PublicKey) (lineage, bool) {
	if encoded, found := attachment(certificate, lineageScheme); found {
		return decodeLineage(encoded, founder)
	}
	return lineage{Operator: founder}, true
}

func issuedUnder(certificate *x509.Certificate, founder ed25519.PublicKey) bool {
	issuer, ok := issuerOf(certificate, founder)
	return ok && ed25519.Verify(issuer.Operator, certificate.RawTBSCertificate, certificate.Signature)
}

// Identify returns the site that one of this network's operator keys issued a certificate to, or invited.
func (s *Site) Identify(certificate *x509.Certificate) (name string, key ed25519.PublicKey, err error) {
	return identify(certificate, s.Founder())
}

func identify(certificate *x509.Certificate, founder ed25519.PublicKey) (name string, key ed25519.PublicKey, err error) {
	key, ok := certificate.PublicKey.(ed25519.PublicKey)
	if signed, invited := attachment(certificate, admissionScheme); invited {
		a, err := verifyAdmission(signed, founder)
		ok = ok && err == nil && a.Key.Equal(key) && a.Site() == certificate.Subject.CommonName
	} else {
		ok = ok && issuedUnder(certificate, founder)
	}
	if !ok {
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
	if a := AdmissionIn(certificate); a != nil {
		return Keyring{Version: v}.vouches(a)
	}
	issuer, ok := issuerOf(certificate, v.content.founder())
	return ok && issuer.extends(v.content.lineage)
}
