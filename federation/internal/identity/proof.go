package identity

import "crypto/ed25519"

// proofMagic keeps a proof from passing as a version or a certificate, whatever the challenge.
const proofMagic = "ferry-operator-proof 1\n"

// Prove signs a node's challenge.
func (o *Operator) Prove(challenge string) []byte {
	return ed25519.Sign(o.key, []byte(proofMagic+challenge))
}

// ProvedBy reports whether the operator of this version signed a challenge.
func (v *Version) ProvedBy(challenge string, proof []byte) bool {
	return ed25519.Verify(v.content.Operator, []byte(proofMagic+challenge), proof)
}
