package fedqueue

import (
	"encoding/binary"
	"iter"
	"maps"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// ReadGrant gives the count in a grant's signal.
func ReadGrant(content props.Table) uint64 {
	value, _ := content.Get("count")
	count, _ := props.Integer(value)
	return uint64(min(max(count, 0), maxGrant))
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
