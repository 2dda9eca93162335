package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

func sitesTable(s node.Status) *table {
	rows := newTable("SITE", "STATE", "VERSION", "VIA", "ADDRESS", "HEALTH", "REPORTED", "RELEASE")
	for _, site := range s.Sites {
		reported, release := "never", "-"
		if site.Report != nil {
			reported, release = ago(site.Report.AgeSeconds, site.Report.Stale), site.Report.Release
		}
		if site.Name == s.Site {
			site.State, reported = "this site", "-"
		} else if site.State != "alive" && site.HeardSeconds != nil {
			site.State += " for " + formatSeconds(*site.HeardSeconds)
		}
		rows.add(site.Name, site.State, versionOf(site, s.Topology), cmp.Or(site.Via, "-"), cmp.Or(site.Address, "-"), site.Health, reported, release)
	}
	return rows
}

// versionOf tells apart two versions that were given one number on either side of a partition.
func versionOf(site federation.SiteStatus, ours federation.TopologyStatus) string {
	switch {
	case site.TopologyVersion == 0:
		return "-"
	case isRival(site, ours):
		return fmt.Sprint(site.TopologyVersion, " (a different one)")
	}
	return fmt.Sprint(site.TopologyVersion)
}

func isRival(site federation.SiteStatus, ours federation.TopologyStatus) bool {
	return site.TopologyVersion == ours.Version && site.TopologyHash != "" && site.TopologyHash != ours.Hash
}

func linksTable(links []federation.LinkStatus) *table {
	rows := newTable("LINK TO", "STATE", "FOR", "RTT", "SENT", "RECEIVED", "TIMES DOWN", "OVER", "STRIPES", "COMPRESSING")
	for _, link := range links {
		roundTrip, stripes, compressing := "-", "-", "-"
		if link.State == "up" {
			roundTrip, stripes, compressing = fmt.Sprintf("%.1f ms", link.RTTMillis), fmt.Sprint(link.Stripes), "no"
		}
		if link.Stalled {
			link.State = "stalled"
		}
		if link.Compressing {
			compressing = "yes"
		}
		rows.add(link.Peer, link.State, formatSeconds(link.ForSeconds), roundTrip, formatBytes(link.SentBytes), formatBytes(link.ReceivedBytes),
			link.Drops, cmp.Or(link.Transport, "-"), stripes, compressing)
	}
	return rows
}

func backlogTable(backlogs []federation.Backlog) *table {
	rows := newTable("BACKLOG FOR", "LANE", "MESSAGES", "SIZE", "OLDEST", "STATE", "DRAIN", "OUTLOOK", "DELIVERED", "SKIPPED", "DROPPED", "REJECTED", "DAMAGED")
	for _, backlog := range backlogs {
		for _, lane := range backlog.Lanes {
			size := formatBytes(lane.Bytes)
			if lane.MaxBytes > 0 {
				size += " of " + formatBytes(lane.MaxBytes)
			}
			rows.add(cmp.Or(backlog.To, "(any)"), lane.Lane, lane.Messages, size, oldest(lane), lane.State, drain(lane.Pace), outlook(lane.Pace), lane.Delivered, lane.Skipped, lane.Dropped, lane.Rejected, lane.Damaged)
		}
	}
	return rows
}

func relayTable(backlogs []federation.Backlog) *table {
	rows := newTable("RELAYING TO", "FROM", "LANE", "MESSAGES", "SIZE", "OLDEST", "STATE", "DRAIN", "OUTLOOK")
	for _, backlog := range backlogs {
		for _, lane := range backlog.Lanes {
			if lane.Messages > 0 {
				rows.add(backlog.To, lane.Origin, lane.Lane, lane.Messages, formatBytes(lane.Bytes), oldest(lane), lane.State, drain(lane.Pace), outlook(lane.Pace))
			}
		}
	}
	return rows
}

func arrivalsTable(arrivals []federation.Arrivals) *table {
	rows := newTable("ARRIVED FROM", "LANE", "RECEIVED", "DROPPED", "LOST", "DAMAGED")
	for _, a := range arrivals {
		rows.add(a.From, a.Lane, a.Received, a.Dropped, a.Lost, a.Damaged)
	}
	return rows
}

func queuesTable(queues []node.QueueStatus) *table {
	rows := newTable("QUEUE", "READY", "UNACKED", "WAITING", "DELAYED", "SIZE", "CONSUMERS", "DROPPED", "DISCARDED")
	for _, q := range queues {
		rows.add(inVhost(q.Name, q.Vhost), q.Ready, q.Unacked, q.Waiting, q.Delayed, formatBytes(q.Bytes), q.Consumers, q.Expired+q.Overflowed, q.Discarded)
	}
	return rows
}

func inVhost(name, vhost string) string {
	if vhost == "/" {
		return name
	}
	return name + "@" + vhost
}

func oldest(lane federation.LaneBacklog) string {
	if lane.Messages == 0 {
		return "-"
	}
	return formatSeconds(lane.OldestSeconds)
}

func formatSeconds(seconds float64) string {
	const day = 24 * time.Hour
	span := time.Duration(seconds) * time.Second
	if span < day {
		return span.String()
	}
	return fmt.Sprintf("%dd%dh", span/day, span%day/time.Hour)
}
