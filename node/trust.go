package node

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/store"
)

// firstPlausibleYear is as in the store, which counts no downtime from a clock before it.
const firstPlausibleYear = 2000

// reportTrust adds what is wrong with this site's key and clock, and with what other sites have sent.
func (n *Node) reportTrust(status *Status, problem raise) {
	if now := n.store.WallClock().UTC(); now.Year() < firstPlausibleYear {
		problem("clock-unset", "the clock of %s says %s; messages still flow, but tokens are refused and downtime does not age them", status.describeSelf(), now.Format(time.DateOnly))
	}
	if n.bridge == nil {
		return
	}
	for _, path := range federation.ExposedKeys(n.config.Dir) {
		problem("keys-exposed", "other users of the machine that runs %s may read %s", status.Site, path).Name = path
	}
	n.store.Update(func(tx *store.Tx) {
		for _, r := range n.bridge.Refused(tx) {
			status.Problems = append(status.Problems, federation.Problem{Code: "messages-refused", Site: r.Origin, Message: fmt.Sprintf(
				"%s has sent %s what no rule allows, last on lane %.80q: %s parked; signals and retained values ignored: %d",
				r.Origin, status.Site, r.Lane, counted(r.Messages, "message"), r.Signals)})
		}
	})
}
