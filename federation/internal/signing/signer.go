// Package signing signs what one site says to another through relays, and checks it.
// What a neighbour says for itself needs no signature, because the link's TLS vouches for it.
//
// A Signer owns the keys that may speak for each site. Signing and verifying take tens of microseconds,
// so they never run under the store's lock.
package signing

import (
	"crypto/ed25519"
	"encoding/binary"
	"slices"
	"sync/atomic"

	"lukechampine.com/blake3"
)

// A signature is the first bytes of its key, which say which of a site's keys made it, and then Ed25519's.
const (
	keyIDBytes = 4
	// Bytes is the size of a signature.
	Bytes = keyIDBytes + ed25519.SignatureSize
)

// Purpose keeps a signature of one kind of statement from passing as another.
type Purpose string

// The kinds of statement.
const (
	Batch   Purpose = "ferry-batch 1\n"
	Floor   Purpose = "ferry-floor 1\n"
	Request Purpose = "ferry-request 1\n"
	Reply   Purpose = "ferry-reply 1\n"
	Probe   Purpose = "ferry-probe 1\n"
	Report  Purpose = "ferry-report 1\n"
)

// Keys are those that may speak for each site.
type Keys map[string][]ed25519.PublicKey

// Signer signs for one site, and verifies what others have signed. It is safe for concurrent use.
type Signer struct {
	key  ed25519.PublicKey
	sign func(message []byte) []byte
	keys atomic.Pointer[Keys]
}

// New returns a signer for the holder of a key. It believes nobody until SetKeys.
func New(key ed25519.PublicKey, sign func(message []byte) []byte) *Signer {
	s := &Signer{key: key, sign: sign}
	s.SetKeys(nil)
	return s
}

// SetKeys replaces the keys. The caller must not change them afterwards.
func (s *Signer) SetKeys(keys Keys) { s.keys.Store(&keys) }

// Hash is BLAKE3, which is several times as fast as SHA-256 on a segment of a batch.
func Hash(data []byte) [32]byte { return blake3.Sum256(data) }

func message(purpose Purpose, statement []byte) []byte {
	hash := Hash(statement)
	return append([]byte(purpose), hash[:]...)
}

// Sign returns this site's signature of a statement.
func (s *Signer) Sign(purpose Purpose, statement []byte) []byte {
	return slices.Concat(s.key[:keyIDBytes], s.sign(message(purpose, statement)))
}

// Verify reports whether a site signed a statement, with a key that still speaks for it.
func (s *Signer) Verify(site string, purpose Purpose, statement, signature []byte) bool {
	return len(signature) == Bytes && slices.ContainsFunc((*s.keys.Load())[site], func(key ed25519.PublicKey) bool {
		return idOf(key) == idOf(signature) && ed25519.Verify(key, message(purpose, statement), signature[keyIDBytes:])
	})
}

// KeyID names the key that made a signature. It is 0 for what cannot be a signature.
func KeyID(signature []byte) uint64 {
	if len(signature) != Bytes {
		return 0
	}
	return idOf(signature)
}

func idOf(key []byte) uint64 { return uint64(binary.BigEndian.Uint32(key)) + 1 }

// Accepts reports whether a key still speaks for a site. It is cheap enough to call under a lock.
func (s *Signer) Accepts(site string, keyID uint64) bool {
	return slices.ContainsFunc((*s.keys.Load())[site], func(key ed25519.PublicKey) bool { return idOf(key) == keyID })
}
