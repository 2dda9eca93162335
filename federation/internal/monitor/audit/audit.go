// Package audit accounts for every message that has been put on a lane. It asks each site for its counts,
// and compares what the two ends of each lane say. It keeps no state between audits, and changes no count.
package audit

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/federation/internal/rpc"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

const (
	originTopic      = "ledger"
	destinationTopic = "tally"
	// maxConcurrentCalls is how many sites an audit waits for at once.
	maxConcurrentCalls = 64
)

// Audit accounts for every message that has been put on a lane. It is what `ferry audit --json` prints.
type Audit struct {
	// Balanced is false if anything is lost or unaccounted for. It says nothing of the sites in NotAsked or Retired.
	Balanced bool     `json:"balanced"`
	Total    Account  `json:"total"`
	Flows    []Flow   `json:"flows"`
	Sites    []Kept   `json:"sites"`
	NotAsked []Absent `json:"not_asked"`
	// Retired are the sites that have flows and have left the topology. What they lost can no longer be found out.
	Retired []string `json:"retired"`
}

// Account counts a message once for each of its destination sites.
// Confirmed = Delivered + Held + Dropped + Skipped + Released + Lost + Unaccounted.
type Account struct {
	Confirmed int64 `json:"confirmed"`
	Delivered int64 `json:"delivered"`
	Held      int64 `json:"held"`
	Dropped   int64 `json:"dropped"`
	Skipped   int64 `json:"skipped"`  // removed by a rule; dropped unless they had already left
	Released  int64 `json:"released"` // taken back by the origin when the destination was retired
	// Abandoned are those of Released that were copies for that destination alone, and so are gone. The rest went elsewhere or were parked.
	Abandoned int64 `json:"abandoned"`
	Lost      int64 `json:"lost"` // with a disk that was wiped, restored or damaged
	// Unaccounted is what the two ends disagree on. It is negative if the destination has more than was sent.
	Unaccounted int64 `json:"unaccounted"`
	// Forgotten were received from an origin that has since lost its record of them. They are not among Confirmed.
	Forgotten int64 `json:"forgotten"`
}

// Flow is the account of one origin and one destination.
type Flow struct {
	From string `json:"from"`
	To   string `json:"to"` // empty for work whose destination is yet to be chosen
	Account
	// Verified is false if one end could not be asked, so that these are the other's word alone.
	Verified  bool     `json:"verified"`
	HeldAt    []Holder `json:"held_at"` // the origin, then relays that have copies
	DroppedBy []Drop   `json:"dropped_by"`
	Notes     []string `json:"notes"` // what was lost, and what does not add up
}

// Holder is a site that holds messages of a flow.
type Holder struct {
	Site     string `json:"site"`
	Messages int64  `json:"messages"`
}

// Drop is what the backlog rule of one lane has dropped or skipped.
type Drop struct {
	Lane     string   `json:"lane"`
	Rules    []string `json:"rules"` // max_age, drop-oldest or keep latest
	Messages int64    `json:"messages"`
}

// Kept is what a site took in and did not put in a queue, or has lost from one.
type Kept struct {
	Site      string `json:"site"`
	Parked    int64  `json:"parked"`
	Discarded int64  `json:"discarded"`
	Unrouted  int64  `json:"unrouted"`
	Damaged   int64  `json:"damaged"`
	// ParkedDropped were parked, and then dropped to make room for newer ones.
	ParkedDropped int64 `json:"parked_dropped"`
	// OutsideWaiting were taken from outside brokers, and wait for room in their lanes.
	OutsideWaiting int64 `json:"outside_waiting"`
	// These were taken by shovels with jq programs, and are on no lane. Merged went into the outputs of another message in their window.
	Filtered         int64 `json:"filtered"`
	Merged           int64 `json:"merged"`
	TransformWaiting int64 `json:"transform_waiting"`
	TransformDropped int64 `json:"transform_dropped"`
}

// Absent is a site that could not be asked.
type Absent struct {
	Site   string `json:"site"`
	Reason string `json:"reason"`
	// NotInstalled is set if the site has never joined, and so has nothing to count.
	NotInstalled bool `json:"not_installed,omitempty"`
}

// originReport is what a site says of the messages that it has sent, and of those that it relays.
type originReport struct {
	Epoch   uint64       `json:"epoch"`
	Sent    []Sent       `json:"sent"`
	Relayed []relayedFor `json:"relayed"`
	Kept    Kept         `json:"kept"`
}

type relayedFor struct {
	From     string `json:"from"`
	To       string `json:"to"`
	Messages int64  `json:"messages"`
}

// knownEpochs tells a destination which epochs an origin remembers, and none of its counts.
type knownEpochs struct {
	Current uint64                        `json:"current"`
	Lanes   map[string][]lanes.EpochCount `json:"lanes,omitempty"`
}

type laneTally struct {
	From string `json:"from"`
	Lane string `json:"lane"`
	lanes.Tally
}

