package quota

import (
	"cmp"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/store"
)

// Node is the limits of a whole node, which its vhosts share.
type Node struct {
	account
	store   *store.Store
	logger  *slog.Logger
	hooks   Hooks
	vhosts  map[string]*Vhost
	stopped bool
	closed  chan struct{}
	changed chan struct{} // closed when the limits change; made by whoever waits for that

	placedBytes int64 // by this transaction
	diskRoom    store.RoomWaiter
	diskTimer   *time.Timer
	capacity    diskCapacity
}

// Hooks are the questions that a Node asks of the broker, and its news. They run inside a transaction.
type Hooks struct {
	// Measure gives the bytes that a vhost has in its queues, and elsewhere on the disk.
	Measure func(tx *store.Tx, vhost string) (queued, other int64)
	// DiskHasRoom says that the file system may now take a write that it refused.
	DiskHasRoom func(tx *store.Tx)
	// PublishersHaveRoom and ArrivalsHaveRoom say that a limit on the disk no longer holds back clients, or links.
	PublishersHaveRoom, ArrivalsHaveRoom func(tx *store.Tx)
}

// Vhost is the limits of one vhost.
type Vhost struct {
	account
	node *Node
	name string
	disk diskUse

	calmBytes        int64 // while the node uses less memory, no limit on it is near
	maxBodyBytes     atomic.Int64
	publishesPaced   atomic.Bool
	turnstile        chan struct{} // held by the one publisher that may wait for the node's rate
	deliveriesPaced  bool
	deliveryBookedAt time.Time // when the node's rate allows its next; zero if it has booked none
}

// NewNode starts with the default limits.
func NewNode(log *store.Store, logger *slog.Logger, hooks Hooks) *Node {
	n := &Node{store: log, logger: logger, hooks: hooks, vhosts: map[string]*Vhost{}, closed: make(chan struct{})}
	n.diskRoom.Wake = hooks.DiskHasRoom
	return n
}

// Stop ends every wait for a limit.
func (n *Node) Stop() {
	n.stopped = true
	close(n.closed)
	n.stopDiskTimer()
}

// AddVhost gives a new vhost its share.
func (n *Node) AddVhost(name string) *Vhost {
	v := &Vhost{node: n, name: name, turnstile: make(chan struct{}, 1)}
	n.vhosts[name] = v
	v.applyLimits()
	return v
}

// SetLimits replaces the limits of the node and of its vhosts. What is already over one stays.
func (n *Node) SetLimits(tx *store.Tx, node Limits, ofVhost func(name string) Limits) {
	n.limits = node
	n.publishes.setRate(node[PublishRate])
	sameRate := n.deliveries.rate == node[DeliverRate]
	n.deliveries.setRate(node[DeliverRate])
	for name, v := range n.vhosts {
		if v.limits = ofVhost(name); !sameRate {
			v.deliveryBookedAt = time.Time{}
		}
		v.applyLimits()
	}
	if n.changed != nil {
		close(n.changed)
		n.changed = nil
	}
	n.recheckDisk(tx)
}

// Count notes that the vhost uses more of a resource, or with a negative change less.
func (v *Vhost) Count(r Resource, change int64) { v.counts[r] += change }

// Share is how many a vhost may have of something that a front end limits for the whole node.
func (n *Node) Share(limit, usedByOthers int) int {
	if len(n.vhosts) == 1 {
		return limit
	}
	return int(shareOf(float64(limit), int64(usedByOthers)))
}

// MaxBodyBytes is the largest body that a client may publish now. It needs no lock.
func (v *Vhost) MaxBodyBytes() int { return int(v.maxBodyBytes.Load()) }

// FairShare is how much, of what the other vhosts leave, one may take by default. However many flood, some is always left.
const FairShare = 0.75

// account is the limits of the node or of one vhost, and its running totals.
type account struct {
	limits       Limits
	counts       [resources]int64 // of those that are counted as they come and go
	hitAt        [resources]time.Time
	hits         [resources]int64
	writing      atomic.Int64 // memory that front ends have taken and not yet written
	blockedBytes int64        // memory that publishers hold while they are blocked

	publishes, deliveries pace
}

// applyLimits works out what the path of each message looks at.
func (v *Vhost) applyLimits() {
	v.maxBodyBytes.Store(int64(min(v.limit(MessageSize), v.node.limit(MessageSize))))
	v.publishes.setRate(v.limit(PublishRate))
	v.deliveries.setRate(v.limit(DeliverRate))
	v.publishesPaced.Store(v.limit(PublishRate) > 0)
	v.deliveriesPaced = v.limit(DeliverRate) > 0
	v.calmBytes = int64(v.node.limit(Memory) * FairShare / 2)
	if own := v.limits[Memory]; own > 0 {
		v.calmBytes = min(v.calmBytes, int64(own/2))
	}
	v.disk.allowance = 0
}

