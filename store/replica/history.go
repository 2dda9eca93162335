package replica

import (
	"slices"
	"sort"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/ferrymq/ferry/store/internal/record"
)

// entryOverheadBytes is a guess at the memory of an entry beyond its data.
const entryOverheadBytes = 256

// mark is the state after an entry.
type mark struct {
	state
	bytes, memory int64 // of all entries so far
}

// history is the committed state, and the earlier ones back to where Raft's log in memory starts.
// It has no mark in the middle of a record, so no snapshot and no trimming cuts one in two.
type history struct {
	mark
	partial bool
	marks   []mark
	trimmed uint64 // the index up to which the log on disk may be trimmed
}

func (h *history) reset(s state) {
	*h = history{mark: mark{state: s}, marks: []mark{{state: s}}, trimmed: s.index}
}

func (h *history) begin(entry *raftpb.Entry) {
	h.partial = h.partial && entry.GetTerm() == h.term // a new leader abandons a partial record
	h.index, h.term = entry.GetIndex(), entry.GetTerm()
	h.bytes += int64(len(entry.Data))
	h.memory += int64(len(entry.Data)) + entryOverheadBytes
}

func (h *history) finish() {
	if !h.partial {
		h.marks = append(h.marks, h.mark)
	}
}

func (h *history) latest() state { return h.marks[len(h.marks)-1].state }

// last returns the place of the last mark for which ok holds, or -1.
func (h *history) last(ok func(mark) bool) int {
	return sort.Search(len(h.marks), func(i int) bool { return !ok(h.marks[i]) }) - 1
}

// through returns the latest state whose records all lie before a position.
func (h *history) through(end record.Position) (state, bool) {
	i := h.last(func(k mark) bool { return k.end <= end })
	return h.marks[max(i, 0)].state, i >= 0
}

// keeping returns the indexes after which entries take just over and just under so much memory.
func (h *history) keeping(bytes int64) (over, under uint64) {
	i := h.last(func(k mark) bool { return h.memory-k.memory > bytes })
	return h.marks[max(i, 0)].index, h.marks[min(i+1, len(h.marks)-1)].index
}

// forget drops the marks before an index, and returns the index of the first that is left if it dropped any.
func (h *history) forget(index uint64) (uint64, bool) {
	i := h.last(func(k mark) bool { return k.index <= index })
	h.marks = slices.Delete(h.marks, 0, max(i, 0))
	return h.marks[0].index, i > 0
}

// bytesAfter returns the size of the committed entries after an index, if that is recent enough.
func (h *history) bytesAfter(index uint64) (int64, bool) {
	i := h.last(func(k mark) bool { return k.index <= index })
	return h.bytes - h.marks[max(i, 0)].bytes, i >= 0
}
