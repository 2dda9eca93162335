// Package linkstate keeps the link states that sites flood, decides whom to pass
// them to, and turns them into routes. It does no I/O and starts no goroutines.
//
// The mesh calls it, under its mutex. A site's record is replaced only by a later one,
// and a neighbour that is no relay is believed only about itself.
package linkstate

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/store/varint"
)

var errMalformed = errors.New("malformed link-state record")

// Stamp orders one site's records.
type Stamp struct {
	Sequence uint64
	// Boot is random at each start, so a restarted site never repeats a stamp.
	Boot uint64
}

func (s Stamp) compare(other Stamp) int {
	return cmp.Or(cmp.Compare(s.Sequence, other.Sequence), cmp.Compare(s.Boot, other.Boot))
}

// Neighbour is what a record says of one site.
type Neighbour struct {
	Name    string
	Version identity.Ref
	// Left means that the link is down because the site said goodbye. Otherwise it is up.
	Left bool
	// Start tells one start of the site from another. It is 0 for a site that has no other link.
	Start uint32
	Rank  Rank
}

// Rank decides which of two processes with the same site identity keeps its link: the lesser does.
// A neighbour has one once it has answered a challenge while another start of it is connected elsewhere.
type Rank uint8

// The ranks.
const (
	Unranked Rank = iota
	Incumbent
	Newcomer
)

// Record is one site's account of its own links. It is immutable.
type Record struct {
	Origin  string
	Stamp   Stamp
	Version identity.Ref
	// Neighbours are sorted by name.
	Neighbours []Neighbour

	encoded []byte
}

// Bytes returns the record's wire form.
func (r *Record) Bytes() []byte { return r.encoded }

func (r *Record) find(site string) (Neighbour, bool) {
	if r == nil {
		return Neighbour{}, false
	}
	i, found := slices.BinarySearchFunc(r.Neighbours, site, func(n Neighbour, name string) int { return cmp.Compare(n.Name, name) })
	if !found {
		return Neighbour{}, false
	}
	return r.Neighbours[i], true
}

// reaches reports whether the origin says that its link to site is up.
func (r *Record) reaches(site string) bool {
	neighbour, found := r.find(site)
	return found && !neighbour.Left
}

// encode writes each distinct version once, the origin's first, as nearly all sites share one.
func (r *Record) encode() []byte {
	versions := []identity.Ref{r.Version}
	entries := binary.AppendUvarint(nil, uint64(len(r.Neighbours)))
	for _, neighbour := range r.Neighbours {
		index := slices.Index(versions, neighbour.Version)
		if index < 0 {
			index, versions = len(versions), append(versions, neighbour.Version)
		}
		state := uint64(index) << 1
		if neighbour.Left {
			state |= 1
		}
		entries = binary.AppendUvarint(varint.AppendBytes(entries, neighbour.Name), state)
	}
	out := varint.AppendBytes(nil, r.Origin)
	out = binary.AppendUvarint(out, r.Stamp.Sequence)
	out = binary.AppendUvarint(out, r.Stamp.Boot)
	out = binary.AppendUvarint(out, uint64(len(versions)))
	for _, version := range versions {
		out = varint.AppendBytes(binary.AppendUvarint(out, version.Number), version.Hash)
	}
	hasStarts := slices.ContainsFunc(r.Neighbours, func(n Neighbour) bool { return n.Start != 0 })
	if hasStarts {
		entries = varint.AppendBytes(entries, "")
	}
	for i := 0; hasStarts && i < len(r.Neighbours); i++ {
		entries = binary.AppendUvarint(entries, uint64(r.Neighbours[i].Start)<<2|uint64(r.Neighbours[i].Rank))
	}
	return append(out, entries...)
}

// readHead reads enough of a record to tell whether the rest is new.
func readHead(r *varint.Reader) (origin string, stamp Stamp) {
	return r.Text(varint.NoLimit), Stamp{Sequence: r.Uint(), Boot: r.Uint()}
}

// decode keeps bytes that follow the known fields, for later releases' sake.
func decode(encoded []byte) (*Record, error) {
	in := varint.NewReader(encoded)
	record := &Record{encoded: encoded}
	record.Origin, record.Stamp = readHead(in)
	var versions []identity.Ref
	for n := in.Count(varint.NoLimit); n > 0 && in.Err() == nil; n-- {
		versions = append(versions, identity.Ref{Number: in.Uint(), Hash: in.Text(varint.NoLimit)})
	}
	if len(versions) == 0 {
		return nil, errMalformed
	}
	record.Version = versions[0]
	last := ""
	for range in.Count(varint.NoLimit) {
		name, state := in.Text(varint.NoLimit), in.Uint()
		if name <= last || state>>1 >= uint64(len(versions)) {
			return nil, errMalformed
		}
		record.Neighbours = append(record.Neighbours, Neighbour{Name: name, Version: versions[state>>1], Left: state&1 != 0})
		last = name
	}
	if in.More() {
		in.Bytes(varint.NoLimit) // a text that is no longer used
	}
	for i := 0; in.More() && i < len(record.Neighbours); i++ {
		if mark := in.Uint(); uint32(mark>>2) != 0 { // a rank is that of a start
			record.Neighbours[i].Start, record.Neighbours[i].Rank = uint32(mark>>2), Rank(mark&3)
		}
	}
	if in.Err() != nil {
		return nil, errMalformed
	}
	return record, nil
}
