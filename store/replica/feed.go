package replica

import (
	"slices"
	"sort"
	"sync"

	"github.com/ferrymq/ferry/store/internal/record"
	"github.com/ferrymq/ferry/store/wake"
)

type fedChunk struct {
	record.Chunk
	index uint64
}

// feed passes committed chunks from the loop to the applier. It keeps each
// until the store has synced it, since a store that is opened again may lack it.
type feed struct {
	wake wake.Signal
	loop wake.Signal

	mu           sync.Mutex
	base         record.Position // where the log ends before the chunks
	target       record.Position // how far a snapshot needs the store to be
	chunks       []fedChunk
	applied      uint64 // the index of the last chunk that the store has
	backlogBytes int
	awaited      bool // the loop waits for the backlog to shrink
	leading      bool // the open store is the one that proposes
}

func (f *feed) reset(base record.Position) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.base, f.chunks, f.applied, f.backlogBytes = base, nil, 0, 0
	f.wake.Raise()
}

func (f *feed) want(target record.Position) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.target = target
	f.wake.Raise()
}

// add takes a committed chunk. One that is the store's own needs applying only if the store is opened again.
func (f *feed) add(index uint64, chunk record.Chunk, own bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.chunks = append(f.chunks, fedChunk{chunk, index}); own && f.leading {
		f.applied = index
		return
	}
	f.backlogBytes += len(chunk.Data) + entryOverheadBytes
	f.wake.Raise()
}

func (f *feed) afterLocked(index uint64) int {
	return sort.Search(len(f.chunks), func(i int) bool { return f.chunks[i].index > index })
}

func (f *feed) trim(index uint64, base record.Position) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.base, f.chunks = base, slices.Delete(f.chunks, 0, f.afterLocked(index))
	f.seekLocked(f.applied)
}

// seek says how far the store has applied the chunks.
func (f *feed) seek(index uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.leading = false
	f.seekLocked(index)
}

func (f *feed) lead() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.leading = true
}

func (f *feed) seekLocked(index uint64) {
	f.applied, f.backlogBytes = index, 0
	for _, c := range f.chunks[f.afterLocked(index):] {
		f.backlogBytes += len(c.Data) + entryOverheadBytes
	}
	if f.awaited {
		f.awaited = false
		f.loop.Raise()
	}
}

// next returns the chunks to apply.
func (f *feed) next() (chunks []fedChunk, base, target record.Position) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.chunks[f.afterLocked(f.applied):]), f.base, f.target
}

// within reports whether the backlog is at most a limit. If not, the loop is woken when it changes.
func (f *feed) within(limit int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.awaited = f.backlogBytes > limit
	return !f.awaited
}

func (f *feed) backlog() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.backlogBytes
}
