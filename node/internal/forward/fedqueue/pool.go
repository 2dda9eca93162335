package fedqueue

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// A shared queue moves work only on credit. A site whose consumers are idle
// grants each other site as many messages as they could take, and renews the
// grant of a site that has used some. With no idle consumer there are no
// grants, so nothing bounces. Quick consumers also get work ahead of need: see readAhead.
const (
	maxGrant = 1024
	// busyTimeout is how long consumers stay busy before their grants are withdrawn.
	busyTimeout = time.Second

	grantPrefix  = "bridge/grant/"
	askingPrefix = "bridge/asking/"
)

// Pool is the credit between this site and the others that share one queue.
type Pool struct {
	topology.SharedQueue
	here    *local.Site
	subject graph.Resource    // what its grants are stored under
	grants  map[string]uint64 // what each site may still be sent
	echoed  map[string]int64  // the last echo that each was sent

	asking    bool            // our own grants stand
	owed      map[string]bool // sites that need a fresh one
	busySince time.Duration   // 0: not busy
	ahead     readAhead

	hasConsumers bool // at the last turn

	unspent map[string]int // how much more each site may send before its grant is renewed; nil unless it is a subscription's
	notes   []byte         // scratch for a routing header
}

func newPool(tx *store.Tx, here *local.Site, shared topology.SharedQueue, subject graph.Resource) *Pool {
	p := &Pool{SharedQueue: shared, here: here, subject: subject, grants: map[string]uint64{}, echoed: map[string]int64{}, owed: map[string]bool{}}
	for _, site := range p.To {
		p.grants[site] = signal.Number(tx, signal.Key(grantPrefix, site, subject))
	}
	_, p.asking = tx.Get(signal.Key(askingPrefix, "", subject))
	for _, site := range p.From {
		p.owed[site] = true
	}
	return p
}

// Spend notes a message from a site. A subscription renews its grant only when half has been used, so a trickle costs few signals.
func (p *Pool) Spend(site string, bytes int) {
	if p.ahead.noteArrival(site, bytes); p.unspent != nil {
		p.unspent[site]--
	}
	if p.unspent[site] <= 0 {
		p.owed[site] = true
	}
}

// HandOver sends what local consumers cannot take to the nearest site that is up and wants it.
// The queue may be nil, and so is source unless the pool is a subscription's.
func (p *Pool) HandOver(tx *store.Tx, q *vhosts.Queue, source Source) {
	if q == nil {
		return
	}
	credit := q.Credit(tx)
	p.ahead.observe(credit, tx.Now())
	p.hasConsumers = credit.Consumers > 0
	surplus := credit.Ready - p.ahead.reserved()
	if surplus <= 0 || credit.FreeSlots > 0 {
		return
	}
	asking := p.Asking()
	for {
		site, live := p.here.Nearest(tx, asking)
		if !live {
			return
		}
		to, left := []string{site}, p.grants[site]
		next := q.Move
		if source != nil {
			next = func(tx *store.Tx, take local.Taker) bool { return source.MoveNext(tx, q, site, take) }
		}
		p.here.MoveBy(tx, next, func(msg message.Message, born time.Duration) bool {
			if ok, _ := p.here.Lanes.Offer(tx, p.Lane, to, msg.Key, local.SizeOf(&msg)); !ok || left == 0 || surplus == 0 {
				return false
			}
			earlier, _ := header.Decode(msg.RoutingHeader) // at worst the trail is forgotten
			earlier.Vhost = p.Vhost
			work := earlier.AsWork(p.Name)
			work.Returns = msg.Returns
			if source != nil {
				work.Record = source.RecordOf(&earlier)
			}
			p.notes = work.Append(p.notes[:0])
			msg.RoutingHeader = p.notes
			p.here.Send(tx, p.Lane, to, msg, born)
			left, surplus = left-1, surplus-1
			return true
		})
		if left != p.grants[site] {
			p.grants[site] = left
			SaveGrant(tx, site, p.subject, left)
			return // the queue's change brings the worker back for more
		}
		asking = slices.DeleteFunc(asking, func(other string) bool { return other == site })
	}
}

