package lanes

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/store"
)

func TestBacklogOnASlowDiskIsReadOutsideTheLock(t *testing.T) {
	inWorld(t, map[string]bool{"a": false, "b": false}, nil, func(w *world) {
		const count = 40
		for range count {
			w.publish("a", "lane", "key", 10<<10, "b")
		}
		w.sync()
		w.powerCut("a") // so that nothing is in memory
		w.sync()
		w.sites["a"].disk.readTime.Store(int64(5 * time.Millisecond))
		w.update("a", func(tx *store.Tx, e *Engine) { // the read that shows the disk to be slow
			_, first, _ := e.Origin.lanes["lane"].outboxes["b"].oldest(tx)
			_, _ = tx.Read(first.Body)
		})
		w.path("a", "b")
		for range 2 * count {
			began := time.Now()
			for _, ends := range [][2]string{{"a", "b"}, {"b", "a"}} {
				w.pull(ends[0], ends[1])
				w.push(ends[0], ends[1])
			}
			equal(t, "time under the lock", time.Since(began), 0)
			w.sync()
		}
		w.wantDelivered("b", span(0, count)...)
	})
}
