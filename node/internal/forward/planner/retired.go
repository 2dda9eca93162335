package planner

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/topology"
)

// refuseRetired turns away a message that could never leave a retired site, and reports whether it did.
// One that was confirmed earlier has no publisher to tell, so it waits in case the site is listed again.
func refuseRetired(plan *vhosts.Plan) bool {
	if plan.Source == vhosts.FromClient {
		plan.Refusal = errs.ErrRetired
	}
	return plan.Refusal != nil
}

func (pl *Planner) leavesSite(rule *topology.Shovel) bool {
	return slices.ContainsFunc(rule.ToSites, func(site string) bool { return site != pl.here.Name })
}

// entersShovelQueue reports whether the message is for a queue that a shovel empties towards another site.
func (pl *Planner) entersShovelQueue(plan *vhosts.Plan) bool {
	for i := range pl.here.Graph.Config.Shovels {
		rule := &pl.here.Graph.Config.Shovels[i]
		if rule.Vhost == plan.Vhost() && pl.leavesSite(rule) && slices.ContainsFunc(plan.Queues, func(q *vhosts.Queue) bool { return q.Name() == rule.FromQueue }) {
			return true
		}
	}
	return false
}
