package metrics

import "github.com/ferrymq/ferry/federation"

// writeReport writes what any site may know of one. Of a stale report it keeps the amounts, and says nothing of how things are now.
func writeReport(out writer, r federation.SiteReport) {
	out.gauge("disk_bytes", "The size of the data folder.")(float64(r.DiskBytes))
	out.gauge("parked_messages", "Messages that could not be placed, and wait for an operator.")(float64(r.Parked))
	writeBacklogs(out, r.Backlogs)
	writeQueues(out, r.Queues)
	if !r.Stale {
		writeLinks(out, r.Links)
	}
	t := r.Totals
	if t == nil { // the site runs an older release
		return
	}
	if t.FreeBytes != nil {
		out.gauge("disk_free_bytes", "What the disk can take before its reserve.")(float64(*t.FreeBytes))
	}
	out.counter("parked_dropped", "Parked messages that were dropped because their space was full.")(float64(t.ParkedDropped))
	out.gauge("queues_unlisted", "Queues that have no series of their own.")(float64(t.Queues - len(r.Queues)))
	writeQueueTotals(out, t)
	writeNetworkTotals(out, t)
	if !r.Stale {
		writeState(out, t)
		writeReplicas(out, t)
	}
}

func writeState(out writer, t *federation.Totals) {
	out.gauge("ready", readyHelp)(oneIf(!t.NotReady))
	out.gauge("disk_full", "1 while the disk is full or failing.")(oneIf(t.DiskFull))
	out.gauge("resident_bytes", "The memory that the process holds.")(float64(t.ResidentBytes))
	connections := out.gauge("connections", "Clients that are connected.", "protocol")
	for _, protocol := range []string{"amqp", "amqp10", "mqtt", "stomp", "http"} {
		connections(float64(t.Connections[protocol]), protocol)
	}
	limits := out.gauge("limit_used_ratio", "The greatest share of a limit that the node or any vhost uses.", "limit")
	for name, share := range t.LimitShares {
		limits(share, name)
	}
}
