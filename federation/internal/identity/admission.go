package identity

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/crypto/cryptobyte"
)

// An admission proves a machine's key to any site, with nothing else but the founder's key:
//
//	invitation, signed by the operator
//	the new key, signed by the invitation's one-time key and by itself
//	the time and the admitting member's own certificate or admission, signed by that member
//
// The member vouches only that the invitation was unused and had not expired. It cannot choose the key.
const (
	requestMagic   = "ferry-join 1\n"
	admissionMagic = "ferry-admission 1\n"

	// MaxAdmissionBytes allows a chain of about twenty members that were each invited.
	MaxAdmissionBytes = 8 << 10

	memberCertificate = 1
	memberAdmission   = 2
)

var errBadAdmission = errors.New("this is not an admission, or it is damaged")

// Request is a new machine's claim to an invitation.
type Request struct {
	Key ed25519.PublicKey

	invitation invitation
	// The new key signs too, so that nobody can enrol another site's key and have it revoked.
	byInvitation, byKey []byte
}

// Site names the site that was invited.
func (r *Request) Site() string { return r.invitation.machine.site }

// InvitationKey is the public half of the invitation's one-time key.
func (r *Request) InvitationKey() ed25519.PublicKey { return r.invitation.key }

func (t *Token) request(key ed25519.PrivateKey) *Request {
	r := &Request{Key: publicOf(key), invitation: t.invitation}
	r.byInvitation, r.byKey = sign(t.key, requestMagic, r.body()), sign(key, requestMagic, r.body())
	return r
}

func (r *Request) body() []byte { return append(r.invitation.encode(), r.Key...) }

func (r *Request) encode() []byte { return slices.Concat(r.body(), r.byInvitation, r.byKey) }

func (r *Request) read(s *cryptobyte.String) bool {
	return r.invitation.read(s) && readPublicKey(s, &r.Key) && s.ReadBytes(&r.byInvitation, ed25519.SignatureSize) && s.ReadBytes(&r.byKey, ed25519.SignatureSize)
}

func (r *Request) check(founder ed25519.PublicKey) error {
	if !r.invitation.issuedUnder(founder) {
		return fmt.Errorf("the invitation is not signed by this network's operator: %w", ErrForeign)
	}
	if body := r.body(); !verify(r.invitation.key, requestMagic, body, r.byInvitation) || !verify(r.Key, requestMagic, body, r.byKey) {
		return errors.New("the new key is not signed by the invitation's own")
	}
	return nil
}

// RequestIn returns the request in a certificate, or nil. VerifyRequest checks it.
func RequestIn(certificate *x509.Certificate) *Request {
	encoded, _ := attachment(certificate, requestScheme)
	r, rest := new(Request), cryptobyte.String(encoded)
	if !r.read(&rest) || !rest.Empty() {
		return nil
	}
	return r
}

// VerifyRequest checks the signatures in an applicant's certificate. Keyring.Consider says whether to grant its request.
func (s *Site) VerifyRequest(certificate *x509.Certificate) error {
	r := RequestIn(certificate)
	if r == nil || !r.Key.Equal(certificate.PublicKey) || certificate.Subject.CommonName != "" {
		return errors.New("the request to join is damaged")
	}
	return r.check(s.Founder())
}

// Admission is the signed record that a machine has joined. It is immutable.
type Admission struct {
	Request
	// At is the time by the admitting member's clock.
	At time.Time

	// The admitting member has one of these.
	memberCertificate *x509.Certificate
	memberAdmission   *Admission
	signed            []byte
}

// Bytes returns the signed form. The caller must not change it.
func (a *Admission) Bytes() []byte { return a.signed }

// Member returns the site that admitted the machine, and the key with which it did.
func (a *Admission) Member() (site string, key ed25519.PublicKey) {
	if a.memberAdmission != nil {
		return a.memberAdmission.Site(), a.memberAdmission.Key
	}
	key, _ = a.memberCertificate.PublicKey.(ed25519.PublicKey)
	return a.memberCertificate.Subject.CommonName, key
}

// Admit signs the admission that a request asks for.
func (s *Site) Admit(r *Request, now time.Time) (*Admission, error) {
	kind, credential := uint8(memberCertificate), s.certificate.Raw
	if s.admission != nil {
		kind, credential = memberAdmission, s.admission.signed
	}
	var b cryptobyte.Builder
	b.AddBytes(r.encode())
	b.AddUint48(uint64(max(now.Unix(), 0)))
	b.AddUint8(kind)
	b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes(credential) })
	body, err := b.Bytes()
	if err != nil || len(body)+ed25519.SignatureSize > MaxAdmissionBytes {
		return nil, fmt.Errorf("an admission by %s would be too long; join at another member, or use `ferry rekey`", s.Name)
	}
	return ReadAdmission(append(body, sign(s.key, admissionMagic, body)...))
}

// ReadAdmission decodes an admission that has been verified before.
func ReadAdmission(signed []byte) (*Admission, error) {
	if len(signed) > MaxAdmissionBytes {
		return nil, errBadAdmission
	}
	a := &Admission{signed: bytes.Clone(signed)}
	var (
		kind       uint8
		credential cryptobyte.String
	)
	s := cryptobyte.String(a.signed)
	if !a.read(&s) || !readTime(&s, &a.At) || !s.ReadUint8(&kind) || !s.ReadUint16LengthPrefixed(&credential) || len(s) != ed25519.SignatureSize {
		return nil, errBadAdmission
	}
	err := errBadAdmission
	switch kind {
	case memberCertificate:
		a.memberCertificate, err = x509.ParseCertificate(credential)
	case memberAdmission:
		a.memberAdmission, err = ReadAdmission(credential)
	}
	if err != nil {
		return nil, errBadAdmission
	}
	return a, nil
}

// VerifyAdmission decodes an admission and checks every signature in it. Keyring says whether it is in force.
func (s *Site) VerifyAdmission(signed []byte) (*Admission, error) {
	return verifyAdmission(signed, s.Founder())
}

func verifyAdmission(signed []byte, founder ed25519.PublicKey) (*Admission, error) {
	a, err := ReadAdmission(signed)
	if err != nil {
		return nil, err
	}
	for each := a; each != nil; each = each.memberAdmission {
		if err := each.check(founder); err != nil {
			return nil, err
		}
		_, member := each.Member()
		end := len(each.signed) - ed25519.SignatureSize
		if each.At.After(each.invitation.expires) || !verify(member, admissionMagic, each.signed[:end], each.signed[end:]) ||
			each.memberCertificate != nil && !issuedUnder(each.memberCertificate, founder) {
			return nil, errors.New("no member of this network took the invitation before it expired")
		}
	}
	return a, nil
}
