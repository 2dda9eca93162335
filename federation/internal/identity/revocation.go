package identity

import (
	"crypto/ed25519"
	"slices"
)

const revocationMagic = "ferry-revocation 1\n"

// Revocation bars a site's key for good. It has a signature of its own, so it outlives a version that loses to a conflicting version.
type Revocation struct {
	Key       ed25519.PublicKey `json:"key"`
	Signature []byte            `json:"signature"`
}

// Revocations is a set of them.
type Revocations []Revocation

// Has reports whether a key is among them.
func (all Revocations) Has(key ed25519.PublicKey) bool {
	return slices.ContainsFunc(all, func(r Revocation) bool { return key.Equal(r.Key) })
}

// Revocations returns those that v holds. The caller must not change them.
func (v *Version) Revocations() Revocations { return v.content.Revoked }

// Endorses reports whether the operator's key that signed v has signed a revocation too.
func (v *Version) Endorses(r Revocation) bool {
	return len(r.Key) == ed25519.PublicKeySize && verify(v.content.Operator, revocationMagic, r.Key, r.Signature)
}

// KeysOf returns the keys that v lists for a site: its own or its replicas', and then those that are being replaced.
func (v *Version) KeysOf(site string) []ed25519.PublicKey {
	if v.content.Sites[site] == nil {
		return nil
	}
	return append(v.content.ownKeys(site), v.content.Former[site]...)
}

// revocations signs afresh what the parent or the folder has revoked, since sites take these from the newest key alone.
func (o *Operator) revocations(parent *Version, more []ed25519.PublicKey) (all Revocations) {
	var keys []ed25519.PublicKey
	for _, r := range parent.content.Revoked {
		keys = append(keys, r.Key)
	}
	for _, key := range slices.Concat(keys, o.roster.Revoked, more) {
		if !all.Has(key) {
			all = append(all, Revocation{Key: key, Signature: sign(o.key, revocationMagic, key)})
		}
	}
	return all
}