// AskForWork grants or withdraws credit. It returns how soon it wants another turn, or zero.
func (p *Pool) AskForWork(tx *store.Tx, q *vhosts.Queue) (wait time.Duration) {
	var credit queue.Credit
	if q != nil {
		credit = q.Credit(tx)
	}
	wait = p.ahead.observe(credit, tx.Now())
	spare := min(max(credit.FreeSlots-credit.Ready, 0), maxGrant)
	if spare > 0 || p.asking {
		p.grant(tx, spare)
	}
	if spare > 0 || p.asking && wait > 0 {
		if !p.asking {
			tx.Put(signal.Key(askingPrefix, "", p.subject), []byte{1})
		}
		p.asking, p.busySince = true, 0
		return wait
	}
	if !p.asking {
		return wait
	}
	if credit.Consumers > 0 {
		if p.busySince == 0 {
			p.busySince = max(tx.Now(), 1)
		}
		if wait = p.busySince + busyTimeout - tx.Now(); wait > 0 {
			return wait
		}
	}
	p.StopAsking(tx)
	return 0
}

// grant renews the grants that need it. Sites that get the same one share a signal.
func (p *Pool) grant(tx *store.Tx, spare int) {
	plain := Grant{Count: uint64(spare)}
	var alike []string
	for _, site := range p.From {
		if owed := spare > 0 && (!p.asking || p.owed[site]); !owed && !p.ahead.isDue(site) {
			continue
		}
		// A grant of nothing leaves the site waiting for the next.
		if p.owed[site] = spare == 0; p.unspent != nil {
			p.unspent[site] = spare / 2
		}
		if grant := p.ahead.extend(plain, site); grant == plain {
			alike = append(alike, site)
		} else {
			p.here.Signal(tx, []string{site}, signal.KindGrant, p.subject, grant.table())
		}
	}
	if len(alike) > 0 {
		p.here.Signal(tx, alike, signal.KindGrant, p.subject, plain.table())
	}
}

// StopAsking withdraws this site's grants.
func (p *Pool) StopAsking(tx *store.Tx) {
	if p.asking {
		p.asking, p.busySince = false, 0
		tx.Delete(signal.Key(askingPrefix, "", p.subject))
		p.here.Signal(tx, p.From, signal.KindGrant, p.subject, Grant{}.table())
	}
}

// Source is what a subscription's pool must ask the subscription.
type Source interface {
	// MoveNext offers take the queue's next message that may go to a site, and reports whether one moved.
	MoveNext(tx *store.Tx, q *vhosts.Queue, site string, take local.Taker) bool
	// RecordOf gives the Record for the header of a message that is handed over.
	RecordOf(earlier *header.Header) header.Stop
}

// NewSubscriptionPool makes the pool of a shared subscription, whose grants are stored under subject.
func NewSubscriptionPool(tx *store.Tx, here *local.Site, shared topology.SharedQueue, subject graph.Resource) *Pool {
	p := newPool(tx, here, shared, subject)
	p.unspent = map[string]int{}
	return p
}

// Asking lists the sites whose grants are not used up.
func (p *Pool) Asking() []string {
	return slices.DeleteFunc(slices.Clone(p.To), func(site string) bool { return p.grants[site] == 0 })
}

// Owe notes that a site needs a fresh grant.
func (p *Pool) Owe(site string) { p.owed[site] = true }

// SetGrant notes how much a site may now be sent. SaveGrant stores its count.
func (p *Pool) SetGrant(tx *store.Tx, site string, grant Grant) {
	if !slices.Contains(p.To, site) {
		return
	}
	// Work that cannot come back is sent ahead only if nobody else could do it.
	mayGoAhead := slices.Contains(p.From, site) || !p.hasConsumers && len(p.To) == 1
	if p.grants[site] = grant.Count; !mayGoAhead {
		return
	}
	if grant.Window > 0 {
		p.here.Lanes.Hurry(tx, p.Lane, site, maxRoundTrip)
	}
	onTheWay := uint64(p.here.Lanes.HeldMessages(tx, p.Lane, site))
	p.grants[site] = max(grant.Count, grant.Window-min(onTheWay, grant.Window))
	if grant.Echo != 0 && grant.Echo != p.echoed[site] {
		p.echoed[site] = grant.Echo
		p.here.Signal(tx, []string{site}, signal.KindEcho, p.subject, Grant{Echo: grant.Echo}.table())
	}
}

// HearEcho takes a site's answer to a grant, which times the round trip through both disks and any relays.
func (p *Pool) HearEcho(tx *store.Tx, site string, echo int64) {
	p.ahead.hearEcho(site, time.Duration(echo), tx.Now())
}

// ToldDigest covers the grant that a site should hold from this one: only that there is one, since the site uses it up.
func (p *Pool) ToldDigest(site string) signal.Digest {
	if p.asking && slices.Contains(p.From, site) {
		return signal.DigestOf(signal.KindGrant, p.subject, nil)
	}
	return 0
}
