package bridge

import (
	"crypto/rand"
	"encoding/binary"
	"slices"
	"strings"
	"time"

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
	// partnerPrefix files, for each site that this store has met, a byte and then the last measure of what it had forgotten.
	partnerPrefix = "bridge/greeted/"
	forgetfulKey  = "bridge/forgetful"

	asksPerTurn = 64
	// A new link means asking every partner behind it, in case this site's memory was turned back. Past a first few that
	// goes slowly, or a hub's restart would have each of its sites ask all the others at once.
	askBurst    = 16
	askInterval = time.Minute
)

// partners compares this site's shared state with that of the sites it exchanges signals with.
type partners struct {
	b      *Bridge
	start  string // random, and in each signal that this process sends
	bySite map[string]*partner

	due       map[string]bool // to be asked now
	dueLater  []string        // and these in turn
	pacedTo   time.Duration   // when the turns taken so far will have been paid for
	inReach   bool            // some partner was, at the last look
	forgetful time.Duration   // when this site was last found to have forgotten something; 0: never
}

type partner struct {
	start    string // of the process that its last signal came from
	question string // the id that awaits an answer
	queued   bool   // it is in dueLater, and still needs to be asked
	retried  bool   // the question checks a repeat, so another mismatch will not be mended by asking again
	caughtUp bool   // since this site's start, and since it was last cut off
	compared bool   // since its start
}

func newPartners(tx *store.Tx, b *Bridge) *partners {
	return &partners{b: b, start: newID(), bySite: map[string]*partner{}, due: map[string]bool{}, forgetful: time.Duration(number(tx, forgetfulKey))}
}

func newID() string { return rand.Text()[:8] }

// adopt drops the sites that have left the topology, and meets those that it brings.
func (ps *partners) adopt(tx *store.Tx) {
	for _, key := range tx.Keys(partnerPrefix) {
		site := strings.TrimPrefix(key, partnerPrefix)
		if _, stays := ps.b.topology.Site(site); !stays {
			tx.Delete(key)
			delete(ps.bySite, site)
			ps.b.forgetSignals(tx, site, nil)
		}
	}
	for _, site := range ps.b.partnerSites() {
		ps.meet(tx, site)
	}
}

// meet starts to compare with a site, unless this process already does. One that this store has never met is asked for everything.
func (ps *partners) meet(tx *store.Tx, site string) *partner {
	p := ps.bySite[site]
	if _, member := ps.b.topology.Site(site); !member || site == ps.b.site {
		return &partner{}
	}
	if p == nil {
		p = &partner{}
		ps.bySite[site], ps.due[site] = p, true
		if _, met := tx.Get(partnerPrefix + site); !met {
			tx.Put(partnerPrefix+site, []byte{1})
			ps.b.signal(tx, []string{site}, signalRestore, resource{}, nil)
		}
		ps.b.rouse()
	}
	return p
}

// linked notes a new link. A node whose memory was turned back has no other way to suspect it.
func (ps *partners) linked(tx *store.Tx, neighbour string) {
	for site, p := range ps.bySite {
		if site == neighbour {
			ps.due[site] = true
		} else if next := ps.b.lanes.NextHop(tx, site); next == neighbour || next == "" {
			ps.queue(site, p)
		}
	}
	ps.b.rouse()
}

func (ps *partners) queue(site string, p *partner) {
	if !p.queued {
		p.queued, ps.dueLater = true, append(ps.dueLater, site)
	}
}

// justCutOff reports, once, that the site can no longer reach any partner. So it seems to a node whose memory was turned back.
func (ps *partners) justCutOff(tx *store.Tx) bool {
	for site := range ps.bySite {
		if live, _ := ps.b.lanes.Reach(tx, site); live {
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
	ps.b.rouse()
	return true
}

// heardFrom notes which of a site's processes a signal came from. After a change, either may be the stale one.
func (ps *partners) heardFrom(tx *store.Tx, site, start string) {
	p := ps.meet(tx, site)
	if p.start != "" && p.start != start {
		ps.due[site] = true
	}
	// A site of the first release names no process and answers no question, so all that it ever said would pass for forgotten.
	p.start, p.caughtUp = start, p.caughtUp || start == ""
}

// run asks the partners that are due. It returns how soon it wants another turn, or zero.
func (ps *partners) run(tx *store.Tx) (wait time.Duration) {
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
			ps.b.rouse()
			break
		}
		ps.ask(tx, site)
	}
	return max(wait, 0)
}

