package main

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

func newStatusCommand() *cobra.Command {
	var o nodeOptions
	command := &cobra.Command{
		Use:   "status",
		Short: "Show problems, sites, links, backlogs and queues",
		Long: `Show problems, sites, links, backlogs and queues as one node sees them. It asks
no other site, so it works with the WAN down. Exit status 0 means that the node
answered, whatever problems it has.`,
		Example: `  ferry status
  ferry status --node http://127.0.0.1:15673 --json`,
		Args: takes(),
		RunE: o.action(func(command *cobra.Command, api *apiClient, _ []string) error {
			status, err := api.status(command.Context())
			if err != nil {
				return err
			}
			if o.asJSON {
				return printJSON(command.OutOrStdout(), status)
			}
			printStatus(command.OutOrStdout(), status)
			return nil
		}),
	}
	o.register(command)
	return command
}

func printStatus(out io.Writer, s node.Status) {
	title := fmt.Sprintf("Site %s of network %s, topology version %d", s.Site, s.Network, s.Topology.Version)
	if s.Network == "" {
		title = "Stand-alone broker"
	}
	fmt.Fprintf(out, "%s, %s on disk.\n", printable(title), formatBytes(s.DiskBytes))
	if len(s.Problems) == 0 {
		fmt.Fprintln(out, "No problems.")
	}
	problems := newTable("PROBLEM", "SITE", "DETAIL")
	for _, p := range s.Problems {
		problems.add(p.Code, cmp.Or(p.Site, "-"), p.Message)
	}
	for _, section := range []*table{
		problems, sitesTable(s), linksTable(s.Links), backlogTable(s.Backlogs),
		relayTable(s.Relayed), arrivalsTable(s.Arrivals), queuesTable(s.Queues),
	} {
		section.print(out, "\n")
	}
	if s.Parked > 0 {
		fmt.Fprintf(out, "\nParked: %s; see 'ferry parked'.\n", counted(s.Parked, "message"))
	}
	if s.Discarded > 0 {
		fmt.Fprintf(out, "\nDiscarded: %s, by 'ferry parked discard'.\n", counted(s.Discarded, "parked message"))
	}
	if s.Unrouted > 0 {
		fmt.Fprintf(out, "\nUnrouted: %s from other sites matched no binding here.\n", counted(s.Unrouted, "message"))
	}
}

func sitesTable(s node.Status) *table {
	rows := newTable("SITE", "STATE", "VERSION", "VIA", "ADDRESS")
	for _, site := range s.Sites {
		if site.Name == s.Site {
			site.State = "this site"
		}
		rows.add(site.Name, site.State, versionOf(site, s.Topology), cmp.Or(site.Via, "-"), cmp.Or(site.Address, "-"))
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
		if link.Compressing {
			compressing = "yes"
		}
		rows.add(link.Peer, link.State, formatSeconds(link.ForSeconds), roundTrip, formatBytes(link.SentBytes), formatBytes(link.ReceivedBytes),
			link.Drops, cmp.Or(link.Transport, "-"), stripes, compressing)
	}
	return rows
}

func backlogTable(backlogs []federation.Backlog) *table {
	rows := newTable("BACKLOG FOR", "LANE", "MESSAGES", "SIZE", "OLDEST", "DELIVERED", "SKIPPED", "DROPPED", "REJECTED")
	for _, backlog := range backlogs {
		for _, lane := range backlog.Lanes {
			size := formatBytes(lane.Bytes)
			if lane.MaxBytes > 0 {
				size += " of " + formatBytes(lane.MaxBytes)
			}
			rows.add(cmp.Or(backlog.To, "(any)"), lane.Lane, lane.Messages, size, oldest(lane), lane.Delivered, lane.Skipped, lane.Dropped, lane.Rejected)
		}
	}
	return rows
}

func relayTable(backlogs []federation.Backlog) *table {
	rows := newTable("RELAYING TO", "FROM", "LANE", "MESSAGES", "SIZE", "OLDEST")
	for _, backlog := range backlogs {
		for _, lane := range backlog.Lanes {
			if lane.Messages > 0 {
				rows.add(backlog.To, lane.Origin, lane.Lane, lane.Messages, formatBytes(lane.Bytes), oldest(lane))
			}
		}
	}
	return rows
}

func arrivalsTable(arrivals []federation.Arrivals) *table {
	rows := newTable("ARRIVED FROM", "LANE", "RECEIVED", "DROPPED", "LOST")
	for _, a := range arrivals {
		rows.add(a.From, a.Lane, a.Received, a.Dropped, a.Lost)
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
