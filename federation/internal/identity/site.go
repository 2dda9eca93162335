package identity

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
)

// Site is one site's proof of membership, and its means to check others'.
type Site struct {
	Name string

	key         ed25519.PrivateKey
	certificate *x509.Certificate
	initial     *Version
	// A site that was invited has these too.
	admission   *Admission
	sealingKeys []ed25519.PrivateKey

	opened atomic.Pointer[openedHashes]
}

// LoadSite reads a folder made by Init or by an Applicant. The error wraps fs.ErrNotExist only
// if the folder holds no part of an identity.
func LoadSite(dir string) (*Site, error) {
	site, err := loadSite(dir)
	if err == nil {
		return site, nil
	}
	for _, name := range []string{siteKeyFile, certificateFile, versionFile} {
		if _, statErr := os.Stat(filepath.Join(dir, name)); statErr == nil && errors.Is(err, os.ErrNotExist) {
			return nil, fmt.Errorf("the site folder %s is incomplete: %v; copy the whole folder that `ferry init` made, or repeat `ferry join`", dir, err)
		}
	}
	return nil, fmt.Errorf("read the site folder %s: %w; `ferry init` or `ferry join` makes one", dir, err)
}

func loadSite(dir string) (*Site, error) {
	key, err := readKey(filepath.Join(dir, siteKeyFile))
	if err != nil {
		return nil, err
	}
	der, err := readPEM(filepath.Join(dir, certificateFile), certificateBlock)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", certificateFile, err)
	}
	signed, err := os.ReadFile(filepath.Join(dir, versionFile))
	if err != nil {
		return nil, err
	}
	initial, err := ReadVersion(signed)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", versionFile, err)
	}
	site := &Site{key: key, certificate: certificate, initial: initial}
	name, certified, err := site.Identify(certificate)
	if err != nil {
		return nil, fmt.Errorf("%s does not go with %s: %w", certificateFile, versionFile, err)
	}
	if !certified.Equal(key.Public()) {
		return nil, fmt.Errorf("%s does not go with %s", certificateFile, siteKeyFile)
	}
	if site.sealingKeys, err = readSealingKeys(filepath.Join(dir, siteKeyFile)); err != nil {
		return nil, err
	}
	if site.admission = AdmissionIn(certificate); site.admission == nil && !containsKey(initial.content.ownKeys(name), certified) {
		return nil, fmt.Errorf("%s does not list site %q", versionFile, name)
	}
	site.Name = name
	return site, nil
}

// Initial returns the version that the folder was made with.
func (s *Site) Initial() *Version { return s.initial }

// Key returns the site's public key.
func (s *Site) Key() ed25519.PublicKey { return s.key.Public().(ed25519.PublicKey) }

// Founder returns the network's first operator key, from which every later one descends.
func (s *Site) Founder() ed25519.PublicKey { return s.initial.content.founder() }

// Certificate returns what the site presents in a TLS handshake.
func (s *Site) Certificate() tls.Certificate {
	return tls.Certificate{Certificate: [][]byte{s.certificate.Raw}, PrivateKey: s.key, Leaf: s.certificate}
}

// Secret derives a key for one purpose. It outlasts restarts and wiped data folders.
func (s *Site) Secret(purpose string) [32]byte { return [32]byte(derive(s.key, purpose)) }

// Admission returns the record by which the site joined, or nil if the operator made its key.
func (s *Site) Admission() *Admission { return s.admission }

// Verify decodes a version signed by this network's operator. If this release
// cannot use it, the error is an *UnreadableError.
func (s *Site) Verify(signed []byte) (*Version, error) {
	return verifyVersion(signed, lineage{Operator: s.Founder()})
}

// VerifyNext is Site.Verify for a site that holds v, and so refuses the operator's keys before v's with ErrReplaced.
func (v *Version) VerifyNext(signed []byte) (*Version, error) {
	return verifyVersion(signed, v.content.lineage)
}

func verifyVersion(signed []byte, trusted lineage) (*Version, error) {
	v, err := openVersion(signed, trusted)
	if err != nil {
		return nil, err
	}
	if v.Provisional() {
		return nil, errors.New("this is a new site's provisional topology, which is never spread; sign a version with `ferry apply`")
	}
	return v, nil
}
