package identity

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// Effect is what a version puts in force, apart from its place among the versions. An operator who
// applies one file at several sites that are out of touch makes conflicting versions with one effect.
type Effect struct {
	Digest string `json:"digest"`
	// Since is the number of the version that brought it in. Those after it were the same file applied again.
	Since uint64 `json:"since"`
}

func (c *content) effectDigest() string {
	withGrace := len(c.Earlier) > 0
	effect := []any{c.Operator, c.Source, c.Sites, c.Former, c.Revoked, withGrace}
	if len(c.Replicas) > 0 {
		effect = append(effect, c.Replicas)
	}
	if c.Secrets != nil && c.Secrets.Digest != "" {
		effect = append(effect, c.Secrets.Digest)
	}
	encoded, _ := json.Marshal(effect) // plain values cannot fail
	sum := sha256.Sum256(encoded)
	return shortHash(hex.EncodeToString(sum[:]))
}

// Effect is zero for a network's first version, from which every other descends.
func (v *Version) Effect() Effect {
	if v.Number <= 1 {
		return Effect{}
	}
	effect := Effect{v.digest, v.Number}
	for _, earlier := range v.content.Effects {
		if earlier != v.digest || effect.Since == 1 {
			break
		}
		effect.Since--
	}
	return effect
}

// Includes reports whether nothing is lost when a version with that effect gives way to v: v has the same
// effect, or was made from a version that had it no earlier than the other did.
func (v *Version) Includes(other Effect) bool {
	for i, earlier := range v.content.Effects {
		if earlier == other.Digest && v.Number > other.Since+uint64(i) {
			return true
		}
	}
	return other.Digest == v.digest
}
