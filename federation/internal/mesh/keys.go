package mesh

import (
	"crypto/ed25519"
)

// KeysOf returns the keys that may speak for a site now.
func (m *Mesh) KeysOf(site string) []ed25519.PublicKey {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.versions.Keyring().KeysOf(site)
}

// Revoked reports whether a key is barred for good.
func (m *Mesh) Revoked(key ed25519.PublicKey) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.versions.Revoked(key)
}

// Revised returns a channel that is closed once KeysOf may answer differently.
func (m *Mesh) Revised() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.revised
}
