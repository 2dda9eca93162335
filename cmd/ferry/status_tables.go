package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
	"github.com/ferrymq/ferry/cmd/ferry/internal/rollout"
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

func sitesTable(s node.Status) *output.Table {
	rows := output.NewTable("SITE", "HEALTH", "STATE", "VERSION", "REPORTED", "RELEASE", "VIA", "ADDRESS")
	for _, site := range s.Sites {
		reported, release := "never", "-"
		if site.Report != nil {
			reported, release = ago(site.Report.AgeSeconds, site.Report.Stale && site.State == "alive"), site.Report.Release
		}
		if site.Name == s.Site {
			site.State, reported = "this site", "-"
		} else if site.Behind != "" {
			site.State = "behind " + site.Behind
		} else if site.Away && site.HeardSeconds != nil {
			site.State = "gone " + output.Seconds(*site.HeardSeconds) + " of " + output.Seconds(site.OfflineSeconds)
		} else if site.State != "alive" && site.HeardSeconds != nil {
			site.State += " for " + output.Seconds(*site.HeardSeconds)
		}
		rows.Add(site.Name, site.Health, site.State, versionOf(site, s.Topology), reported, release, cmp.Or(site.Via, "-"), cmp.Or(site.Address, "-"))
	}
	return rows
}

func replicasTable(replicas []node.ReplicaStatus) *output.Table {
	rows := output.NewTable("REPLICA", "ROLE", "ADDRESS", "LAG")
	led := slices.ContainsFunc(replicas, func(r node.ReplicaStatus) bool { return r.Role == "leader" })
	for _, each := range replicas {
		lag := "-"
		if led {
			lag = output.Bytes(each.LagBytes)
		}
		rows.Add(each.Name, each.Role, cmp.Or(each.Address, "-"), lag)
	}
	return rows
}

// versionOf tells apart two versions that were given one number on either side of a partition.
func versionOf(site federation.SiteStatus, ours federation.TopologyStatus) string {
	switch {
	case site.TopologyVersion == 0:
		return "-"
	case rollout.Conflicts(site, ours):
		return fmt.Sprint(site.TopologyVersion, " (a different one)")
	}
	return fmt.Sprint(site.TopologyVersion)
}

func linksTable(links []federation.LinkStatus) *output.Table {
	rows := output.NewTable("LINK TO", "STATE", "FOR", "RTT", "SENT", "RECEIVED", "TIMES DOWN", "OVER", "STRIPES", "COMPRESSING")
	for _, link := range links {
		roundTrip, stripes, compressing := "-", "-", "-"
		if link.State == "up" {
			roundTrip, stripes, compressing = fmt.Sprintf("%.1f ms", link.RTTMillis), fmt.Sprint(link.Stripes), "no"
		}
		if link.Stalled {
			link.State = "stalled"
		} else if link.NotInstalled {
			link.State = federation.NotInstalled
		} else if link.Away {
			link.State = "away"
		}
		if link.Compressing {
			compressing = "yes"
		}
		if link.MaxDelaySeconds > 0 {
			roundTrip += fmt.Sprintf(" (max_delay %gs)", link.MaxDelaySeconds)
		}
		rows.Add(link.Peer, link.State, output.Seconds(link.ForSeconds), roundTrip, output.Bytes(link.SentBytes), output.Bytes(link.ReceivedBytes),
			link.Drops, cmp.Or(link.Transport, "-"), stripes, compressing)
	}
	return rows
}

// backlogTable has first the lanes that are worth a look. Such a lane holds something, or has lost or refused something.
func backlogTable(backlogs []federation.Backlog) statusTable {
	type row struct {
		to string
		federation.LaneBacklog
	}
	var notable, others []row
	for _, backlog := range backlogs {
		for _, lane := range backlog.Lanes {
			if lane.Messages+lane.Skipped+lane.Trimmed+lane.Rejected+lane.Damaged > 0 {
				notable = append(notable, row{backlog.To, lane})
			} else {
				others = append(others, row{backlog.To, lane})
			}
		}
	}
	rows := output.NewTable("BACKLOG FOR", "LANE", "MESSAGES", "OLDEST", "STATE", "SIZE", "DRAIN", "OUTLOOK", "SKIPPED", "DROPPED", "REJECTED", "DAMAGED", "DELIVERED")
	for _, lane := range slices.Concat(notable, others) {
		size := output.Bytes(lane.Bytes)
		if lane.Messages == 0 {
			size = "-"
		} else if lane.MaxBytes > 0 {
			size += " of " + output.Bytes(lane.MaxBytes)
		}
		rows.Add(cmp.Or(lane.to, "(any)"), lane.Lane, lane.Messages, oldest(lane.LaneBacklog), lane.State, size, drain(lane.Pace), outlook(lane.Pace),
			lane.Skipped, lane.Dropped, lane.Rejected, lane.Damaged, lane.Delivered)
	}
	return statusTable{rows, "backlog", len(notable), 1}
}

func relayTable(backlogs []federation.Backlog) *output.Table {
	rows := output.NewTable("RELAYING TO", "FROM", "LANE", "MESSAGES", "SIZE", "OLDEST", "STATE", "OUTLOOK", "DRAIN")
	for _, backlog := range backlogs {
		for _, lane := range backlog.Lanes {
			if lane.Messages > 0 {
				rows.Add(backlog.To, lane.Origin, lane.Lane, lane.Messages, output.Bytes(lane.Bytes), oldest(lane), lane.State, outlook(lane.Pace), drain(lane.Pace))
			}
		}
	}
	return rows
}

// arrivalsTable has first the lanes that have lost something.
func arrivalsTable(arrivals []federation.Arrivals) statusTable {
	table := statusTable{Table: output.NewTable("ARRIVED FROM", "LANE", "RECEIVED", "DROPPED", "LOST", "DAMAGED"), noun: "arriving lane"}
	for _, lossy := range []bool{true, false} {
		for _, a := range arrivals {
			if lossy == (a.Lost+a.Damaged > 0) {
				table.Add(a.From, a.Lane, a.Received, a.Dropped, a.Lost, a.Damaged)
			}
		}
		if lossy {
			table.notable = table.Len()
		}
	}
	return table
}

func queuesTable(queues []node.QueueStatus) *output.Table {
	rows := output.NewTable("QUEUE", "READY", "UNACKED", "WAITING", "DELAYED", "SIZE", "CONSUMERS", "DROPPED", "DISCARDED")
	for _, q := range queues {
		rows.Add(output.InVhost(q.Name, q.Vhost), q.Ready, q.Unacked, q.Waiting, q.Delayed, output.Bytes(q.Bytes), q.Consumers, q.Expired+q.Overflowed, q.Discarded)
	}
	return rows
}

func oldest(lane federation.LaneBacklog) string {
	if lane.Messages == 0 {
		return "-"
	}
	return output.Seconds(lane.OldestSeconds)
}
