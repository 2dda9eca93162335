package problem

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
// so that a restart does not make an old problem look new. It belongs to the store's lock.
type Onsets struct {
	startedAt, lookedAt time.Duration
	known               map[string]onset
}

type onset struct {
	at time.Duration
	// inherited is set for a problem of the last run that has not been seen in this one.
	inherited bool
}

// LoadOnsets reads the problems that stood when the node last ran.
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

// isSlowToShow reports whether a problem needs a link or some traffic before a node that has just started can see it.
func isSlowToShow(code string) bool {
	switch code {
	case "link-stalled", "route-stalled", "destination-full", "backlog-full", "limit-reached", "limit-near", "tcp-fallback",
		"clock-skew", "site-cloned", "topology-unreadable", "disk-failing", "disk-stalled", "token-keys-stale":
		return true
	}
	return false
}

// Date sets ForSeconds in all the problems that a node has now. One that says when it began is only ever made older.
func (o *Onsets) Date(tx *store.Tx, problems []federation.Problem) {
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
		if gone.inherited && isSlowToShow(code) && now-o.startedAt < returnWithin {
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
