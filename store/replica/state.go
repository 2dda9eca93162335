package replica

import (
	"maps"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/internal/wal"
	"github.com/ferrymq/ferry/store/varint"
)

const (
	maxMembers   = 64
	maxTextBytes = 1 << 10
)

// origin says whose history the segments in a replica's folder hold.
type origin uint32

const (
	noData      origin = iota // whatever files there are may be removed
	groupData                 // committed records of the replica's group
	plainData                 // a single site's store, which may found a group
	foreignData               // what a group left: kept, and used only by Force
)

// local is what a replica knows of itself. It is in Raft's log, but is not replicated.
type local struct {
	// group is random, and 0 until there is one. Of two groups, that of the higher generation replaces the other.
	// A plain store has the generation that is noted in it.
	group, generation uint64
	origin            origin
	salt              uint64 // of the store
	// A copy of the log begins at floor, and is a whole store only once it reaches wholeAt.
	floor   uint32
	wholeAt record.Position
	// recovering is set while the segments are given records that the group may never commit.
	recovering bool
}

func (l local) encode() []byte {
	return appendFlags(varint.Append(nil, l.group, l.generation, uint64(l.origin), l.salt, uint64(l.floor), uint64(l.wholeAt)), l.recovering)
}

func readLocal(data []byte) (local, error) {
	f := varint.NewReader(data)
	l := local{group: f.Uint(), generation: f.Uint(), origin: origin(f.Uint32()), salt: f.Uint(), floor: f.Uint32(), wholeAt: record.Position(f.Uint())}
	l.recovering = f.Optional() == 1
	return l, record.Malformed(f)
}

// seat is one Raft id's place in the group.
type seat struct {
	name  string
	voter bool
}

// roster is the group's replicated membership. It is replaced, never changed.
type roster struct {
	wanted []string
	seats  map[uint64]seat
}

func (r *roster) ids() []uint64 { return slices.Sorted(maps.Keys(r.seats)) }

func (r *roster) voters() []uint64 {
	return slices.DeleteFunc(r.ids(), func(id uint64) bool { return !r.seats[id].voter })
}

// with returns the roster after a change, whose context holds the seat's name, or else the wanted names.
func (r *roster) with(change *raftpb.ConfChange) *roster {
	next := &roster{wanted: r.wanted, seats: map[uint64]seat{}}
	maps.Copy(next.seats, r.seats)
	switch id, kind := change.GetNodeId(), change.GetType(); kind {
	case raftpb.ConfChangeUpdateNode:
		next.wanted = readNames(varint.NewReader(change.GetContext()))
	case raftpb.ConfChangeRemoveNode:
		delete(next.seats, id)
	default:
		next.seats[id] = seat{name: string(change.GetContext()), voter: kind == raftpb.ConfChangeAddNode}
	}
	return next
}

func appendNames(dst []byte, names []string) []byte {
	return varint.AppendStrings(varint.Append(dst, uint64(len(names))), names...)
}

func readNames(f *varint.Reader) (names []string) {
	for range f.Count(maxMembers) {
		names = append(names, f.Text(maxTextBytes))
	}
	return names
}

func appendFlags(dst []byte, flags ...bool) []byte {
	for _, flag := range flags {
		if dst = append(dst, 0); flag {
			dst[len(dst)-1] = 1
		}
	}
	return dst
}

// state is what the entries up to an index amount to. As a Raft snapshot it names only where the
// store's log ends; the receiver copies the log that far before it accepts the snapshot.
type state struct {
	index, term uint64
	end         record.Position
	roster      *roster
}

func (s state) snapshot() wal.Snapshot {
	data := appendNames(varint.Append(nil, uint64(s.end)), s.roster.wanted)
	data = varint.Append(data, uint64(len(s.roster.seats)))
	for _, id := range s.roster.ids() {
		data = appendFlags(varint.AppendBytes(varint.Append(data, id), s.roster.seats[id].name), s.roster.seats[id].voter)
	}
	return wal.Snapshot{Index: s.index, Term: s.term, Data: data}
}

func readState(snapshot wal.Snapshot) (state, error) {
	s := state{index: snapshot.Index, term: snapshot.Term, roster: &roster{seats: map[uint64]seat{}}}
	if s.index == 0 {
		return s, nil
	}
	f := varint.NewReader(snapshot.Data)
	s.end, s.roster.wanted = record.Position(f.Uint()), readNames(f)
	for range f.Count(maxMembers) {
		id := f.Uint()
		s.roster.seats[id] = seat{name: f.Text(maxTextBytes), voter: f.Byte() == 1}
	}
	return s, record.Malformed(f)
}

func (s state) raftSnapshot() *raftpb.Snapshot {
	conf := &raftpb.ConfState{AutoLeave: new(false), Voters: s.roster.voters()}
	conf.Learners = slices.DeleteFunc(s.roster.ids(), func(id uint64) bool { return s.roster.seats[id].voter })
	return &raftpb.Snapshot{Data: s.snapshot().Data, Metadata: &raftpb.SnapshotMetadata{Index: &s.index, Term: &s.term, ConfState: conf}}
}

func walSnapshot(s *raftpb.Snapshot) wal.Snapshot {
	return wal.Snapshot{Index: s.GetMetadata().GetIndex(), Term: s.GetMetadata().GetTerm(), Data: s.GetData()}
}
