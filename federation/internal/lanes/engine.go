// Package lanes is the link protocol, as a state machine with no goroutines,
// timers or sockets. Events go in through an Engine's methods, inside a store
// transaction; what they persist is in that record, and what must be sent is
// pulled out afterwards with NextBatch and NextReceipts.
//
// It rests on one invariant. Whoever holds a flow, origin or relay, holds
// everything from the destination's last known acknowledgement up to its own
// top, with no hole. So any holder can serve any neighbour from any point, a
// relay's copy is only a cache, and a new path needs no repair.
//
// A relay is not believed: see trust.go. Package notary checks signatures before the engine sees a frame.
package lanes

import (
	"log/slog"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/signing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// Delivery is a whole message that leaves a lane.
type Delivery struct {
	Origin  string
	Lane    string
	To      string
	Via     []string      // the relays that it passed
	Payload []byte        // valid only during the call
	Born    time.Duration // on this store's age clock

	Prepared any // what the receiver made of it before the lock was taken, or nil
}

// Config connects an engine to its site. The functions run inside a transaction.
type Config struct {
	Site       string
	Epoch      uint64
	RelayBytes int64  // how much to hold for other sites
	Uncounted  string // a lane that SentMessages leaves out
	Logger     *slog.Logger
	Signer     *signing.Signer // only asked which keys count

	Deliver func(tx *store.Tx, delivery Delivery) bool // false: no room, and Retry will be called
	Release func(tx *store.Tx, delivery Delivery) bool // its destination is gone; false: it goes nowhere else
	IsWork  func(delivery Delivery) bool               // Release would write it again; may be nil
	Subject func(payload []byte) string                // what "keep latest" compares
	Room    func(tx *store.Tx)                         // a backlog that Offer found full has room
	Wake    func()                                     // Pump has work

	Lends     func() bool                                  // links may use half the disk's reserve now; may be nil
	RoomBytes func(tx *store.Tx) (bytes int64, known bool) // how much more the site would store; may be nil

	Dropped func(tx *store.Tx, lane, to string, start store.Body) // a backlog's rule drops the message that starts so; may be nil
}

// SignalLane carries what brokers tell each other. No status or audit shows it.
const SignalLane = "~signal"

// RetainedLane carries copies of retained values.
const RetainedLane = "~retained"

// MixesVhosts reports whether a lane carries messages of more than one vhost.
func MixesVhosts(lane string) bool {
	return lane == SignalLane || lane == RetainedLane || lane == UnverifiedLane
}

// Rule is how one lane that starts here behaves.
type Rule struct {
	Priority   topology.Priority
	Backlog    topology.Backlog
	Choices    []string // who may get the messages that are sent to Anywhere
	RoundRobin bool
	ByKey      bool // each key has one destination, so what is taken back from a retired one must go before newer messages
}

// Network is what the engine needs of the topology.
type Network struct {
	Version uint64          // rises with each newer one
	Relays  map[string]bool // an entry for every site
	Rules   map[string]Rule // by lane
	// MaxDelays are those of this site's links, by neighbour, and LongestDelay the greatest of any link.
	MaxDelays    map[string]time.Duration
	LongestDelay time.Duration
	// Knows reports whether some topology gives an origin a lane. If nil, every lane is known.
	Knows func(origin, lane string) bool
}

// Route is the way to one site.
type Route struct {
	Next string // a neighbour, or "" for none
	Live bool   // the whole path works
	Cost int
}

// Engine holds every lane that starts at, passes through or ends at one site. It owns the links, the routes, and
// how far each flow has been sent. What is held, and why, belongs to the part that plays each role.
type Engine struct {
	Origin     *Origin
	Inboxes    *Inboxes
	Detours    *Detours
	Unverified *Unverified
	relay      *relay

	config  *Config
	network Network
	routes  map[string]Route

	flows   map[flowKey]*flow
	links   map[string]*link
	strange map[laneKey]bool // found when first needed

	room     store.RoomWaiter
	attempts uint64
	checkAt  time.Duration // 0: none
}

// New loads the lanes that the store holds. SetNetwork comes next.
func New(tx *store.Tx, config Config) (*Engine, error) {
	e := &Engine{config: &config, flows: map[flowKey]*flow{}, links: map[string]*link{}}
	e.Origin = &Origin{engine: e, config: e.config, lanes: map[string]*lane{}, local: map[*outbox]struct{}{}}
	e.Inboxes = &Inboxes{engine: e, config: e.config, byLane: map[laneKey]*inbox{}, declined: map[laneKey]bool{}}
	e.Detours = &Detours{engine: e, taken: map[string]detour{}, watches: map[string]watch{}}
	e.Unverified = &Unverified{engine: e}
	e.relay = &relay{engine: e, config: e.config, outboxes: map[outboxKey]*outbox{}, limitBytes: config.RelayBytes}
	e.room.Wake = e.Retry
	tx.OnEnd(e.Origin.releaseAfterSync)
	return e, e.load(tx)
}

// SetNetwork applies a topology version.
func (e *Engine) SetNetwork(tx *store.Tx, network Network) {
	e.network, e.strange = network, nil
	for _, each := range e.Origin.lanes {
		before := each.rule.Backlog
		each.rule = network.Rules[each.name]
		for _, box := range each.outboxes {
			if !each.rule.Backlog.KeepLatest {
				box.latest = nil
			}
			box.wantRoom = box.wantRoom && each.rule.Backlog == before // Room, below, has it asked again
			for _, f := range box.flows {
				f.priority = each.rule.Priority
			}
			e.Origin.noteLocalWork(box)
			e.Origin.scheduleExpiry(box, tx.Now())
		}
	}
	for key, box := range e.relay.outboxes {
		if !e.mayRelay(key.to) {
			for _, f := range slices.Clone(box.flows) {
				e.removeFlow(tx, f)
			}
			delete(e.relay.outboxes, key)
		}
	}
	e.Detours.prune(tx)
	e.attachAll(tx)
	for _, l := range e.links {
		if l.gathering.until != 0 {
			l.gathering.release(l) // the delay or a lane's rule may have changed
		}
	}
	e.Retry(tx)
	e.config.Room(tx)
}

func (e *Engine) isMember(site string) bool {
	_, ok := e.network.Relays[site]
	return ok
}

func (e *Engine) mayRelay(to string) bool { return e.network.Relays[e.config.Site] && e.isMember(to) }

// SetRoutes says where each destination's traffic goes from now on.
func (e *Engine) SetRoutes(tx *store.Tx, routes map[string]Route) {
	e.routes = routes
	e.Detours.prune(tx)
	e.attachAll(tx)
	if len(e.Origin.local) > 0 {
		e.config.Wake()
	}
}

// Route is the way to a site. This site is always live, at no cost.
func (e *Engine) Route(site string) Route {
	if site == e.config.Site {
		return Route{Live: true}
	}
	return e.Detours.apply(site, e.routes[site])
}

// Retry says that a Deliver which failed may now succeed.
func (e *Engine) Retry(*store.Tx) {
	clear(e.Inboxes.declined)
	for _, l := range e.links {
		for g := range l.waiting {
			g.verdict = wire.Resend
			g.changed()
		}
		clear(l.waiting)
	}
	if len(e.Origin.local) > 0 {
		e.config.Wake()
	}
}