// limit is zero if there is none.
func (n *Node) limit(r Resource) float64 {
	limit := cmp.Or(n.limits[r], defaultLimits[r])
	if r == MessageSize { // a larger one would wait for the disk for ever
		return min(limit, float64(n.store.MaxBodyBytes()))
	}
	return limit
}

func (v *Vhost) limit(r Resource) float64 {
	n := v.node
	switch node := n.limit(r); {
	case v.limits[r] > 0:
		return v.limits[r]
	case len(n.vhosts) == 1 || r == MessageSize || node == 0:
		return node
	case r == PublishRate || r == DeliverRate:
		return node * FairShare
	default:
		return shareOf(node, v.usedByOthers(r))
	}
}

func shareOf(node float64, usedByOthers int64) float64 {
	return max(math.Ceil(FairShare*(node-float64(usedByOthers))), 1)
}

// usedByOthers counts no vhost's memory past the most that it may have, since one message may pass that alone.
func (v *Vhost) usedByOthers(r Resource) (total int64) {
	n := v.node
	if r != Memory {
		return n.use(r) - v.use(r)
	}
	for _, other := range n.vhosts {
		if other != v {
			total += min(other.use(r), int64(cmp.Or(other.limits[r], FairShare*n.limit(r))))
		}
	}
	return total
}

func (n *Node) use(r Resource) (total int64) {
	switch r {
	case Memory:
		return n.memory()
	case Disk:
		return n.store.HeldBytes()
	}
	for _, host := range n.vhosts {
		total += host.use(r)
	}
	return total
}

func (v *Vhost) use(r Resource) int64 {
	switch r {
	case Memory:
		return v.memory()
	case Disk:
		return v.disk.usedBytes

	}
	return v.counts[r]
}

// exceeded names the quota, if any, that leaves no room for more of a resource.
func (v *Vhost) exceeded(r Resource, more int64) (over *account, limit float64) {
	n := v.node
	if limit = n.limit(r); float64(v.usedByOthers(r)+v.use(r)+more) > limit {
		return &n.account, limit
	}
	if limit = v.limit(r); float64(v.use(r)+more) > limit {
		return &v.account, limit
	}
	return nil, 0
}

// Admit refuses a client one more of something that is counted, if that would pass a limit.
func (v *Vhost) Admit(r Resource, more int64) error {
	over, limit := v.exceeded(r, more)
	if over == nil {
		return nil
	}
	v.noteHit(over, r)
	return errs.Newf(errs.OverLimit, "%s has reached its limit of %.0f %s", v.describe(over), limit, r)
}

func (v *Vhost) describe(q *account) string {
	if q == &v.account {
		return "vhost '" + v.name + "'"
	}
	return "this node"
}

// hitMemory is how long a limit shows as reached after it has held something back.
const hitMemory = 10 * time.Second

func (v *Vhost) noteHit(q *account, r Resource) {
	if q.hits[r]++; !q.wasHit(r) {
		v.node.logger.Warn("a limit is holding clients back", "limit", r.String(), "of", v.describe(q))
	}
	q.hitAt[r] = time.Now()
}

func (q *account) wasHit(r Resource) bool {
	return !q.hitAt[r].IsZero() && time.Since(q.hitAt[r]) < hitMemory
}

// RefuseSize gives the error for a body over MaxBodyBytes.
func (v *Vhost) RefuseSize(bodyBytes uint64) error {
	over := &v.node.account
	if v.limit(MessageSize) < v.node.limit(MessageSize) {
		over = &v.account
	}
	v.noteHit(over, MessageSize)
	return errs.Newf(errs.TooLarge, "message size %d is larger than max size %d", bodyBytes, v.maxBodyBytes.Load())
}

// Usages lists the limits that apply, the node's first. A lone vhost's are the node's, unless it has its own.
func (n *Node) Usages(tx *store.Tx) (all []Usage) {
	add := func(vhost string, q *account, r Resource, used int64, limit float64) {
		if flow := map[Resource]*pace{PublishRate: &q.publishes, DeliverRate: &q.deliveries}[r]; flow != nil {
			flow.wait(0)
			used = flow.latest
		}
		if limit > 0 {
			all = append(all, Usage{vhost, r, float64(used), limit, float64(used) >= limit || q.wasHit(r), q.hits[r]})
		}
	}
	for r := range resources {
		add("", &n.account, r, n.use(r), n.limit(r))
	}
	for _, name := range slices.Sorted(maps.Keys(n.vhosts)) {
		v := n.vhosts[name]
		for r := range resources {
			switch {
			case len(n.vhosts) == 1 && v.limits[r] == 0:
			case r == Disk:
				v.measureDisk(tx)
				add(name, &v.account, r, v.disk.usedBytes, float64(v.disk.limitBytes))
			default:
				add(name, &v.account, r, v.use(r), v.limit(r))
			}
		}
	}
	return all
}
