package runner

import (
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

// recoveryPatience is how long a node may take to give back the space of what was drained.
const recoveryPatience = 2 * time.Minute

// lacksSpace reports whether a site says that its own disk is holding it up.
func lacksSpace(name string, status *node.Status) bool {
	return status != nil && slices.ContainsFunc(status.Problems, func(p federation.Problem) bool {
		return p.Site == name && (p.Code == "disk-full" || p.Code == "dead-letters-waiting")
	})
}

// checkDisksFreed requires that no disk is still full once every queue has been emptied. A retired site keeps its backlogs.
func (r *run) checkDisksFreed(ctx context.Context) {
	retired, deadline := r.retired(), r.journal.Now()+recoveryPatience
	for _, name := range r.names {
		for !retired[name] && lacksSpace(name, r.monitor.statuses[name]) {
			if r.journal.Now() >= deadline || !r.monitor.watchUntil(ctx, r.journal.Now()+5*time.Second) {
				r.fail("disk-freed", name+" still has a full disk, although every queue has been read out")
				break
			}
		}
	}
}
