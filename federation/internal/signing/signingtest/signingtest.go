// Package signingtest gives tests signers whose keys follow from their names.
package signingtest

import (
	"crypto/ed25519"

	"github.com/ferrymq/ferry/federation/internal/signing"
)

func privateKey(name string) ed25519.PrivateKey {
	seed := signing.Hash([]byte(name))
	return ed25519.NewKeyFromSeed(seed[:])
}

// Keys gives each site the key of its own name.
func Keys(sites ...string) signing.Keys {
	keys := signing.Keys{}
	for _, site := range sites {
		keys[site] = []ed25519.PublicKey{privateKey(site).Public().(ed25519.PublicKey)}
	}
	return keys
}

// Signer signs with the key of a name, and knows the keys of some sites.
func Signer(name string, sites ...string) *signing.Signer {
	key := privateKey(name)
	signer := signing.New(Keys(name)[name][0], func(message []byte) []byte { return ed25519.Sign(key, message) })
	signer.SetKeys(Keys(sites...))
	return signer
}
