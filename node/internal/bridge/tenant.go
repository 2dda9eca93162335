package bridge

import (
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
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

// LanesOf lists the lanes on which this site sends a vhost's messages.
func (b *Bridge) LanesOf(_ *store.Tx, vhost string) []string {
	lanes := []string{laneIn(replyLane, vhost), laneIn(subscriptionLane, vhost)}
	for _, spread := range b.part.FanOuts {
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
	return slices.Compact(lanes)
}

// heldFor is the bytes of a vhost that wait for other sites, or are parked.
func (b *Bridge) heldFor(tx *store.Tx, vhost string) int64 {
	total := b.parked.VhostBytes(tx, vhost)
	for _, lane := range b.LanesOf(tx, vhost) {
		total += b.lanes.HeldBytes(tx, lane)
	}
	return total
}

func vhostOf(message *message.Message) string {
	j, _ := decodeJourney(message.Journey) // at worst it counts for the default vhost
	return j.vhost
}
