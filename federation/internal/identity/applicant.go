package identity

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Applicant is a machine that is joining with a token.
//
// Its key is on disk before any member hears of it, and takes the place of site.key last. So a
// join that was interrupted anywhere asks again for the same key, which members grant again.
type Applicant struct {
	token *Token
	dir   string
	key   ed25519.PrivateKey
}

// Joined returns the site in dir if it joined with this token, and otherwise nil.
func (t *Token) Joined(dir string) *Site {
	if site, err := loadSite(dir); err == nil && site.admission != nil && site.admission.invitation.key.Equal(t.invitation.key) {
		return site
	}
	return nil
}

// HasIdentity reports whether a folder holds a site's key.
func HasIdentity(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, siteKeyFile))
	return !errors.Is(err, fs.ErrNotExist)
}

// NewApplicant makes a key in dir, or takes up the one that an earlier attempt left. The folder
// may hold an earlier key of the same site, whose data the new key then takes over.
func NewApplicant(t *Token, dir string) (*Applicant, error) {
	a := &Applicant{token: t, dir: dir}
	var err error
	if a.key, err = readKey(filepath.Join(dir, a.keyFile())); !errors.Is(err, fs.ErrNotExist) {
		return a, err
	}
	if HasIdentity(dir) {
		if held, err := loadSite(dir); err != nil || held.Name != t.Site() || !held.Founder().Equal(t.invitation.issuer.founder()) {
			return nil, fmt.Errorf("%s holds a key that is not this network's site %s; choose another folder", dir, t.Site())
		}
	}
	if _, a.key, err = ed25519.GenerateKey(nil); err != nil {
		return nil, err
	}
	encoded, err := encodeKey(a.key)
	if err != nil {
		return nil, err
	}
	// The token's signing key is not kept, so that the folder cannot use the invitation again.
	encoded = append(encoded, encodeSealingKey(t.sealingKey)...)
	return a, errors.Join(replaceFile(dir, a.keyFile(), encoded), ignoreInGit(dir))
}

func (a *Applicant) keyFile() string {
	return "joining-" + Fingerprint(a.token.invitation.key) + ".key"
}

func (a *Applicant) request() []byte { return a.token.request(a.key).encode() }

// Guest returns what the applicant dials with: a nameless site that can identify the network's
// members, and whose certificate holds the request. So a stranger does not get past the TLS handshake.
func (a *Applicant) Guest() (*Site, error) {
	der, err := selfCertify(machine{}, "", requestScheme, a.request(), a.key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return &Site{key: a.key, certificate: certificate, initial: &Version{content: content{lineage: a.token.invitation.issuer}}}, err
}

// Accept checks a member's answer, and returns the function that completes the folder with it.
func (a *Applicant) Accept(admitted, signed []byte) (install func() (*Site, error), err error) {
	issuer := a.token.invitation.issuer
	admission, err := verifyAdmission(admitted, issuer.founder())
	if err != nil {
		return nil, err
	}
	// Whoever holds an operator's key from before the token's could pose as a member, with a topology of their own.
	v, err := verifyVersion(signed, issuer)
	if err != nil {
		return nil, err
	}
	keyring := Keyring{Version: v, Admissions: Admissions{admission.Site(): {admission}}}
	if !bytes.Equal(admission.encode(), a.request()) || !keyring.Admits(admission.Site(), admission.Key) {
		return nil, errors.New("its answer does not admit this machine's key")
	}
	der, err := selfCertify(a.token.invitation.machine, v.content.Network, admissionScheme, admitted, a.key)
	if err != nil {
		return nil, err
	}
	return func() (*Site, error) {
		certificate := pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: der})
		if err := writeFiles(a.dir, map[string][]byte{certificateFile: certificate, versionFile: signed}); err != nil {
			return nil, err
		}
		if err := os.Rename(filepath.Join(a.dir, a.keyFile()), filepath.Join(a.dir, siteKeyFile)); err != nil {
			return nil, err
		}
		if err := syncFolder(a.dir); err != nil {
			return nil, err
		}
		return LoadSite(a.dir)
	}, nil
}
