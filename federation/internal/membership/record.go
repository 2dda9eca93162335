package membership

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"errors"

	"github.com/ferrymq/ferry/store/varint"
)

// The first byte of a record gives its kind.
const (
	addressKind byte = iota + 1
	admissionKind
)

const (
	// MaxMetadataBytes bounds a site's client addresses.
	MaxMetadataBytes = 1024
	maxRecordBytes   = 8 << 10
)

var errMalformed = errors.New("malformed directory record")

// ID names a place in the directory. Each admission has its own, and a site's address records share one.
type ID uint64

// stamp orders the records that have one ID. An admission's is zero.
type stamp struct{ sequence, hash uint64 }

func (s stamp) compare(other stamp) int {
	return cmp.Or(cmp.Compare(s.sequence, other.sequence), cmp.Compare(s.hash, other.hash))
}

// Record is one signed fact about a site. It is immutable.
type Record struct {
	ID   ID
	Site string
	// Address is where to dial the site. It is empty if that is the declared address.
	Address string
	// Metadata holds the site's client addresses.
	Metadata string

	key     ed25519.PublicKey
	stamp   stamp
	encoded []byte
}

// IsAdmission reports whether the record is an admission. Any other is an address record.
func (r *Record) IsAdmission() bool { return r.encoded[0] == admissionKind }

func shortHash(data []byte) uint64 {
	sum := sha256.Sum256(data)
	return binary.BigEndian.Uint64(sum[:])
}

func addressID(site string) ID { return ID(shortHash(append([]byte{addressKind}, site...))) }

// Signer is the part of a site's identity that signs its address record.
type Signer interface {
	Key() ed25519.PublicKey
	SignAddresses(record []byte) []byte
}

func signRecord(signer Signer, site string, sequence uint64, address, metadata string) *Record {
	body := varint.AppendBytes(varint.AppendBytes([]byte{addressKind}, site), []byte(signer.Key()))
	body = varint.AppendStrings(varint.Append(body, sequence), address, metadata)
	encoded := append(body, signer.SignAddresses(body)...)
	return &Record{
		ID: addressID(site), Site: site, Address: address, Metadata: metadata,
		key: signer.Key(), stamp: stamp{sequence, shortHash(encoded)}, encoded: encoded,
	}
}

// decodeRecord checks no signature, and leaves an admission's Site empty. A later release may add fields before an address record's signature.
func decodeRecord(encoded []byte) (*Record, error) {
	switch {
	case len(encoded) < 2 || len(encoded) > maxRecordBytes:
		return nil, errMalformed
	case encoded[0] == admissionKind:
		return &Record{ID: ID(shortHash(encoded)), encoded: encoded}, nil
	case encoded[0] != addressKind || len(encoded) <= ed25519.SignatureSize:
		return nil, errMalformed
	}
	r := &Record{encoded: encoded}
	body, _ := r.signedParts()
	in := varint.NewReader(body[1:])
	r.Site, r.key = in.Text(maxRecordBytes), in.Bytes(ed25519.PublicKeySize)
	r.ID, r.stamp = addressID(r.Site), stamp{in.Uint(), shortHash(encoded)}
	r.Address, r.Metadata = in.Text(maxAddressBytes), in.Text(MaxMetadataBytes)
	if in.Err() != nil || r.stamp.sequence == 0 || r.Address != "" && !ValidAddress(r.Address) {
		return nil, errMalformed
	}
	return r, nil
}

func (r *Record) signedParts() (body, signature []byte) {
	end := len(r.encoded) - ed25519.SignatureSize
	return r.encoded[:end], r.encoded[end:]
}
