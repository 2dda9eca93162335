package broker

import (
	"maps"
	"slices"

	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// Usages lists the limits that apply, the node's first. A lone vhost's are the node's, unless it has its own.
func (b *Broker) Usages(tx *store.Tx) (all []quota.Usage) {
	add := func(vhost string, q *account, r quota.Resource, used int64, limit float64) {
		if flow := map[quota.Resource]*pace{quota.PublishRate: &q.publishes, quota.DeliverRate: &q.deliveries}[r]; flow != nil {
			flow.wait(0)
			used = flow.latest
		}
		if limit > 0 {
			all = append(all, quota.Usage{vhost, r, float64(used), limit, float64(used) >= limit || q.wasHit(r), q.hits[r]})
		}
	}
	for r := range quota.Resources {
		add("", &b.quota, r, b.use(r), b.limit(r))
	}
	for _, name := range slices.Sorted(maps.Keys(b.vhosts)) {
		v := b.vhosts[name]
		for r := range quota.Resources {
			switch {
			case len(b.vhosts) == 1 && v.quota.limits[r] == 0:
			case r == quota.Disk:
				v.measureDisk(tx)
				add(name, &v.quota, r, v.disk.usedBytes, float64(v.disk.limitBytes))
			default:
				add(name, &v.quota, r, v.use(r), v.limit(r))
			}
		}
	}
	return all
}
