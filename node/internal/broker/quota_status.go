package broker

import (
	"maps"
	"slices"

	"github.com/ferrymq/ferry/store"
)

// Usage is one limit, and how much of it is used.
type Usage struct {
	Vhost       string // empty for the node
	Resource    Resource
	Used, Limit float64
	Reached     bool
	Hits        int64 // how often it has held something back
}

// Usages lists the limits that apply, the node's first. A lone vhost's are the node's, unless it has its own.
func (b *Broker) Usages(tx *store.Tx) (all []Usage) {
	add := func(vhost string, q *quota, r Resource, used int64, limit float64) {
		if flow := map[Resource]*pace{PublishRate: &q.publishes, DeliverRate: &q.deliveries}[r]; flow != nil {
			flow.wait(0)
			used = flow.latest
		}
		if limit > 0 {
			all = append(all, Usage{vhost, r, float64(used), limit, float64(used) >= limit || q.wasHit(r), q.hits[r]})
		}
	}
	for r := range resources {
		add("", &b.quota, r, b.use(r), b.limit(r))
	}
	for _, name := range slices.Sorted(maps.Keys(b.vhosts)) {
		v := b.vhosts[name]
		for r := range resources {
			switch {
			case len(b.vhosts) == 1 && v.quota.limits[r] == 0:
			case r == Disk:
				v.measureDisk(tx)
				add(name, &v.quota, r, v.disk.usedBytes, float64(v.disk.limitBytes))
			default:
				add(name, &v.quota, r, v.use(r), v.limit(r))
			}
		}
	}
	return all
}

// ResourceNamed finds a resource by its key.
func ResourceNamed(name string) (Resource, bool) {
	at := slices.Index(resourceNames[:], name)
	return Resource(at), at >= 0
}

// DefaultLimit is the node's limit where none is set. Zero means none.
func DefaultLimit(r Resource) float64 { return defaultLimits[r] }
