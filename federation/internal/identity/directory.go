package identity

import "crypto/ed25519"

// addressMagic keeps an address record from passing as anything else that a site's key signs.
const addressMagic = "ferry-addresses 1\n"

// SignAddresses signs what this site tells the others of its addresses.
func (s *Site) SignAddresses(record []byte) []byte { return sign(s.key, addressMagic, record) }

// SignedAddresses reports whether a signature came from SignAddresses, at the site with that key.
func SignedAddresses(key ed25519.PublicKey, record, signature []byte) bool {
	return verify(key, addressMagic, record, signature)
}
