package identity

import "crypto/ed25519"

// proofMagic keeps a proof from passing as a version or a certificate, whatever the challenge.
const proofMagic = "ferry-operator-proof 1\n"

// Prove signs a node's challenge. The key's lineage follows, for a node that has not yet heard of the key.
func (o *Operator) Prove(challenge string) []byte {
	return append(sign(o.key, proofMagic, []byte(challenge)), o.lineage.encode()...)
}

// ProvedBy reports whether the operator of this version, or a successor, signed a challenge.
func (v *Version) ProvedBy(challenge string, proof []byte) bool {
	if len(proof) < ed25519.SignatureSize {
		return false
	}
	prover, ok := decodeLineage(proof[ed25519.SignatureSize:], v.content.founder())
	return ok && prover.extends(v.content.lineage) && verify(prover.Operator, proofMagic, []byte(challenge), proof[:ed25519.SignatureSize])
}
