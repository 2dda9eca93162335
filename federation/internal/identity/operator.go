package identity

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ferrymq/ferry/topology"
)

const rosterFormat = 1

// Operator signs certificates and versions for one network.
type Operator struct {
	key    ed25519.PrivateKey
	roster roster
}

// roster is the operator's record of every site it has made a key for.
type roster struct {
	Format  int                          `json:"format"`
	Network string                       `json:"network"`
	Sites   map[string]ed25519.PublicKey `json:"sites"`
}

// OpenOperator reads the operator folder made by Init.
func OpenOperator(dir string) (*Operator, error) {
	key, err := readKey(filepath.Join(dir, operatorKeyFile))
	if err != nil {
		return nil, fmt.Errorf("read the operator's key: %w; name the `operator` folder that `ferry init` made", err)
	}
	o := &Operator{key: key}
	path := filepath.Join(dir, rosterFile)
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &o.roster)
	}
	if err == nil && o.roster.Format > rosterFormat {
		return nil, fmt.Errorf("%s was written by a newer Ferry; upgrade this one", path)
	}
	if err == nil && o.roster.Sites == nil {
		err = errors.New("it lists no sites")
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w; restore the operator folder from a backup", path, err)
	}
	return o, nil
}

// Sign makes the version that follows current, the signed bytes that a node holds.
func (o *Operator) Sign(t *topology.Topology, current []byte) ([]byte, error) {
	parent, err := unseal(current, o.publicKey())
	if err != nil {
		return nil, fmt.Errorf("read the node's topology: %w", err)
	}
	if parent.Provisional() {
		return nil, errors.New("that node has not joined the network yet; apply the topology at a site that has")
	}
	next, err := o.describe(t, parent.content.Sites)
	if err != nil {
		return nil, err
	}
	next.Number, next.Parent = parent.Number+1, parent.Hash
	next.Ancestors = append([]string{shortHash(parent.Hash)}, parent.content.Ancestors...)
	next.Ancestors = next.Ancestors[:min(len(next.Ancestors), maxAncestors)]
	next.Retired, next.Revoked = parent.content.Retired, parent.content.Revoked
	for _, name := range slices.Sorted(maps.Keys(parent.content.Sites)) {
		if key := parent.content.Sites[name]; !key.Equal(next.Sites[name]) && !containsKey(next.Retired, key) {
			next.Retired = append(next.Retired, key)
		}
	}
	return seal(next, o.key)
}

func (o *Operator) publicKey() ed25519.PublicKey { return o.key.Public().(ed25519.PublicKey) }

// describe pairs a topology with its sites' keys. The keys in listed cover for
// a copy of the operator folder that missed a later init.
func (o *Operator) describe(t *topology.Topology, listed map[string]ed25519.PublicKey) (content, error) {
	if t.Network() != o.roster.Network {
		return content{}, fmt.Errorf("the topology is for network %q, but the operator folder is for %q; correct `network`, or use another folder", t.Network(), o.roster.Network)
	}
	c := content{Network: t.Network(), Operator: o.publicKey(), Source: string(t.Source()), Sites: map[string]ed25519.PublicKey{}}
	for _, site := range t.Sites() {
		key := o.roster.Sites[site.Name]
		if key == nil {
			key = listed[site.Name]
		}
		if key == nil {
			return content{}, fmt.Errorf("site %q has no key yet; run ferry init again with this topology and the same --out folder", site.Name)
		}
		c.Sites[site.Name] = key
	}
	return c, nil
}

// certify returns a site's certificate as PEM.
func (o *Operator) certify(site string, key ed25519.PublicKey) ([]byte, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: site, Organization: []string{o.roster.Network}},
		// X.509 demands dates. These mean "always", and Ferry never reads them.
		NotBefore:   time.Unix(0, 0),
		NotAfter:    time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
	}
	issuer := &x509.Certificate{Subject: pkix.Name{CommonName: "Ferry operator", Organization: []string{o.roster.Network}}}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key, o.key)
	if err != nil {
		return nil, fmt.Errorf("make the certificate of site %q: %w", site, err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: der}), nil
}
