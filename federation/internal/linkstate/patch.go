package linkstate

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/store/varint"
)

// Patch returns what turns the last record of the same origin that the neighbour was sent
// into this one, or nil if that would be no shorter. Its size does not grow with the origin's links.
// Call it for every record that is sent, even if no patch is wanted.
func (a *PeerView) Patch(record *Record, wanted bool) []byte {
	base := a.sent[record.Origin]
	a.sent[record.Origin] = record
	if base == nil || !wanted {
		return nil
	}
	changes := &Record{Origin: record.Origin, Stamp: record.Stamp, Version: record.Version}
	for _, neighbour := range record.Neighbours {
		if old, _ := base.find(neighbour.Name); old != neighbour {
			changes.Neighbours = append(changes.Neighbours, neighbour)
		}
	}
	patch := varint.AppendBytes(nil, string(changes.encode()))
	for _, neighbour := range base.Neighbours {
		if _, stays := record.find(neighbour.Name); !stays {
			patch = varint.AppendBytes(patch, neighbour.Name)
		}
	}
	// A record from a later release may have more in it than a patch can tell.
	if len(patch) >= len(record.encoded) || !bytes.Equal(record.encode(), record.encoded) {
		return nil
	}
	return patch
}

// Expand returns the record that a neighbour's patch stands for, or nil if its base was not kept.
func (a *PeerView) Expand(patch []byte) ([]byte, error) {
	in := varint.NewReader(patch)
	record, err := decode([]byte(in.Text(varint.NoLimit)))
	removed := map[string]bool{}
	for in.More() {
		removed[in.Text(varint.NoLimit)] = true
	}
	if err != nil || in.Err() != nil {
		return nil, errMalformed
	}
	if a.received[record.Origin] == nil {
		return nil, nil
	}
	base, err := decode(a.received[record.Origin])
	if err != nil {
		return nil, err
	}
	kept := slices.DeleteFunc(base.Neighbours, func(old Neighbour) bool {
		_, changed := record.find(old.Name)
		return changed || removed[old.Name]
	})
	record.Neighbours = append(record.Neighbours, kept...)
	slices.SortFunc(record.Neighbours, func(a, b Neighbour) int { return cmp.Compare(a.Name, b.Name) })
	return record.encode(), nil
}
