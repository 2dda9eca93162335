package lanes

import (
	"slices"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/varint"
)

// A relay that was away can bring a copy of an epoch that ended long ago, so a destination remembers where each one ended.
const (
	// keptEpochs is how many epochs of one lane are kept in memory.
	keptEpochs = 4096
	// archivedEpochs is how many older ones are kept on disk. They are searched once for each start of the origin.
	archivedEpochs = 1 << 17

	// An archive is a list whose marks are epochs, and whose bodies are their positions.
	archivePrefix = "lanes/archive/"
)

func (in *inbox) archiveKey() string { return storeKey(archivePrefix, 0, in.origin, in.lane, "") }

func (in *inbox) find(id uint64) *epoch {
	for _, each := range slices.Backward(in.epochs) {
		if each.Epoch == id {
			return each
		}
	}
	return nil
}

// ensure finds an epoch, in memory or in the archive, or adds it.
func (in *inbox) ensure(tx *store.Tx, id uint64) *epoch {
	if found := in.find(id); found != nil {
		return found
	}
	added := &epoch{Stream: wire.Stream{Origin: in.origin, Lane: in.lane, Epoch: id}}
	if n := len(in.epochs); n > 0 {
		added.serial = in.epochs[n-1].serial + 1
	}
	if added.serial >= keptEpochs {
		added.position = in.archivedPosition(tx, id)
		added.started = added.position > 0
	}
	if in.epochs = append(in.epochs, added); len(in.epochs) > keptEpochs {
		in.archiveOldest(tx)
	}
	return added
}

func (in *inbox) archivedPosition(tx *store.Tx, id uint64) (position uint64) {
	archive := tx.List(in.archiveKey())
	for entry, ok := tx.Next(archive, 0); ok; entry, ok = tx.Next(archive, entry.Key) {
		if entry.Mark == id {
			stored, _ := tx.Read(entry.Body) // a damaged one is as good as forgotten
			position = max(position, varint.NewReader(stored).Uint())
		}
	}
	return position
}

func (in *inbox) archiveOldest(tx *store.Tx) {
	gone, heir := in.epochs[0], in.epochs[1]
	heir.counts = arrivals{heir.counts.received + gone.counts.received, heir.counts.dropped + gone.counts.dropped, heir.counts.lost + gone.counts.lost, heir.counts.damaged + gone.counts.damaged}
	heir.save(tx)
	if position := gone.progress().Position; position > 0 {
		archive := tx.List(in.archiveKey())
		key := archive.Last() + 1
		tx.Append(archive, store.Entry{Key: key, Mark: gone.Epoch, Body: tx.Write(varint.Append(nil, position))})
		if key > archivedEpochs {
			tx.Trim(archive, key-archivedEpochs)
		}
	}
	tx.Delete(gone.storeKey())
	gone.dropParts(tx)
	gone.forgotten = true
	in.epochs = slices.Delete(in.epochs, 0, 1)
}

// mayHaveForgotten reports whether an unknown epoch could be one that has dropped out of the archive. It cannot be
// if it follows one that is remembered, since the oldest go first.
func (in *inbox) mayHaveForgotten(tx *store.Tx, previous uint64) bool {
	if len(in.epochs) < keptEpochs || tx.List(in.archiveKey()).Last() <= archivedEpochs {
		return false
	}
	before := in.find(previous)
	return before == nil || before.position == 0
}
