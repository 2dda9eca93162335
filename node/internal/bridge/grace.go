package bridge

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// Nothing in a message proves that it was confirmed before its rule was removed. So an earlier topology serves
// each origin for a number of hours. Only hours in which it is used count, so that no absence costs a site any.
const (
	graceHours = 72
	// maxGraces is well above the topologies that can come and go while one is among the earlier ones.
	maxGraces = 128

	// Each origin's value is a list of three 64-bit numbers for each grace, the oldest first.
	gracePrefix = "bridge/grace/"
	graceBytes  = 3 * 8
)

// grace is how much one origin has used one earlier topology.
type grace struct {
	book     uint64
	hours    uint64
	hourEnds time.Duration // on the age clock
}

func fingerprint(t *topology.Topology) uint64 {
	sum := sha256.Sum256(t.Source())
	return binary.BigEndian.Uint64(sum[:])
}

func (b *Bridge) gracesOf(tx *store.Tx, origin string) []grace {
	graces, cached := b.guard.graces[origin]
	if !cached {
		stored, _ := tx.Get(gracePrefix + origin)
		for number := binary.BigEndian.Uint64; len(stored) >= graceBytes; stored = stored[graceBytes:] {
			graces = append(graces, grace{number(stored), number(stored[8:]), time.Duration(number(stored[16:]))})
		}
		b.guard.graces[origin] = graces
	}
	return graces
}

func (b *Bridge) saveGraces(tx *store.Tx, origin string, graces []grace) {
	var stored []byte
	for _, each := range graces {
		for _, number := range []uint64{each.book, each.hours, uint64(each.hourEnds)} {
			stored = binary.BigEndian.AppendUint64(stored, number)
		}
	}
	tx.Put(gracePrefix+origin, stored)
	b.guard.graces[origin] = graces
}

func (book *rulebook) owns(g grace) bool { return g.book == book.fingerprint }

// renewGraces forgets the use of the topology in force, which a rollback may have brought back.
func (b *Bridge) renewGraces(tx *store.Tx) {
	b.guard.graces = map[string][]grace{}
	for _, key := range tx.Keys(gracePrefix) {
		origin := strings.TrimPrefix(key, gracePrefix)
		if graces := b.gracesOf(tx, origin); slices.ContainsFunc(graces, b.guard.current.owns) {
			b.saveGraces(tx, origin, slices.DeleteFunc(graces, b.guard.current.owns))
		}
	}
}

// withinGrace ends a judgement that has passed, and reports whether the earlier topology that it needed, if any, still serves the origin.
func (b *Bridge) withinGrace(tx *store.Tx, origin string) bool {
	book := b.guard.consulted
	if book == nil {
		return true
	}
	graces := b.gracesOf(tx, origin)
	if at := slices.IndexFunc(graces, book.owns); at >= 0 && graces[at].hours >= graceHours && tx.Now() >= graces[at].hourEnds {
		return false
	}
	b.guard.owed = book
	return true
}

// useGrace counts the present hour, for an arrival that has been taken under an earlier topology.
func (b *Bridge) useGrace(tx *store.Tx, origin string, book *rulebook) {
	graces := b.gracesOf(tx, origin)
	at := slices.IndexFunc(graces, book.owns)
	if at < 0 {
		graces = append(graces[max(len(graces)-maxGraces+1, 0):], grace{book: book.fingerprint})
		at = len(graces) - 1
		b.logger.Info("taking a backlog that only an earlier topology allows", "origin", origin, "hours", graceHours)
	} else if tx.Now() < graces[at].hourEnds {
		return
	}
	graces[at].hours++
	graces[at].hourEnds = tx.Now() + time.Hour
	b.saveGraces(tx, origin, graces)
}
