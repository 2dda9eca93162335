package federation

// Prove answers a node's challenge, to show that the caller holds the operator's key.
func (o *Operator) Prove(challenge string) (proof []byte) { return o.keys.Prove(challenge) }

// CheckProof reports whether this network's operator has answered a challenge.
func (m *Member) CheckProof(challenge string, proof []byte) bool {
	current, _ := m.mesh.Versions()
	return current.ProvedBy(challenge, proof)
}
