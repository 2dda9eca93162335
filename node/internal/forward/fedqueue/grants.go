package fedqueue

import (
	"encoding/binary"
	"iter"
	"maps"
	"math"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// Grant is a site's request for work. It replaces the last one.
type Grant struct {
	// Count is how many messages its idle consumers could take.
	Count uint64
	// Window, if it is not 0, is how many may be on their way to it, those already sent included.
	Window uint64
	// Echo, if it is not 0, is to be sent back at once.
	Echo int64
}

// ReadGrant reads a grant's signal, or an echo's.
func ReadGrant(content props.Table) Grant {
	number := func(name string, most int64) int64 {
		value, _ := content.Get(name)
		n, _ := props.Integer(value)
		return min(max(n, 0), most)
	}
	return Grant{uint64(number("count", maxGrant)), uint64(number("window", maxGrant+maxReadAhead)), number("echo", math.MaxInt64)}
}

func (g Grant) table() props.Table {
	table := props.Table{{Name: "count", Value: int64(g.Count)}}
	if g.Window > 0 {
		table = append(table, props.Table{{Name: "window", Value: int64(g.Window)}}...)
	}
	if g.Echo > 0 {
		table = append(table, props.Table{{Name: "echo", Value: g.Echo}}...)
	}
	return table
}

// SaveGrant stores a grant even for a queue that is not shared here yet: the site that gave it may be a topology ahead.
func SaveGrant(tx *store.Tx, site string, subject graph.Resource, count uint64) {
	if key := signal.Key(grantPrefix, site, subject); count == 0 {
		tx.Delete(key)
	} else {
		tx.Put(key, binary.AppendUvarint(nil, count))
	}
}

// DeleteGrants drops all that is stored about a subject that this site shared with some others.
func DeleteGrants(tx *store.Tx, subject graph.Resource, sites []string) {
	tx.Delete(signal.Key(askingPrefix, "", subject))
	for _, site := range sites {
		SaveGrant(tx, site, subject, 0)
	}
}

// Held gives the subjects for which this site holds a grant from another.
func Held(tx *store.Tx, site string) iter.Seq[graph.Resource] {
	return maps.Values(signal.Keys(tx, grantPrefix, site))
}

// HeldDigest covers those grants.
func HeldDigest(tx *store.Tx, site string) (sum signal.Digest) {
	for subject := range Held(tx, site) {
		sum += signal.DigestOf(signal.KindGrant, subject, nil)
	}
	return sum
}