// ask repeats a question that is still open, since a copy of this process may have taken the answer.
func (ps *partners) ask(tx *store.Tx, site string) {
	delete(ps.due, site)
	p := ps.bySite[site]
	if p == nil {
		return
	}
	if p.question == "" {
		p.question = newID()
	}
	ps.b.signal(tx, []string{site}, signalCompare, resource{}, props.Table{{Name: "id", Value: p.question}})
}

func (ps *partners) answer(tx *store.Tx, site string, question props.Table) {
	b := ps.b
	b.announceDemand(tx)
	b.signal(tx, []string{site}, signalDigest, resource{}, props.Table{
		{Name: "id", Value: field[string](question, "id")},
		{Name: "digest", Value: int64(b.toldDigest(tx, site))},
		{Name: "lanes", Value: b.lanes.Version(tx, site)},
	})
}

// compare acts on an answer. Whatever it asks for, it then asks again, so that the next answer marks the end of the repairs.
func (ps *partners) compare(tx *store.Tx, site string, answer props.Table) {
	b, p, to := ps.b, ps.bySite[site], []string{site}
	if p == nil || p.question == "" || p.question != field[string](answer, "id") {
		return
	}
	retried := p.retried
	p.question, p.queued, p.retried = "", false, false
	delete(ps.due, site)
	switch {
	case ps.hasForgotten(tx, site, field[[]byte](answer, "lanes")):
		b.logger.Warn("this site was wiped, restored or turned back, and asks for the state that it shares", "with", site)
		if p.compared {
			b.broker.DisownRetained(tx) // it has not restarted, so its values may be from before it was turned back
		}
		ps.forgetful = max(tx.Now(), 1)
		tx.Put(forgetfulKey, binary.AppendUvarint(nil, uint64(ps.forgetful)))
		for _, other := range ps.dueLater {
			if behind := ps.bySite[other]; behind != nil && behind.queued {
				ps.due[other], behind.queued = true, false
			}
		}
		b.signal(tx, to, signalRestore, resource{}, props.Table{{Name: "own", Value: true}})
		b.repeat(tx, site, true)
	case !retried && field[int64](answer, "digest") != int64(heldDigest(tx, site)):
		b.signal(tx, to, signalRepeat, resource{}, nil)
	default:
		p.caughtUp, p.compared = true, true
		return
	}
	p.retried = true
	ps.ask(tx, site)
}

// caughtUp reports whether some partners, and whether all, have been caught up with.
func (ps *partners) caughtUp() (some, all bool) {
	all = true
	for _, p := range ps.bySite {
		some, all = some || p.caughtUp, all && p.caughtUp
	}
	return some, all
}

// hasForgotten reports each loss once.
func (ps *partners) hasForgotten(tx *store.Tx, site string, version []byte) bool {
	measure, err := ps.b.lanes.Forgotten(tx, site, version)
	stored, _ := tx.Get(partnerPrefix + site)
	before, _ := binary.Uvarint(stored[min(1, len(stored)):])
	if err != nil || measure == before {
		return false
	}
	tx.Put(partnerPrefix+site, binary.AppendUvarint([]byte{1}, measure))
	return measure > before
}

// partnerSites lists the sites that depend on this one's signals, and those on whose it depends.
func (b *Bridge) partnerSites() (sites []string) {
	for _, p := range b.pools {
		sites = append(sites, p.Sites...)
	}
	// Either end of a federation may hold subscriptions and retained values that the other has lost.
	sites = append(sites, b.demand.origins...)
	for _, spread := range b.part.FanOuts {
		for _, leg := range spread.Legs() {
			sites = append(sites, leg.Sites...)
		}
	}
	for _, each := range b.shares.scopes {
		sites = append(sites, each.others...)
	}
	slices.Sort(sites)
	return slices.Compact(sites)
}
