package identity

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/cryptobyte"
)

const (
	invitationMagic = "ferry-invitation 1\n"
	tokenPrefix     = "ferry1_"
	// MaxTokenBytes allows for the longest names and addresses, and every hand-over of the operator's key.
	MaxTokenBytes = 32 << 10
)

// invitation is the operator's word that the holder of a one-time key may choose the key of one machine.
type invitation struct {
	issuer  lineage
	machine machine
	key     ed25519.PublicKey
	expires time.Time
	// generation orders the keys of one machine. An admission shuts out every key of an earlier generation.
	generation uint64
	signature  []byte
}

func (i *invitation) body() []byte {
	var b cryptobyte.Builder
	b.AddBytes(i.issuer.Operator)
	b.AddUint8(uint8(len(i.issuer.Handovers)))
	for _, h := range i.issuer.Handovers {
		b.AddBytes(h.From)
		b.AddBytes(h.Signature)
	}
	addText(&b, i.machine.site)
	addText(&b, i.machine.replica)
	b.AddBytes(i.key)
	b.AddUint48(uint64(i.expires.Unix()))
	b.AddUint48(i.generation)
	return b.BytesOrPanic() // the topology bounds the names
}

func (i *invitation) encode() []byte { return append(i.body(), i.signature...) }

func (i *invitation) read(s *cryptobyte.String) bool {
	var handovers uint8
	if !readPublicKey(s, &i.issuer.Operator) || !s.ReadUint8(&handovers) {
		return false
	}
	for range handovers {
		var h handover
		if !readPublicKey(s, &h.From) || !s.ReadBytes(&h.Signature, ed25519.SignatureSize) {
			return false
		}
		i.issuer.Handovers = append(i.issuer.Handovers, h)
	}
	return readText(s, &i.machine.site) && readText(s, &i.machine.replica) && readPublicKey(s, &i.key) &&
		readTime(s, &i.expires) && s.ReadUint48(&i.generation) && s.ReadBytes(&i.signature, ed25519.SignatureSize)
}

// issuedUnder checks the founder first, so that a stranger's invitation costs no signature check.
func (i *invitation) issuedUnder(founder ed25519.PublicKey) bool {
	return founder.Equal(i.issuer.founder()) && i.issuer.whole() && verify(i.issuer.Operator, invitationMagic, i.body(), i.signature)
}

// Token is all that a new machine needs to join: an invitation, its private key, and where to find members.
type Token struct {
	// Addresses are those of some members, the site's neighbours first.
	Addresses []string

	invitation invitation
	key        ed25519.PrivateKey
	// sealingKey opens the site's password hashes until a version seals them to the site's own key.
	sealingKey ed25519.PrivateKey
}

// Site names the site that the token admits.
func (t *Token) Site() string { return t.invitation.machine.site }

// Replica names the replica that it admits, or is empty.
func (t *Token) Replica() string { return t.invitation.machine.replica }

// Expires is when members stop taking it.
func (t *Token) Expires() time.Time { return t.invitation.expires }

// Text returns the token as one word, which is a secret. A checksum tells a slip in copying from a refusal.
func (t *Token) Text() string {
	var b cryptobyte.Builder
	b.AddBytes(slices.Concat(t.invitation.encode(), t.key.Seed(), t.sealingKey.Seed()))
	b.AddUint8(uint8(len(t.Addresses)))
	for _, address := range t.Addresses {
		b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes([]byte(address)) })
	}
	b.AddUint32(crc32.ChecksumIEEE(b.BytesOrPanic()))
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(b.BytesOrPanic())
}

// ParseToken reads what Text returned, even if a mail program has broken it into lines. Its errors never repeat the text.
func ParseToken(text string) (*Token, error) {
	encoded, isToken := strings.CutPrefix(strings.Join(strings.Fields(text), ""), tokenPrefix)
	if !isToken || len(text) > MaxTokenBytes {
		return nil, errors.New("this is not an invitation; give the line that `ferry invite` printed, which starts with " + tokenPrefix)
	}
	errDamaged := errors.New("the invitation is damaged or cut short; copy the whole line that `ferry invite` printed")
	raw, err := base64.RawURLEncoding.Strict().DecodeString(encoded)
	if err != nil {
		return nil, errDamaged
	}
	var (
		t                 Token
		seed, sealingSeed []byte
		count             uint8
		sum               uint32
	)
	s := cryptobyte.String(raw)
	if !t.invitation.read(&s) || !s.ReadBytes(&seed, ed25519.SeedSize) || !s.ReadBytes(&sealingSeed, ed25519.SeedSize) || !s.ReadUint8(&count) {
		return nil, errDamaged
	}
	for range count {
		var address cryptobyte.String
		if !s.ReadUint16LengthPrefixed(&address) {
			return nil, errDamaged
		}
		t.Addresses = append(t.Addresses, string(address))
	}
	t.key, t.sealingKey = ed25519.NewKeyFromSeed(seed), ed25519.NewKeyFromSeed(sealingSeed)
	if !s.ReadUint32(&sum) || !s.Empty() || sum != crc32.ChecksumIEEE(raw[:len(raw)-crc32.Size]) ||
		!t.invitation.key.Equal(t.key.Public()) || !t.invitation.issuedUnder(t.invitation.issuer.founder()) {
		return nil, errDamaged
	}
	return &t, nil
}

func addText(b *cryptobyte.Builder, text string) {
	b.AddUint8LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes([]byte(text)) })
}

func readText(s *cryptobyte.String, into *string) bool {
	var text cryptobyte.String
	ok := s.ReadUint8LengthPrefixed(&text)
	*into = string(text)
	return ok
}

func readPublicKey(s *cryptobyte.String, into *ed25519.PublicKey) bool {
	return s.ReadBytes((*[]byte)(into), ed25519.PublicKeySize)
}

func readTime(s *cryptobyte.String, into *time.Time) bool {
	var seconds uint64
	ok := s.ReadUint48(&seconds)
	*into = time.Unix(int64(seconds), 0).UTC()
	return ok
}

func publicOf(key ed25519.PrivateKey) ed25519.PublicKey { return key.Public().(ed25519.PublicKey) }

// derive makes a secret for one purpose, which says nothing of the key or of the secrets for other purposes.
func derive(key ed25519.PrivateKey, purpose string) []byte {
	mac := hmac.New(sha256.New, key.Seed())
	mac.Write([]byte(purpose))
	return mac.Sum(nil)
}
