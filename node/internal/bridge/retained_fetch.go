package bridge

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
)

const (
	// fetchMark is a fourth name in the key of a copy on the retained lane, which makes it a request for the key's value.
	fetchMark = "!"
	// fetchInterval is how often to look for room. A value that expires makes some, and tells nobody.
	fetchInterval = 2 * time.Second
)

func isFetch(names []string) bool {
	return len(names) > 3 && slices.Equal(names[3:], []string{fetchMark})
}

// refetcher asks origins again for the retained values that found no room here, once there is some.
type refetcher struct{ dueAt time.Duration }

// run returns how soon it wants another turn, or zero.
func (f *refetcher) run(tx *store.Tx, b *Bridge) (wait time.Duration) {
	if wait = f.dueAt - tx.Now(); wait > 0 {
		return wait
	}
	more := b.broker.FetchAwaited(tx, func(r *broker.Plan) {
		if _, member := b.topology.Site(r.Revision.Site); member && r.Revision.Site != b.site {
			b.send(tx, federation.RetainedLane, []string{r.Revision.Site}, retainedCopy(r, fetchMark), tx.Now())
		}
	})
	if !more {
		return 0
	}
	f.dueAt = tx.Now() + fetchInterval
	return fetchInterval
}
