package retainsync

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/vhosts"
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

// runFetches asks origins again for the values that found no room here, once there is some.
// It returns how soon it wants another turn, or zero.
func (sy *Syncer) runFetches(tx *store.Tx) (wait time.Duration) {
	if wait = sy.fetchAt - tx.Now(); wait > 0 {
		return wait
	}
	more := sy.here.Vhosts.Retention.FetchAwaited(tx, func(plan *vhosts.Plan) {
		if _, member := sy.here.Graph.Site(plan.Revision.Site); member && plan.Revision.Site != sy.here.Name {
			sy.here.Send(tx, federation.RetainedLane, []string{plan.Revision.Site}, retainedCopy(plan, fetchMark), tx.Now())
		}
	})
	if !more {
		return 0
	}
	sy.fetchAt = tx.Now() + fetchInterval
	return fetchInterval
}
