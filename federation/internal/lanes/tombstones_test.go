package lanes

import (
	"testing"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
)

// strandCopy delivers three messages directly, and leaves a copy of them at a relay that then goes away.
func (w *world) strandCopy() {
	w.join("a", "r")
	w.route("a", "b", "r")
	w.publishMany(3, "a", "up", "b")
	w.settle()
	w.cut("a", "r")
	w.path("a", "b")
	w.settle()
}

// restartOften has b receive a message from each of many starts of a.
func (w *world) restartOften(count int) {
	w.force("a", "b", count, func(i uint64) *wire.Batch {
		batch := invented("a", "up", 1000+i, "b", wire.Stride)
		batch.Pieces[0].Data = nil // as if damaged, so that nothing is delivered
		return batch
	})
}

func TestARelaysStaleCopyIsNotDeliveredAgainAfterThousandsOfRestarts(t *testing.T) {
	inWorld(t, threeSites, nil, func(w *world) {
		w.strandCopy()
		w.restartOften(keptEpochs + 10)
		w.restart("b")
		w.path("r", "b")
		w.settle()
		w.wantDelivered("b", 0, 1, 2)
		equal(t, "held at the relay", w.holding("r", "a", "up", "b").Messages, 0)

		w.wipe("a")
		w.path("a", "r", "b")
		w.publishMany(1, "a", "up", "b")
		w.settle()
		w.wantDelivered("b", 0, 1, 2, 3)
	})
}

func TestACopyOlderThanTheArchiveIsNotDeliveredAgain(t *testing.T) {
	inWorld(t, threeSites, nil, func(w *world) {
		w.strandCopy()
		w.restartOften(keptEpochs + 10)
		w.update("b", func(tx *store.Tx, e *Engine) {
			archive := tx.List(e.Inboxes.inbox(laneKey{"a", "up"}).archiveKey())
			tx.Append(archive, store.Entry{Key: 2 * archivedEpochs})
			tx.Trim(archive, archivedEpochs)
		})
		w.path("r", "b")
		w.settle()
		w.wantDelivered("b", 0, 1, 2)
	})
}
