package identity

import (
	"bytes"
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/hpke"
	"crypto/sha512"
	"encoding/pem"
	"errors"
	"math/big"
	"os"
	"slices"
)

// A box is a message that only one Ed25519 key can read:
//
//	the start of that key (4) | HPKE with X25519, HKDF-SHA256 and AES-128-GCM
//
// The X25519 key is the same point on the equivalent curve (RFC 7748, section 4.1). So the operator can
// seal to any site whose public key it knows, without a second key having to be fetched from there.
const (
	boxInfo      = "ferry-secrets 1"
	boxHintBytes = 4

	sealingKeyBlock = "FERRY SEALING KEY"
)

func sealBox(reader ed25519.PublicKey, message []byte) ([]byte, error) {
	point, err := montgomery(reader)
	if err != nil {
		return nil, err
	}
	key, err := hpke.DHKEM(ecdh.X25519()).NewPublicKey(point)
	if err != nil {
		return nil, err
	}
	sealed, err := hpke.Seal(key, hpke.HKDFSHA256(), hpke.AES128GCM(), []byte(boxInfo), message)
	return slices.Concat(reader[:boxHintBytes], sealed), err
}

// openBox returns nil for a box that is another key's.
func openBox(reader ed25519.PrivateKey, box []byte) []byte {
	sealed, hinted := bytes.CutPrefix(box, publicOf(reader)[:boxHintBytes])
	if !hinted {
		return nil
	}
	scalar := sha512.Sum512(reader.Seed())
	key, err := hpke.DHKEM(ecdh.X25519()).NewPrivateKey(scalar[:32])
	if err != nil {
		return nil
	}
	message, _ := hpke.Open(key, hpke.HKDFSHA256(), hpke.AES128GCM(), []byte(boxInfo), sealed) // two keys may start alike
	return message
}

// montgomery computes u = (1 + y) / (1 - y). The key is public, so the time that this takes tells nothing.
func montgomery(key ed25519.PublicKey) ([]byte, error) {
	one := big.NewInt(1)
	prime := new(big.Int).Sub(new(big.Int).Lsh(one, 255), big.NewInt(19))
	digits := slices.Clone(key)
	slices.Reverse(digits)
	y := new(big.Int).SetBytes(digits)
	y.SetBit(y, 255, 0) // the sign of x
	below := new(big.Int).Sub(one, y)
	if len(key) != ed25519.PublicKeySize || below.ModInverse(below.Mod(below, prime), prime) == nil {
		return nil, errors.New("the key is not a usable Ed25519 key")
	}
	u := y.Mul(y.Add(y, one), below)
	u.Mod(u, prime).FillBytes(digits)
	slices.Reverse(digits)
	return digits, nil
}

func encodeSealingKey(key ed25519.PrivateKey) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: sealingKeyBlock, Bytes: key.Seed()})
}

// readSealingKeys returns those that follow the signing key in its file.
func readSealingKeys(path string) (keys []ed25519.PrivateKey, err error) {
	text, err := os.ReadFile(path)
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == sealingKeyBlock && len(block.Bytes) == ed25519.SeedSize {
			keys = append(keys, ed25519.NewKeyFromSeed(block.Bytes))
		}
	}
	return keys, err
}
