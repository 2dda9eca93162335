// Package identity holds what a network trusts: the operator's key, each
// site's key and certificate, and the signed versions of the topology.
//
// Nothing here expires, and no check reads the clock.
package identity

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/ferrymq/ferry/topology"
)

const (
	// MaxVersionBytes bounds a signed version, keys and source together.
	MaxVersionBytes = 16 << 20

	// The magic also keeps a version's signature from passing as a certificate's.
	versionMagic  = "ferry-topology "
	versionFormat = 1

	maxAncestors   = 256
	ancestorDigits = 16
)

// ErrForeign reports a version or certificate signed by another operator.
var ErrForeign = errors.New("it belongs to another network")

// Ref names a version. The zero Ref comes before every version.
type Ref struct {
	Number uint64 `json:"number"`
	Hash   string `json:"hash"`
}

// Compare orders versions by number, then by hash.
func (r Ref) Compare(other Ref) int {
	return cmp.Or(cmp.Compare(r.Number, other.Number), cmp.Compare(r.Hash, other.Hash))
}

// String gives the number and enough of the hash to tell rivals apart.
func (r Ref) String() string {
	return fmt.Sprintf("%d (%.8s)", r.Number, r.Hash)
}

// Version is one signed state of the topology. It is immutable.
type Version struct {
	// Number counts from 1. It is 0 for the provisional topology of a site
	// that was made after its network.
	Number uint64
	Hash   string
	// Parent is the hash of the version this one was made from.
	Parent   string
	Topology *topology.Topology

	content content
	signed  []byte
}

// content is what the operator signs. Readers ignore fields they do not know.
type content struct {
	Network  string            `json:"network"`
	Operator ed25519.PublicKey `json:"operator"`
	Number   uint64            `json:"number"`
	Parent   string            `json:"parent,omitempty"`
	// Ancestors are shortened hashes, the parent's first.
	Ancestors []string                     `json:"ancestors,omitempty"`
	Sites     map[string]ed25519.PublicKey `json:"sites"`
	// Retired and Revoked only grow. A retired key may be listed again; a revoked one may not.
	Retired []ed25519.PublicKey `json:"retired,omitempty"`
	Revoked []ed25519.PublicKey `json:"revoked,omitempty"`
	Source  string              `json:"source"`
}

// UnreadableError reports a properly signed version that this release cannot use.
type UnreadableError struct {
	Ref   Ref
	Cause string
}

func (e *UnreadableError) Error() string {
	return fmt.Sprintf("this release cannot read topology version %s: %s; upgrade Ferry here, or apply a topology that it can read", e.Ref, e.Cause)
}

// Bytes returns the signed form. The caller must not change it.
func (v *Version) Bytes() []byte { return v.signed }

// Provisional reports whether v only serves a new site until a real version lists it.
func (v *Version) Provisional() bool { return v.Number == 0 }

// Ref names v. A provisional version has the zero Ref, so it is never spread.
func (v *Version) Ref() Ref {
	if v.Provisional() {
		return Ref{}
	}
	return Ref{Number: v.Number, Hash: v.Hash}
}

// Admits reports whether v lists the site under that key.
func (v *Version) Admits(site string, key ed25519.PublicKey) bool {
	return !v.Provisional() && key.Equal(v.content.Sites[site]) && !v.Revokes(key)
}

// Revokes reports whether the key is barred for good.
func (v *Version) Revokes(key ed25519.PublicKey) bool {
	return containsKey(v.content.Revoked, key)
}

// Supersedes reports whether other lost to v: it is ordered before v, yet v
// was not made from it. A version older than v's recorded lineage is given the
// benefit of the doubt.
func (v *Version) Supersedes(other Ref) bool {
	if other.Number == 0 || other.Compare(v.Ref()) >= 0 {
		return false
	}
	generations := v.Number - other.Number
	if generations == 0 {
		return true
	}
	if generations > uint64(len(v.content.Ancestors)) {
		return false
	}
	return v.content.Ancestors[generations-1] != shortHash(other.Hash)
}