// Auditor makes audits at one site, and answers those of others.
type Auditor struct {
	site   string
	store  *store.Store
	engine *lanes.Engine
	calls  *rpc.Router
	kept   func(*store.Tx) Kept // belongs to the store's lock
}

// New returns an auditor that answers other sites from now on.
func New(s *store.Store, engine *lanes.Engine, calls *rpc.Router) *Auditor {
	a := &Auditor{site: calls.Self, store: s, engine: engine, calls: calls}
	rpc.HandleJSON(calls, originTopic, a.reportSent)
	rpc.HandleJSON(calls, destinationTopic, a.reportReceived)
	return a
}

// SetKept says what the broker adds to this site's counts.
func (a *Auditor) SetKept(_ *store.Tx, kept func(*store.Tx) Kept) { a.kept = kept }

func (a *Auditor) reportSent(context.Context, string, struct{}) (l originReport, _ error) {
	a.store.Update(func(tx *store.Tx) {
		l.Epoch = a.engine.Epoch()
		if a.kept != nil {
			l.Kept = a.kept(tx)
		}
		for _, h := range a.engine.Holdings(tx) {
			switch {
			case h.Lane == lanes.SignalLane:
			case h.Relayed:
				l.Relayed = append(l.Relayed, relayedFor{h.Origin, h.To, h.Messages})
			default:
				sent := Sent{
					Lane: h.Lane, To: h.To, Accepted: h.Accepted, Delivered: h.Delivered, Held: h.Messages,
					Dropped: h.Dropped, Skipped: h.Skipped, Released: h.Released, Abandoned: h.Abandoned, Damaged: h.Damaged,
				}
				sent.Latest, sent.Rules = a.engine.Origin.History(tx, h.Lane, h.To)
				l.Sent = append(l.Sent, sent)
			}
		}
	})
	return l, nil
}

func (a *Auditor) reportReceived(_ context.Context, _ string, origins map[string]knownEpochs) (all []laneTally, _ error) {
	a.store.Update(func(*store.Tx) {
		for _, in := range a.engine.Inboxes.Intakes() {
			if in.Lane == lanes.SignalLane {
				continue
			}
			tally := lanes.Tally{Received: in.Received, Dropped: in.Dropped, Lost: in.Lost, Damaged: in.Damaged}
			if origin, asked := origins[in.Origin]; asked {
				tally = a.engine.Inboxes.Tally(in.Origin, in.Lane, origin.Current, origin.Lanes[in.Lane])
			}
			all = append(all, laneTally{in.Origin, in.Lane, tally})
		}
	})
	return all, nil
}

// Run asks every origin what it has sent, and then every destination what it has received. In that order a
// destination can only be ahead, by what was in flight or came later; a third round makes sure of the latter.
func (a *Auditor) Run(ctx context.Context, t *topology.Topology) Audit {
	var sites []string
	for _, site := range t.Sites() {
		sites = append(sites, site.Name)
	}
	b := responses{absent: map[string]string{}}
	none := func(string) struct{} { return struct{}{} }
	b.first = askEach(ctx, a, sites, originTopic, none, a.reportSent, b.absent)
	b.tallies = askEach(ctx, a, slices.Collect(maps.Keys(b.first)), destinationTopic, b.epochsFor(), a.reportReceived, b.absent)
	b.last = askEach(ctx, a, b.outrun(), originTopic, none, a.reportSent, b.absent)
	return b.reconcile()
}

// MarkNotInstalled says why a site was not asked.
func (a *Audit) MarkNotInstalled(site string) {
	if at := slices.IndexFunc(a.NotAsked, func(absent Absent) bool { return absent.Site == site }); at >= 0 {
		a.NotAsked[at] = Absent{Site: site, Reason: "not installed", NotInstalled: true}
	}
}

// askEach returns the answers that come, and notes in absent why the others do not.
func askEach[Q, A any](ctx context.Context, a *Auditor, sites []string, topic string, question func(site string) Q,
	own func(context.Context, string, Q) (A, error), absent map[string]string,
) map[string]A {
	var (
		mu      sync.Mutex
		asking  sync.WaitGroup
		answers = map[string]A{}
		turns   = make(chan struct{}, maxConcurrentCalls)
	)
	for _, site := range sites {
		turns <- struct{}{}
		asking.Go(func() {
			defer func() { <-turns }()
			var answer A
			var err error
			if site == a.site {
				answer, err = own(ctx, site, question(site))
			} else {
				err = a.calls.Call(ctx, site, topic, question(site), &answer)
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				absent[site] = err.Error()
			} else {
				answers[site] = answer
			}
		})
	}
	asking.Wait()
	return answers
}

func (a *Account) add(b Account) {
	*a = Account{
		a.Confirmed + b.Confirmed, a.Delivered + b.Delivered, a.Held + b.Held, a.Dropped + b.Dropped, a.Skipped + b.Skipped,
		a.Released + b.Released, a.Abandoned + b.Abandoned, a.Lost + b.Lost, a.Unaccounted + b.Unaccounted, a.Forgotten + b.Forgotten,
	}
}

func compareFlows(a, b Flow) int { return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To)) }
