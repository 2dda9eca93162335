package identity

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"slices"
)

const (
	handoverMagic = "ferry-handover 1\n"
	// maxHandovers keeps a certificate, which holds them all, within a TLS message.
	maxHandovers = 128
)

// ErrReplaced reports something signed by an operator's key that has handed over to another.
var ErrReplaced = errors.New("the operator's key that signed it has been replaced; use the operator folder that holds the new key")

// lineage is an operator's key, with the proof that it descends from the key that founded the network.
// Versions, certificates and proofs each carry one, so a site can check them however many hand-overs it has missed.
type lineage struct {
	Operator  ed25519.PublicKey `json:"operator"`
	Handovers []handover        `json:"handovers,omitempty"` // the founder's first
}

// handover is a former key's signature of the key that followed it.
type handover struct {
	From      ed25519.PublicKey `json:"from"`
	Signature []byte            `json:"signature"`
}

// generation counts the hand-overs.
func (l lineage) generation() uint64 { return uint64(len(l.Handovers)) }

func (l lineage) keyOf(generation uint64) ed25519.PublicKey {
	if generation < l.generation() {
		return l.Handovers[generation].From
	}
	return l.Operator
}

func (l lineage) founder() ed25519.PublicKey { return l.keyOf(0) }

// whole reports whether each key has signed the next.
func (l lineage) whole() bool {
	if len(l.Operator) != ed25519.PublicKeySize || l.generation() > maxHandovers {
		return false
	}
	for i, h := range l.Handovers {
		if !verify(h.From, handoverMagic, l.keyOf(uint64(i)+1), h.Signature) {
			return false
		}
	}
	return true
}

// extends reports whether l is other, or has come from it by further hand-overs.
func (l lineage) extends(other lineage) bool {
	for generation := range other.generation() + 1 {
		if generation > l.generation() || !l.keyOf(generation).Equal(other.keyOf(generation)) {
			return false
		}
	}
	return true
}

func (l lineage) handedTo(next ed25519.PublicKey, key ed25519.PrivateKey) lineage {
	h := handover{From: l.Operator, Signature: sign(key, handoverMagic, next)}
	return lineage{Operator: next, Handovers: append(slices.Clone(l.Handovers), h)}
}

func (l lineage) encode() []byte {
	encoded, _ := json.Marshal(l) // plain values cannot fail
	return encoded
}

// decodeLineage checks the founder first, so that a stranger's chain costs no signature check.
func decodeLineage(encoded []byte, founder ed25519.PublicKey) (l lineage, ok bool) {
	ok = json.Unmarshal(encoded, &l) == nil && (founder == nil || founder.Equal(l.founder())) && l.whole()
	return l, ok
}

func sign(key ed25519.PrivateKey, magic string, message []byte) []byte {
	return ed25519.Sign(key, append([]byte(magic), message...))
}

func verify(key ed25519.PublicKey, magic string, message, signature []byte) bool {
	return len(key) == ed25519.PublicKeySize && ed25519.Verify(key, append([]byte(magic), message...), signature)
}
