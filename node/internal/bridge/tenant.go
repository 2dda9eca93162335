package bridge

import (
	"hash/crc32"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
)

// laneIn names a vhost's own lane for replies or subscriptions, so that one which is held up stops no other vhost.
func laneIn(kind, vhost string) string {
	if vhost == broker.DefaultVhost {
		return kind
	}
	return kind + "@" + vhost
}

// laneKind undoes laneIn.
func laneKind(lane string) string {
	if strings.HasPrefix(lane, "~") {
		lane, _, _ = strings.Cut(lane, "@")
	}
	return lane
}

// heldFor is the bytes of a vhost that wait for other sites, or are parked.
func (b *Bridge) heldFor(tx *store.Tx, vhost string) int64 {
	lanes := []string{laneIn(replyLane, vhost), laneIn(subscriptionLane, vhost)}
	for _, spread := range b.part.Spreads {
		if spread.Vhost == vhost {
			for _, leg := range spread.Legs() {
				lanes = append(lanes, leg.Lane)
			}
		}
	}
	for _, shovel := range b.part.Shovels {
		if shovel.Vhost == vhost {
			lanes = append(lanes, shovel.Lane)
		}
	}
	for _, shared := range b.part.SharedQueues {
		if shared.Vhost == vhost {
			lanes = append(lanes, shared.Lane)
		}
	}
	slices.Sort(lanes)
	total := b.parkedBytes(tx, vhost)
	for _, lane := range slices.Compact(lanes) {
		total += b.lanes.HeldBytes(tx, lane)
	}
	return total
}

// tenantTag lets a vhost's parked messages be counted without reading them.
func tenantTag(vhost string) uint32 {
	if vhost == broker.DefaultVhost {
		return 0
	}
	return crc32.ChecksumIEEE([]byte(vhost))
}

func vhostOf(message *broker.Message) string {
	j, _ := decodeJourney(message.Journey) // at worst it counts for the default vhost
	return j.vhost
}

func (b *Bridge) parkedBytes(tx *store.Tx, vhost string) int64 {
	if b.parkedBy == nil || b.parked.Len() == 0 {
		b.parkedBy = map[uint32]int64{}
		for entry, ok := tx.Next(b.parked, 0); ok; entry, ok = tx.Next(b.parked, entry.Key) {
			b.countParked(entry, 1)
		}
	}
	return b.parkedBy[tenantTag(vhost)]
}

func (b *Bridge) countParked(entry store.Entry, sign int64) {
	if b.parkedBy != nil {
		b.parkedBy[uint32(entry.Mark>>32)] += sign * int64(entry.Body.Size())
	}
}

func (b *Bridge) mayPark(tx *store.Tx, vhost string) bool {
	return b.parked.Bytes() < parkedQuota || b.parkedBytes(tx, vhost) < parkedQuota
}

func (b *Bridge) unpark(tx *store.Tx, id uint64) {
	if entry, ok := tx.Next(b.parked, id-1); ok && entry.Key == id {
		b.countParked(entry, -1)
		tx.Remove(b.parked, id)
	}
}
