package linkstate

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/store/varint"
)

// spareRecords is the room for sites that only a newer version declares: their
// records may arrive before that version is stored.
const spareRecords = 4096

// maxLeap keeps a neighbour from using up this site's sequence numbers.
const maxLeap = 1 << 32

// Table holds the newest record of each site. It is not safe for concurrent use.
type Table struct {
	// HoldOutbid keeps Publish from making a record only to outbid another start's.
	HoldOutbid bool

	self    string
	stamp   Stamp
	limit   int
	records map[string]*Record
	// outbid is set when a record from an earlier start outranks the current one.
	outbid bool
	// disputed are the origins of which records from different starts have been seen.
	disputed map[string]bool
}

// PeerView is what one neighbour is known to hold.
type PeerView struct {
	peer  string
	boot  uint64
	holds map[string]Stamp
	// FromEdge is set while the neighbour is no relay, and so speaks only for itself. AtEdge says so of this site.
	FromEdge, AtEdge bool
	// sent and received are the last records of each origin to cross this connection, which patches build on.
	sent     map[string]*Record
	received map[string][]byte
}

// NewTable returns an empty table for one start of a site.
func NewTable(self string, boot uint64) *Table {
	return &Table{self: self, stamp: Stamp{Boot: boot}, limit: spareRecords, records: map[string]*Record{}, disputed: map[string]bool{}}
}

// NewPeerView describes a neighbour that has just connected.
func NewPeerView(peer string, boot uint64) *PeerView {
	return &PeerView{peer: peer, boot: boot, holds: map[string]Stamp{}, sent: map[string]*Record{}, received: map[string][]byte{}}
}

func (a *PeerView) speaksFor(origin string) bool { return !a.FromEdge || origin == a.peer }

// Publish replaces this site's own record if it has changed, and reports
// whether it had. A site that is not needed stays silent until it first is.
func (t *Table) Publish(version identity.Ref, neighbours []Neighbour, needed bool) bool {
	slices.SortFunc(neighbours, func(a, b Neighbour) int { return cmp.Compare(a.Name, b.Name) })
	old := t.records[t.self]
	unchanged := old != nil && old.Version == version && slices.Equal(old.Neighbours, neighbours)
	if (!t.outbid || t.HoldOutbid) && (unchanged || old == nil && !needed) {
		return false
	}
	t.outbid = false
	t.stamp.Sequence++
	record := &Record{Origin: t.self, Stamp: t.stamp, Version: version, Neighbours: neighbours}
	record.encoded = record.encode()
	t.records[t.self] = record
	return true
}

// Outcome says what a received record changed.
type Outcome struct {
	// Fresh is the record, if it was new.
	Fresh *Record
	// Reroute is set if the links that it names differ from those known before.
	Reroute bool
	// Respond is set if something should now be published or passed on.
	Respond bool
	// OutbidBy is the boot of a record of this site that outranked its own.
	OutbidBy uint64
}

// Receive takes a record from a neighbour, and keeps the slice.
//
// Sequence numbers need no disk. A restarted site counts from 1, is shown its
// old record by whoever holds it, and continues from there.
func (t *Table) Receive(from *PeerView, encoded []byte) (Outcome, error) {
	in := varint.NewReader(encoded)
	origin, stamp := readHead(in)
	if in.Err() != nil {
		return Outcome{}, errMalformed
	}
	old := t.records[origin]
	if old != nil || len(t.records) < t.limit {
		from.received[origin] = encoded
	} else {
		delete(from.received, origin)
	}
	if origin == t.self {
		if stamp.compare(t.stamp) <= 0 {
			return Outcome{}, nil
		}
		t.stamp.Sequence, t.outbid = min(stamp.Sequence, t.stamp.Sequence+maxLeap), true
		return Outcome{Respond: true, OutbidBy: stamp.Boot}, nil
	}
	if old == nil && len(t.records) >= t.limit || !from.speaksFor(origin) {
		return Outcome{}, nil
	}
	if held, known := from.holds[origin]; !known || held.compare(stamp) < 0 {
		from.holds[origin] = stamp
	}
	if old != nil && stamp.Boot != old.Stamp.Boot {
		t.disputed[origin] = true
	}
	if old != nil && stamp.compare(old.Stamp) <= 0 {
		// Within one start, the newer record is on its way to everyone already.
		return Outcome{Respond: stamp.Boot != old.Stamp.Boot}, nil
	}
	record, err := decode(encoded)
	if err != nil {
		return Outcome{}, err
	}
	return t.replace(record), nil
}

func (t *Table) replace(record *Record) Outcome {
	old := t.records[record.Origin]
	t.records[record.Origin] = record
	sameLinks := old != nil && slices.EqualFunc(old.Neighbours, record.Neighbours, func(a, b Neighbour) bool {
		return a.Name == b.Name && a.Left == b.Left
	})
	return Outcome{Fresh: record, Reroute: !sameLinks, Respond: true}
}

// Due returns the records to send to a neighbour now, and counts them as sent.
//
// A record is not passed to the sites that it names, since its origin tells
// them itself. That keeps hubs and full meshes from flooding each other.
func (t *Table) Due(to *PeerView) []*Record {
	var due []*Record
	for origin, record := range t.records {
		held, known := to.holds[origin]
		switch {
		case known && held.compare(record.Stamp) >= 0:
			continue
		case origin == t.self:
		case to.AtEdge && origin != to.peer:
			continue
		case known && held.Boot != record.Stamp.Boot:
			// This may be a record from before a restart, finding its way back to the origin.
		case origin == to.peer && record.Stamp.Boot == to.boot, record.reaches(to.peer):
			continue
		}
		to.holds[origin] = record.Stamp
		due = append(due, record)
	}
	return due
}

// Forget drops the records of sites that are no longer among the declared.
func (t *Table) Forget(gone func(site string) bool, declared int) {
	maps.DeleteFunc(t.records, func(origin string, _ *Record) bool { return origin != t.self && gone(origin) })
	maps.DeleteFunc(t.disputed, func(origin string, _ bool) bool { return gone(origin) })
	t.limit = declared + spareRecords
}

// Left returns the sites that said goodbye to a site whose record is trusted.
func (t *Table) Left(trusted func(origin string) bool) map[string]bool {
	left := map[string]bool{}
	for origin, record := range t.records {
		if !trusted(origin) {
			continue
		}
		for _, neighbour := range record.Neighbours {
			if neighbour.Left {
				left[neighbour.Name] = true
			}
		}
	}
	return left
}

// Linked reports whether either of two sites says that the link between them is up.
func (t *Table) Linked(a, b string) bool { return t.records[a].reaches(b) || t.records[b].reaches(a) }

// Records returns a copy of the table that may be read while the table changes.
func (t *Table) Records() map[string]*Record { return maps.Clone(t.records) }

// All visits the records, which must not change meanwhile.
func (t *Table) All() iter.Seq2[string, *Record] { return maps.All(t.records) }
