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
	rows := output.NewTable("SITE", "STATE", "VERSION", "VIA", "ADDRESS", "HEALTH", "REPORTED", "RELEASE")
	for _, site := range s.Sites {
		reported, release := "never", "-"
		if site.Report != nil {
			reported, release = ago(site.Report.AgeSeconds, site.Report.Stale), site.Report.Release
		}
		if site.Name == s.Site {
			site.State, reported = "this site", "-"
		} else if site.State != "alive" && site.HeardSeconds != nil {
			site.State += " for " + output.Seconds(*site.HeardSeconds)
		}
		rows.Add(site.Name, site.State, versionOf(site, s.Topology), cmp.Or(site.Via, "-"), cmp.Or(site.Address, "-"), site.Health, reported, release)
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

func backlogTable(backlogs []federation.Backlog) *output.Table {
	rows := output.NewTable("BACKLOG FOR", "LANE", "MESSAGES", "SIZE", "OLDEST", "STATE", "DRAIN", "OUTLOOK", "DELIVERED", "SKIPPED", "DROPPED", "REJECTED", "DAMAGED")
	for _, backlog := range backlogs {
		for _, lane := range backlog.Lanes {
			size := output.Bytes(lane.Bytes)
			if lane.MaxBytes > 0 {
				size += " of " + output.Bytes(lane.MaxBytes)
			}
			rows.Add(cmp.Or(backlog.To, "(any)"), lane.Lane, lane.Messages, size, oldest(lane), lane.State, drain(lane.Pace), outlook(lane.Pace), lane.Delivered, lane.Skipped, lane.Dropped, lane.Rejected, lane.Damaged)
		}
	}
	return rows
}

func relayTable(backlogs []federation.Backlog) *output.Table {
	rows := output.NewTable("RELAYING TO", "FROM", "LANE", "MESSAGES", "SIZE", "OLDEST", "STATE", "DRAIN", "OUTLOOK")
	for _, backlog := range backlogs {
		for _, lane := range backlog.Lanes {
			if lane.Messages > 0 {
				rows.Add(backlog.To, lane.Origin, lane.Lane, lane.Messages, output.Bytes(lane.Bytes), oldest(lane), lane.State, drain(lane.Pace), outlook(lane.Pace))
			}
		}
	}
	return rows
}

func arrivalsTable(arrivals []federation.Arrivals) *output.Table {
	rows := output.NewTable("ARRIVED FROM", "LANE", "RECEIVED", "DROPPED", "LOST", "DAMAGED")
	for _, a := range arrivals {
		rows.Add(a.From, a.Lane, a.Received, a.Dropped, a.Lost, a.Damaged)
	}
	return rows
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
