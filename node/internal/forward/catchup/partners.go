// Package catchup brings a site up to date after it was wiped, restored or turned back, as a virtual machine is to a snapshot.
// Partners finds that out by comparing with the sites that this one shares state with,
// and Journal keeps the messages that the forgotten bindings and subscriptions may have missed meanwhile.
//
// The worker runs both. What the shared state consists of is behind the State interface. A site never waits for a partner
// before it works, and an ordinary start sends nothing again.
package catchup

import (
	"encoding/binary"
	"iter"
	"maps"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// Sites tell each other of every change once. That is not enough for a site that is wiped, restored or turned back,
// so each compares with its partners whenever it may have been: it asks, and the partner answers with two small things.
//
//   - The version of the lanes between them. If that shows messages which this site has forgotten, sent or received,
//     it asks for everything and repeats its own. This covers subscriptions and retained values, which are too many to hash.
//   - A digest of the partner's bindings, grants and tallies. The answer follows those on their lane, so it must
//     match what this site holds. If it does not, as when a relay brings an earlier start's signals late, it asks for them.
const (
	// partnerPrefix stores, for each site that this store has met, a byte and then the last measure of what it had forgotten.
	partnerPrefix = "bridge/greeted/"
	forgetfulKey  = "bridge/forgetful"

	asksPerTurn = 64
	// A new link means asking every partner behind it, in case this site's memory was turned back. Past a first few that
	// goes slowly, or a hub's restart would have each of its sites ask all the others at once.
	askBurst    = 16
	askInterval = time.Minute

	// For this long after a loss, a site may lack something only because it has yet to get it back.
	refillTime = 24 * time.Hour
)

// Partners compares this site's shared state with that of the sites it exchanges signals with.
type Partners struct {
	here   *local.Site
	state  State
	bySite map[string]*partner

	due      map[string]bool // to be asked now
	dueLater []string        // and these in turn
	pacedTo  time.Duration   // each question from dueLater moves this on by askInterval
	inReach  bool            // some partner was reachable at the last check
	lostAt   time.Duration   // when this site was last found to have forgotten something; 0: never
}

type partner struct {
	start    string // of the process that its last signal came from
	question string // the id that awaits an answer
	queued   bool   // it is in dueLater, and still needs to be asked
	retried  bool   // the question checks a repeat, so another mismatch will not be mended by asking again
	caughtUp bool   // since this site's start, and since it was last cut off
	compared bool   // since its start
}

// State is the state that this site shares with others.
type State interface {
	// ToldDigest covers what a site should hold of this one's state.
	ToldDigest(tx *store.Tx, site string) signal.Digest
	// HeldDigest covers what this site holds of another's.
	HeldDigest(tx *store.Tx, site string) signal.Digest
	// Repeat tells a site this one's bindings, grants and tallies again, and if asked the subscription records too.
	Repeat(tx *store.Tx, site string, withRecords bool)
	// Forget drops what a site has said, but for its bindings of the exchanges in a list of names.
	Forget(tx *store.Tx, site string, bound []byte)
}

// NewPartners makes a set that is empty until it adopts a topology.
func NewPartners(tx *store.Tx, here *local.Site, state State) *Partners {
	return &Partners{here: here, state: state, bySite: map[string]*partner{}, due: map[string]bool{}, lostAt: time.Duration(signal.Number(tx, forgetfulKey))}
}

// Adopt drops the partners that have left the topology, and meets the given sites.
func (ps *Partners) Adopt(tx *store.Tx, sites []string) {
	for _, key := range tx.Keys(partnerPrefix) {
		site := strings.TrimPrefix(key, partnerPrefix)
		if _, stays := ps.here.Graph.Site(site); !stays {
			tx.Delete(key)
			delete(ps.bySite, site)
			ps.state.Forget(tx, site, nil)
		}
	}
	for _, site := range sites {
		ps.Meet(tx, site)
	}
}

// Meet starts to compare with a site, unless this process already does. One that this store has never met is asked for everything.
func (ps *Partners) Meet(tx *store.Tx, site string) { ps.meet(tx, site) }

func (ps *Partners) meet(tx *store.Tx, site string) *partner {
	p := ps.bySite[site]
	if _, member := ps.here.Graph.Site(site); !member || site == ps.here.Name {
		return &partner{}
	}
	if p == nil {
		p = &partner{}
		ps.bySite[site], ps.due[site] = p, true
		if _, met := tx.Get(partnerPrefix + site); !met {
			tx.Put(partnerPrefix+site, []byte{1})
			ps.here.Signal(tx, []string{site}, signal.KindRestore, graph.Resource{}, nil)
		}
		ps.here.Wake()
	}
	return p
}

// Linked notes a new link. A node whose memory was turned back has no other way to suspect it.
func (ps *Partners) Linked(tx *store.Tx, neighbour string) {
	for site, p := range ps.bySite {
		if site == neighbour {
			ps.due[site] = true
		} else if next := ps.here.Lanes.NextHop(tx, site); next == neighbour || next == "" {
			ps.queue(site, p)
		}
	}
	ps.here.Wake()
}

func (ps *Partners) queue(site string, p *partner) {
	if !p.queued {
		p.queued, ps.dueLater = true, append(ps.dueLater, site)
	}
}

// justCutOff reports, once, that the site can no longer reach any partner. That is also what a node sees when it is turned back.
func (ps *Partners) justCutOff(tx *store.Tx) bool {
	for site := range ps.bySite {
		if live, _ := ps.here.Lanes.Reach(tx, site); live {
			ps.inReach = true
			return false
		}
	}
	if !ps.inReach {
		return false
	}
	ps.inReach = false
	for site, p := range ps.bySite {
		p.caughtUp = false
		ps.queue(site, p)
	}
	ps.here.Wake()
	return true
}

// HeardFrom notes which of a site's processes a signal came from. After a change, either may be the stale one.
func (ps *Partners) HeardFrom(tx *store.Tx, site, start string) {
	p := ps.meet(tx, site)
	if p.start != "" && p.start != start {
		ps.due[site] = true
	}
	// A site of the first release names no process and answers no question, so all that it ever said would pass for forgotten.
	p.start, p.caughtUp = start, p.caughtUp || start == ""
}

// Run asks the partners that are due. It returns how soon it wants another turn, or zero.
func (ps *Partners) Run(tx *store.Tx) (wait time.Duration) {
	for ; len(ps.dueLater) > 0; ps.dueLater = ps.dueLater[1:] {
		site := ps.dueLater[0]
		if p := ps.bySite[site]; p != nil && p.queued {
			ps.pacedTo = max(ps.pacedTo, tx.Now())
			if wait = ps.pacedTo - (askBurst-1)*askInterval - tx.Now(); wait > 0 {
				break
			}
			ps.pacedTo, ps.due[site], p.queued = ps.pacedTo+askInterval, true, false
		}
	}
	asked := 0
	for site := range ps.due {
		if asked++; asked > asksPerTurn {
			ps.here.Wake()
			break
		}
		ps.ask(tx, site)
	}
	return max(wait, 0)
}

// ask repeats a question that is still open, since a copy of this process may have taken the answer.
func (ps *Partners) ask(tx *store.Tx, site string) {
	delete(ps.due, site)
	p := ps.bySite[site]
	if p == nil {
		return
	}
	if p.question == "" {
		p.question = signal.NewID()
	}
	ps.here.Signal(tx, []string{site}, signal.KindCompare, graph.Resource{}, props.Table{{Name: "id", Value: p.question}})
}

// Answer replies to a site's question with the two things that it compares.
func (ps *Partners) Answer(tx *store.Tx, site string, question props.Table) {
	ps.here.Signal(tx, []string{site}, signal.KindDigest, graph.Resource{}, props.Table{
		{Name: "id", Value: signal.Field[string](question, "id")},
		{Name: "digest", Value: int64(ps.state.ToldDigest(tx, site))},
		{Name: "lanes", Value: ps.here.Lanes.Version(tx, site)},
	})
}

// Compare acts on an answer. Whatever it asks for, it then asks again, so that the next answer marks the end of the repairs.
func (ps *Partners) Compare(tx *store.Tx, site string, answer props.Table) {
	p, to := ps.bySite[site], []string{site}
	if p == nil || p.question == "" || p.question != signal.Field[string](answer, "id") {
		return
	}
	retried := p.retried
	p.question, p.queued, p.retried = "", false, false
	delete(ps.due, site)
	switch {
	case ps.hasForgotten(tx, site, signal.Field[[]byte](answer, "lanes")):
		ps.here.Logger.Warn("this site was wiped, restored or turned back, and asks for the state that it shares", "with", site)
		if p.compared {
			ps.here.Vhosts.Retention.Disown(tx) // it has not restarted, so its values may be from before it was turned back
		}
		ps.lostAt = max(tx.Now(), 1)
		tx.Put(forgetfulKey, binary.AppendUvarint(nil, uint64(ps.lostAt)))
		for _, other := range ps.dueLater {
			if behind := ps.bySite[other]; behind != nil && behind.queued {
				ps.due[other], behind.queued = true, false
			}
		}
		ps.here.Signal(tx, to, signal.KindRestore, graph.Resource{}, props.Table{{Name: "own", Value: true}})
		ps.state.Repeat(tx, site, true)
	case !retried && signal.Field[int64](answer, "digest") != int64(ps.state.HeldDigest(tx, site)):
		ps.here.Signal(tx, to, signal.KindRepeat, graph.Resource{}, nil)
	default:
		p.caughtUp, p.compared = true, true
		return
	}
	p.retried = true
	ps.ask(tx, site)
}

// caughtUp reports whether some partners, and whether all, have been caught up with.
func (ps *Partners) caughtUp() (some, all bool) {
	all = true
	for _, p := range ps.bySite {
		some, all = some || p.caughtUp, all && p.caughtUp
	}
	return some, all
}

// hasForgotten reports each loss once.
func (ps *Partners) hasForgotten(tx *store.Tx, site string, version []byte) bool {
	measure, err := ps.here.Lanes.Forgotten(tx, site, version)
	stored, _ := tx.Get(partnerPrefix + site)
	before, _ := binary.Uvarint(stored[min(1, len(stored)):])
	if err != nil || measure == before {
		return false
	}
	tx.Put(partnerPrefix+site, binary.AppendUvarint([]byte{1}, measure))
	return measure > before
}

// Sites gives the partners' names.
func (ps *Partners) Sites() iter.Seq[string] { return maps.Keys(ps.bySite) }

// Refilling reports whether this site lost state so lately that some of it may still be on its way back.
func (ps *Partners) Refilling(tx *store.Tx) bool {
	return ps.lostAt != 0 && tx.Now()-ps.lostAt < refillTime
}
