package federation

import "github.com/ferrymq/ferry/federation/internal/identity"

// ReplaceKey gives the operator's folder a new key, signed by the old one, which is not kept.
// Sites refuse the old key from the next version that is signed. As with Sign, current is what a node holds now.
func (o *Operator) ReplaceKey(current []byte) error { return o.keys.ReplaceKey(current) }

// ReplaceSiteKey writes a new key for a site into the empty folder out, and returns the version that
// follows current and lists it. The site's old key serves too, until RevokeOldKeys.
func (o *Operator) ReplaceSiteKey(site string, current []byte, out string) (signed []byte, err error) {
	return o.keys.ReplaceSiteKey(site, current, out)
}

// RevokeOldKeys bars the keys that a site had before its newest, from the next version that is signed.
func (o *Operator) RevokeOldKeys(site string, current []byte) error {
	return o.keys.RevokeSite(site, current, true)
}

// Revoke bars every key that a site has, from the next version that is signed, and for good.
func (o *Operator) Revoke(site string, current []byte) error {
	return o.keys.RevokeSite(site, current, false)
}

// ExposedKeys lists the key files in a site's or an operator's folder that others than their owner may read or change.
func ExposedKeys(dir string) (paths []string) { return identity.Exposed(dir) }
