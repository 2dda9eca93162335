package header

import (
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/topology"
)

// ReplyLane carries replies back to the sites that asked, and replayed dead letters to where they died. It needs no rule in the topology.
const ReplyLane = "~reply"

// SubscriptionLane carries the work of every subscription. Grants bound it, so it needs no rule that could drop any.
const SubscriptionLane = "~subscription"

// LaneIn names a vhost's own lane for replies or subscriptions, so that one which is held up stops no other vhost.
func LaneIn(kind, vhost string) string {
	if vhost == vhosts.Default {
		return kind
	}
	return kind + "@" + vhost
}

// IsRuleLane reports whether a lane belongs to a rule of the topology, and is not one of Ferry's own.
func IsRuleLane(lane string) bool { return !strings.HasPrefix(lane, "~") }

// LaneKind undoes LaneIn.
func LaneKind(lane string) string {
	if !IsRuleLane(lane) {
		lane, _, _ = strings.Cut(lane, "@")
	}
	return lane
}

// VhostOf names the vhost that a message on a lane is bound for.
func VhostOf(msg *message.Message) string {
	hdr, _ := Decode(msg.RoutingHeader) // at worst it counts for the default vhost
	return hdr.Vhost
}

// LanesOf lists the lanes on which a site sends a vhost's messages.
func LanesOf(site *topology.SiteConfig, vhost string) []string {
	lanes := []string{LaneIn(ReplyLane, vhost), LaneIn(SubscriptionLane, vhost)}
	for _, fanOut := range site.FanOuts {
		if fanOut.Vhost == vhost {
			for _, leg := range fanOut.Legs() {
				lanes = append(lanes, leg.Lane)
			}
		}
	}
	for _, rule := range site.Shovels {
		if rule.Vhost == vhost {
			lanes = append(lanes, rule.Lane)
		}
	}
	for _, shared := range site.SharedQueues {
		if shared.Vhost == vhost {
			lanes = append(lanes, shared.Lane)
		}
	}
	slices.Sort(lanes)
	return slices.Compact(lanes)
}
