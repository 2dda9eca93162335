package metrics

import (
	"cmp"

	"github.com/ferrymq/ferry/federation"
)

func (s snapshot) writeSites(out writer) {
	states := map[string]float64{"alive": 0, "unreachable": 0, federation.NotInstalled: 0}
	for _, site := range s.Sites {
		states[site.State]++
	}
	sites := out.gauge("sites", "Sites of the network, as this one sees them.", "state")
	for state, count := range states {
		sites(count, state)
	}
}

func writeNetworkTotals(out writer, t *federation.Totals) {
	out.gauge("outgoing_messages", "Messages in all of this site's backlogs, counted once for each destination.")(float64(t.Backlog))
	out.gauge("relayed_messages", "Copies held for other sites, counted once for each destination.")(float64(t.Relayed))
	out.gauge("relayed_bytes", "Their size.")(float64(t.RelayedBytes))
	out.counter("arrived", "Messages that came from other sites for this one.")(float64(t.Arrived))
	out.counter("lost", "Messages for this site that a wiped, restored or damaged disk took.")(float64(t.Lost))
}

func writeLinks(out writer, links []federation.LinkStatus) {
	up := out.gauge("link_up", "1 while a link is up, and neither stalled nor paused.", "peer")
	paused := out.gauge("link_paused", "1 while an operator has paused a link, and otherwise absent.", "peer")
	notInstalled := out.gauge("link_not_installed", "1 while the neighbour has never joined, and otherwise absent.", "peer")
	away := out.gauge("link_away", "1 while a link is down within an offline time, and otherwise absent.", "peer")
	roundTrip := out.gauge("link_rtt_seconds", "The round-trip time of a link that is up.", "peer")
	sent := out.counter("link_sent_bytes", "Bytes sent over a link.", "peer")
	received := out.counter("link_received_bytes", "Bytes received over a link.", "peer")
	drops := out.counter("link_drops", "Times that a link went down.", "peer")
	for _, link := range links {
		up(oneIf(link.State == "up" && !link.Stalled), link.Peer)
		switch link.State {
		case "up":
			roundTrip(link.RTTMillis/1000, link.Peer)
		case "paused":
			paused(1, link.Peer)
		}
		if link.NotInstalled {
			notInstalled(1, link.Peer)
		}
		if link.Away {
			away(1, link.Peer)
		}
		sent(float64(link.SentBytes), link.Peer)
		received(float64(link.ReceivedBytes), link.Peer)
		drops(float64(link.Drops), link.Peer)
	}
}

// writeBacklogs labels by destination, and never also by lane or origin, so that series grow with the sites and not with their square.
func writeBacklogs(out writer, backlogs []federation.Backlog) {
	messages := out.gauge("backlog_messages", "Messages from this site that a destination has not acknowledged.", "to")
	bytes := out.gauge("backlog_bytes", "Their size.", "to")
	age := out.gauge("backlog_oldest_seconds", "The age of the oldest of them.", "to")
	notInstalled := out.gauge("backlog_not_installed", "1 while messages wait for a destination that has never joined, and otherwise absent.", "to")
	away := out.gauge("backlog_away", "1 while the destination is out of reach within an offline time, and otherwise absent.", "to")
	fullness := out.gauge("backlog_used_ratio", "How much of its limit the fullest lane to a destination has used.", "to")
	delivered := out.counter("backlog_delivered", "Messages that a destination has acknowledged.", "to")
	dropped := out.counter("backlog_dropped", "Messages that a destination missed because of a backlog rule.", "to")
	trimmed := out.counter("backlog_trimmed", "Messages that max_age or drop-oldest removed from a backlog.", "to")
	for _, backlog := range backlogs {
		var sum federation.LaneBacklog
		var used float64
		for _, lane := range backlog.Lanes {
			sum.Delivered, sum.Dropped, sum.Trimmed = sum.Delivered+lane.Delivered, sum.Dropped+lane.Dropped, sum.Trimmed+lane.Trimmed
			if sum.OldestSeconds = max(sum.OldestSeconds, lane.OldestSeconds); lane.MaxBytes > 0 {
				used = max(used, float64(lane.Bytes)/float64(lane.MaxBytes))
			}
		}
		to := cmp.Or(backlog.To, "*") // work whose destination is yet to be chosen
		messages(float64(backlog.Messages), to)
		bytes(float64(backlog.Bytes), to)
		age(sum.OldestSeconds, to)
		fullness(used, to)
		if backlog.State == federation.NotInstalled {
			notInstalled(1, to)
		}
		if backlog.Away {
			away(1, to)
		}
		delivered(float64(sum.Delivered), to)
		dropped(float64(sum.Dropped), to)
		trimmed(float64(sum.Trimmed), to)
	}
}
