package membership

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/store/backoff"
)

const (
	maxAdmissionsPerSite = 64
	// maxOutbid keeps a stolen key from using up a site's sequence numbers. Its record stands until the key is revoked.
	maxOutbid = 1 << 62
)

// outbidPolicy slows down two nodes that run as one site, each of which would outbid the other for ever.
var outbidPolicy = backoff.Policy{First: time.Second, Max: time.Hour}

var errUnknownSigner = errors.New("the record's site or key is not in the network")

// Trust says whose records to believe. Its answers change with the topology.
type Trust interface {
	Declared(site string) bool
	// Admits reports whether a key may speak for a site.
	Admits(site string, key ed25519.PublicKey) bool
	// CheckAdmission verifies an admission, and returns the site that it admits.
	CheckAdmission(signed []byte) (site string, err error)
}

// Change is a record that is new here.
type Change struct {
	*Record
	// First is set unless it replaces an earlier record.
	First bool
}

// Records is the set of signed records that one site holds.
type Records struct {
	self   string
	signer Signer
	trust  Trust

	byID       map[ID]*Record
	admissions map[string][]*Record // of each site, in order of ID
	// ordered and digest are worked out when they are needed. A change sets ordered to nil.
	ordered []*Record
	digest  uint64

	changes []Change
	unsaved map[ID]bool
	// incomplete is set once a record has been refused or dropped, which another version or admission might make good.
	incomplete bool

	// outbidBy is the highest sequence number of a record of this site that says something else.
	outbidBy uint64
	outbids  backoff.State
}

// NewRecords returns an empty set for the site called self.
func NewRecords(self string, signer Signer, trust Trust) *Records {
	return &Records{self: self, signer: signer, trust: trust, byID: map[ID]*Record{}, admissions: map[string][]*Record{}, unsaved: map[ID]bool{}}
}

// Add takes a record from another site, if it is new and properly signed.
func (rs *Records) Add(encoded []byte) error {
	r, err := decodeRecord(bytes.Clone(encoded))
	if err != nil {
		return err
	}
	held := rs.byID[r.ID]
	if held != nil && r.stamp.compare(held.stamp) <= 0 {
		return nil
	}
	if err := rs.verify(r); err != nil {
		return err
	}
	if !r.IsAdmission() && r.Site == rs.self && !r.sameAs(held) {
		if r.stamp.sequence < maxOutbid {
			rs.outbidBy = max(rs.outbidBy, r.stamp.sequence)
		}
		return nil
	}
	rs.accept(r)
	return nil
}

func (r *Record) sameAs(other *Record) bool {
	return other != nil && r.key.Equal(other.key) && r.Address == other.Address && r.Metadata == other.Metadata
}

func (rs *Records) verify(r *Record) (err error) {
	if r.IsAdmission() {
		r.Site, err = rs.trust.CheckAdmission(r.encoded[1:])
	}
	if err == nil && !rs.trusted(r) {
		err = errUnknownSigner
	}
	switch {
	case err != nil:
		rs.incomplete = true
		return err
	case !r.IsAdmission():
		if body, signature := r.signedParts(); !identity.SignedAddresses(r.key, body, signature) {
			return errMalformed
		}
	case len(rs.admissions[r.Site]) >= maxAdmissionsPerSite:
		return fmt.Errorf("site %s has been admitted %d times, which is the limit; declare it under another name", r.Site, maxAdmissionsPerSite)
	}
	return nil
}

func (rs *Records) trusted(r *Record) bool {
	if r.IsAdmission() {
		return r.Site == rs.self || rs.trust.Declared(r.Site)
	}
	return r.Site == rs.self && r.key.Equal(rs.signer.Key()) || rs.trust.Admits(r.Site, r.key)
}

func (rs *Records) accept(r *Record) {
	rs.changes, rs.unsaved[r.ID] = append(rs.changes, Change{r, rs.byID[r.ID] == nil}), true
	rs.put(r)
}

func (rs *Records) put(r *Record) {
	rs.byID[r.ID], rs.ordered = r, nil
	if r.IsAdmission() {
		rs.admissions[r.Site] = append(rs.admissions[r.Site], r)
		slices.SortFunc(rs.admissions[r.Site], compareIDs)
	}
}

func compareIDs(a, b *Record) int { return cmp.Compare(a.ID, b.ID) }

// AddAdmission takes an admission that was made at this site. Adding one twice is no error.
func (rs *Records) AddAdmission(signed []byte) error {
	return rs.Add(append([]byte{admissionKind}, signed...))
}

// Admissions returns every admission of a site, in the same order everywhere. The caller must not change them.
func (rs *Records) Admissions(site string) (signed [][]byte) {
	for _, r := range rs.admissions[site] {
		signed = append(signed, r.encoded[1:])
	}
	return signed
}

// AllAdmissions visits every admission, with its site.
func (rs *Records) AllAdmissions() iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for _, r := range rs.inOrder() {
			if r.IsAdmission() && !yield(r.Site, r.encoded[1:]) {
				return
			}
		}
	}
}

// Publish signs this site's address record if it has changed, or if another has outbid it. If it is too
// early for the latter, it returns how long to wait.
//
// The sequence number is stored, and is never below the clock's seconds. So a site that has lost its disk usually
// outranks its old record at once. If its clock is wrong too, it does so as soon as a peer shows it that record.
func (rs *Records) Publish(address, metadata string, now time.Time) (wait time.Duration) {
	var sequence uint64
	held := rs.byID[addressID(rs.self)]
	if held != nil {
		sequence = held.stamp.sequence
	}
	if (&Record{key: rs.signer.Key(), Address: address, Metadata: metadata}).sameAs(held) {
		if rs.outbidBy < sequence {
			return 0
		}
		if rs.outbids.Waiting() {
			return time.Until(rs.outbids.Until)
		}
		rs.outbids.Fail(outbidPolicy)
	}
	sequence = max(max(sequence, rs.outbidBy)+1, uint64(max(0, now.Unix())))
	rs.accept(signRecord(rs.signer, rs.self, sequence, address, metadata))
	return 0
}

// TakeChanges returns the records that are new since the last call.
func (rs *Records) TakeChanges() (changes []Change) {
	changes, rs.changes = rs.changes, nil
	return changes
}

// Review drops the records that are no longer trusted. Call it when Trust may answer differently.
// It reports whether peers may hold records that are now worth having.
func (rs *Records) Review() (incomplete bool) {
	for id, r := range rs.byID {
		if rs.trusted(r) || r.Site == rs.self {
			continue
		}
		delete(rs.byID, id)
		if r.IsAdmission() {
			delete(rs.admissions, r.Site)
		}
		rs.unsaved[id], rs.ordered, rs.incomplete = true, nil, rs.incomplete || rs.trust.Declared(r.Site)
	}
	incomplete, rs.incomplete = rs.incomplete, false
	return incomplete
}

func (rs *Records) inOrder() []*Record {
	if rs.ordered == nil {
		rs.ordered = slices.SortedFunc(maps.Values(rs.byID), compareIDs)
		rs.digest = digestOf(rs.ordered)
	}
	return rs.ordered
}

// Digest is the same at two sites when they hold the same records.
func (rs *Records) Digest() uint64 {
	rs.inOrder()
	return rs.digest
}

// Encoded returns the wire form of the records that are still held.
func (rs *Records) Encoded(ids []ID) (encoded [][]byte) {
	for _, id := range ids {
		if r := rs.byID[id]; r != nil {
			encoded = append(encoded, r.encoded)
		}
	}
	return encoded
}