func shortHash(hash string) string { return hash[:min(len(hash), ancestorDigits)] }

func containsKey(keys []ed25519.PublicKey, key ed25519.PublicKey) bool {
	return slices.ContainsFunc(keys, func(k ed25519.PublicKey) bool { return key.Equal(k) })
}

// seal lays a version out as three lines: magic and format, content, signature.
func seal(c content, key ed25519.PrivateKey) ([]byte, error) {
	body, err := json.Marshal(c)
	if err != nil {
		return nil, err
	}
	signed := fmt.Appendf(nil, "%s%d\n%s\n", versionMagic, versionFormat, body)
	signed = fmt.Appendf(signed, "%x\n", ed25519.Sign(key, signed))
	if len(signed) > MaxVersionBytes {
		return nil, fmt.Errorf("the signed topology takes %d bytes and the limit is %d; shorten the file", len(signed), MaxVersionBytes)
	}
	return signed, nil
}

const signatureLineBytes = 2*ed25519.SignatureSize + 1

// HashOf returns the hash that signed would have as a version, checking nothing.
func HashOf(signed []byte) string {
	sum := sha256.Sum256(signed[:max(0, len(signed)-signatureLineBytes)])
	return hex.EncodeToString(sum[:])
}

// unseal checks the signature and leaves the TOML unparsed. With a nil
// operator it trusts the key that the version itself names.
func unseal(signed []byte, operator ed25519.PublicKey) (*Version, error) {
	if len(signed) > MaxVersionBytes {
		return nil, fmt.Errorf("a signed topology takes at most %d bytes, and this has %d", MaxVersionBytes, len(signed))
	}
	errDamaged := errors.New("this is not a signed topology, or it is damaged; sign one with `ferry apply`")
	end := len(signed) - signatureLineBytes
	if end < 0 || !bytes.HasPrefix(signed, []byte(versionMagic)) || signed[len(signed)-1] != '\n' {
		return nil, errDamaged
	}
	header, body, _ := bytes.Cut(signed[:end], []byte("\n"))
	format, err := strconv.Atoi(string(bytes.TrimPrefix(header, []byte(versionMagic))))
	if err != nil {
		return nil, errDamaged
	}
	signature, err := hex.DecodeString(string(signed[end : len(signed)-1]))
	if err != nil {
		return nil, errDamaged
	}
	v := &Version{Hash: HashOf(signed), signed: bytes.Clone(signed)}
	if json.Unmarshal(body, &v.content) != nil || len(v.content.Operator) != ed25519.PublicKeySize {
		return nil, errDamaged
	}
	if !ed25519.Verify(v.content.Operator, signed[:end], signature) {
		return nil, errDamaged
	}
	if operator != nil && !operator.Equal(v.content.Operator) {
		return nil, fmt.Errorf("the topology %q was signed by a different operator key: %w; use the operator folder that `ferry init` made with this site", v.content.Network, ErrForeign)
	}
	v.Number, v.Parent = v.content.Number, v.content.Parent
	if format != versionFormat {
		return nil, &UnreadableError{Ref: v.Ref(), Cause: fmt.Sprintf("it has format %d, not %d", format, versionFormat)}
	}
	return v, nil
}

func openVersion(signed []byte, operator ed25519.PublicKey) (*Version, error) {
	v, err := unseal(signed, operator)
	if err != nil {
		return nil, err
	}
	parsed, problems := topology.Parse(fmt.Sprintf("version %d", v.Number), []byte(v.content.Source))
	for _, problem := range problems {
		if !problem.Warning {
			return nil, &UnreadableError{Ref: v.Ref(), Cause: fmt.Sprintf("line %d: %s", problem.Line, problem.Message)}
		}
	}
	v.Topology = parsed
	return v, nil
}

// ReadVersion decodes a version and checks that it is whole. It does not say
// whose it is: Site.Verify does.
func ReadVersion(signed []byte) (*Version, error) { return openVersion(signed, nil) }
