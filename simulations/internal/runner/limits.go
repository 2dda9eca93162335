package runner

import (
	"context"
	"fmt"
)

// readoutLimits lift the limits that would keep the readout from reading every queue at once.
var readoutLimits = map[string]string{"connections": "100000", "channels": "200000", "consumers": "500000", "deliver_rate": "1000000/s"}

// liftLimits does so as an admin would, once the run itself is over.
func (r *run) liftLimits(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, readoutPatience)
	defer cancel()
	t := r.rollout.newest()
	for _, name := range r.names {
		for _, limit := range t.Limits(name) {
			value, hinders := readoutLimits[limit.Name]
			if !hinders {
				continue
			}
			running := r.sites[name].awaitNode(ctx).Node
			if running == nil {
				return
			}
			// A vhost's limit may name sites that do not have that vhost.
			if err := running.SetLimit(ctx, limit.Vhost, limit.Name, value); err != nil && limit.Vhost == "" {
				r.fail("node", fmt.Sprintf("%s did not lift its %s limit for the readout: %v", name, limit.Name, err))
			}
		}
	}
}
