// Package identity holds what a network trusts: the operator's key, each
// site's key and certificate, invitations and admissions, and the signed versions of the topology, in
// which each password hash is sealed for the sites that need it.
//
// Only an invitation expires, by a time that the admitting member gives. No check reads the clock.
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
	// KeyGeneration counts the replacements of the operator's key.
	KeyGeneration uint64 `json:"era,omitempty"`
	Number        uint64 `json:"number"`
	Hash          string `json:"hash"`
}

// Compare orders versions by key generation, number and hash. So nothing that an old key signs outranks a new key's word.
func (r Ref) Compare(other Ref) int {
	return cmp.Or(cmp.Compare(r.KeyGeneration, other.KeyGeneration), cmp.Compare(r.Number, other.Number), cmp.Compare(r.Hash, other.Hash))
}

// String gives the number and enough of the hash to tell conflicting versions apart.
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
	digest  string // of its effect
	earlier []func() *topology.Topology
}

// content is what the operator signs. Readers ignore fields they do not know.
type content struct {
	Network string `json:"network"`
	lineage
	Number uint64 `json:"number"`
	Parent string `json:"parent,omitempty"`
	// Ancestors are shortened hashes, the parent's first.
	Ancestors []string `json:"ancestors,omitempty"`
	// Effects are the digests of what the ancestors put in force, the parent's first.
	Effects []string                     `json:"effects,omitempty"`
	Sites   map[string]ed25519.PublicKey `json:"sites"`
	// Replicas are the keys of replicated sites, by site and replica. Sites has the first replica's.
	Replicas replicaKeys `json:"replicas,omitempty"`
	// Generations has, by folder name, that of each key that replaced another by invitation.
	Generations map[string]uint64 `json:"generations,omitempty"`
	// Former are keys that still serve while they are being replaced.
	Former map[string][]ed25519.PublicKey `json:"former,omitempty"`
	// Retired and Revoked only grow. A retired key may be listed again; a revoked one may not.
	Retired []ed25519.PublicKey `json:"retired,omitempty"`
	Revoked Revocations         `json:"revoked,omitempty"`
	Source  string              `json:"source"`
	Earlier []edit              `json:"earlier,omitempty"`
	// Secrets is nil in a version from before hashes were sealed, whose source and history still have them.
	Secrets *secrets `json:"secrets,omitempty"`
	Note
	// Log describes the ancestors, the parent first.
	Log []Entry `json:"log,omitempty"`
}

// UnreadableError reports a properly signed version that this release cannot use.
type UnreadableError struct {
	Ref   Ref
	Cause string
	// Revoked are its revocations, which count all the same.
	Revoked Revocations
}

func (v *Version) unreadable(cause string) *UnreadableError {
	revoked := slices.DeleteFunc(slices.Clone(v.content.Revoked), func(r Revocation) bool { return !v.Endorses(r) })
	return &UnreadableError{Ref: v.Ref(), Cause: cause, Revoked: revoked}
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
	return Ref{KeyGeneration: v.content.generation(), Number: v.Number, Hash: v.Hash}
}

// Admits reports whether v lists the site under that key.
func (v *Version) Admits(site string, key ed25519.PublicKey) bool {
	return !v.Provisional() && containsKey(v.KeysOf(site), key) && !v.Revokes(key)
}

// MayFollow reports whether v was signed by other's operator key, or by a successor.
func (v *Version) MayFollow(other *Version) bool { return v.content.extends(other.content.lineage) }

// Revokes reports whether the key is barred for good.
func (v *Version) Revokes(key ed25519.PublicKey) bool {
	return v.content.Revoked.Has(key)
}

// Supersedes reports whether other lost to v: it is ordered before v, yet v
// was not made from it. A version older than v's recorded lineage is given the
// benefit of the doubt.
func (v *Version) Supersedes(other Ref) bool {
	if other.Number == 0 || other.Compare(v.Ref()) >= 0 {
		return false
	}
	if other.Number >= v.Number {
		return true
	}
	generations := v.Number - other.Number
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

// unseal checks the signature and leaves the TOML unparsed. With no trusted
// lineage it trusts the key that the version itself names.
func unseal(signed []byte, trusted lineage) (*Version, error) {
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
	if json.Unmarshal(body, &v.content) != nil || !v.content.whole() {
		return nil, errDamaged
	}
	if !ed25519.Verify(v.content.Operator, signed[:end], signature) {
		return nil, errDamaged
	}
	switch {
	case trusted.Operator == nil || v.content.extends(trusted):
	case trusted.extends(v.content.lineage):
		return nil, fmt.Errorf("topology version %d is refused: %w", v.content.Number, ErrReplaced)
	case trusted.founder().Equal(v.content.founder()):
		return nil, fmt.Errorf("topology version %d is refused: the operator's key was handed over to two successors, and this site follows the other", v.content.Number)
	default:
		return nil, fmt.Errorf("the topology %q was signed by a different operator key: %w; use the operator folder that `ferry init` made with this site", v.content.Network, ErrForeign)
	}
	if v.content.Sites == nil {
		v.content.Sites = map[string]ed25519.PublicKey{}
	}
	v.Number, v.Parent, v.digest = v.content.Number, v.content.Parent, v.content.effectDigest()
	if format != versionFormat {
		return nil, v.unreadable(fmt.Sprintf("it has format %d, not %d", format, versionFormat))
	}
	return v, nil
}

func openVersion(signed []byte, trusted lineage) (*Version, error) {
	v, err := unseal(signed, trusted)
	if err != nil {
		return nil, err
	}
	parsed, problems := topology.ParseSigned(fmt.Sprintf("version %d", v.Number), []byte(v.content.Source))
	for _, problem := range problems {
		if !problem.Warning {
			return nil, v.unreadable(fmt.Sprintf("line %d: %s", problem.Line, problem.Message))
		}
	}
	v.Topology = parsed
	v.prepareHistory()
	return v, nil
}

// ReadVersion decodes a version and checks that it is whole. It does not say
// whose it is: Site.Verify does.
func ReadVersion(signed []byte) (*Version, error) { return openVersion(signed, lineage{}) }
