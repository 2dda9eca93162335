package status

import (
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/store"
)

const (
	onsetPrefix = "problem/onset/"
	onsetFormat = 1
	// returnWithin is how long after a restart a problem may take to show again. It covers a stall on a metered link.
	returnWithin = 3 * time.Minute
	// datingSlack allows for the time between finding a problem and dating it.
	datingSlack = time.Second
)

// Onsets remembers when each present problem began. It keeps that in the store, on the age clock,
// so that a restart does not make an old problem look new. The store's lock guards it.
type Onsets struct {
	startedAt, lookedAt time.Duration
	known               map[string]onset
}

type onset struct {
	at time.Duration
	// inherited is set for a problem of the last run that has not been seen in this one.
	inherited bool
}

// LoadOnsets reads the problems that were present when the node last ran.
func LoadOnsets(tx *store.Tx) *Onsets {
	o := &Onsets{startedAt: tx.Now(), known: map[string]onset{}}
	for _, key := range tx.Keys(onsetPrefix) {
		value, _ := tx.Get(key)
		if len(value) == 9 && value[0] == onsetFormat {
			o.known[key] = onset{time.Duration(binary.BigEndian.Uint64(value[1:])), true}
		} else {
			tx.Delete(key)
		}
	}
	return o
}

func onsetKey(p *federation.Problem) string {
	return fmt.Sprintf("%s%s/%q", onsetPrefix, p.Code, []string{p.Site, p.Peer, p.Vhost, p.Queue, p.Lane, p.Name})
}

// Date sets how long each of a site's own problems has lasted, and how long each link has been down.
func (o *Onsets) Date(tx *store.Tx, s *Status) {
	o.dateProblems(tx, s.Problems)
	downFor := map[string]float64{}
	for _, p := range s.Problems {
		if p.Code == LinkDown {
			downFor[p.Site] = p.ForSeconds
		}
	}
	for i, link := range s.Links {
		s.Links[i].ForSeconds = max(link.ForSeconds, downFor[link.Peer])
	}
}

// dateProblems needs all the problems that a node has now. A problem that already has an age is only ever made older.
func (o *Onsets) dateProblems(tx *store.Tx, problems []federation.Problem) {
	now, present := tx.Now(), make(map[string]onset, len(problems))
	for i := range problems {
		p := &problems[i]
		key, began := onsetKey(p), now-time.Duration(p.ForSeconds*float64(time.Second))
		known, ok := present[key]
		if !ok {
			known, ok = o.known[key]
			ok = ok && o.hasLasted(known, now, began, p.ForSeconds > 0)
		}
		if !ok {
			known.at = began
			tx.Put(key, binary.BigEndian.AppendUint64([]byte{onsetFormat}, uint64(began)))
		}
		present[key], p.ForSeconds = onset{at: known.at}, max(p.ForSeconds, (now-known.at).Seconds())
	}
	for key, gone := range o.known {
		if _, stands := present[key]; stands {
			continue
		}
		code, _, _ := strings.Cut(strings.TrimPrefix(key, onsetPrefix), "/")
		if gone.inherited && slowToShow(Code(code)) && now-o.startedAt < returnWithin {
			present[key] = gone
		} else {
			tx.Delete(key)
		}
	}
	o.known, o.lookedAt = present, now
}

// hasLasted reports whether a problem is the one that was seen before, and not a new one of its kind.
func (o *Onsets) hasLasted(known onset, now, began time.Duration, dated bool) bool {
	if known.inherited {
		return o.lookedAt == 0 || now-o.startedAt < returnWithin
	}
	return !dated || began <= o.lookedAt+datingSlack
}
