package explore

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/ferrymq/ferry/simulations/internal/report"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// These follow "Disk space" in docs/internals/storage.md and "Flow control" in docs/internals/lane-protocol.md. A test compares the estimates with a full run.
const (
	entryBytes       = 100 // a message's own records in the log and its copy, beside its stored size
	indexBytes       = 24  // for each message in each list
	mostBallastBytes = 17 << 20
	leastRoomBytes   = 4 << 20 // for a store with no backlog
	mostRelayBytes   = 4 << 30
	slackBytes       = 1 << 20
	segmentBytes     = 32 << 20
	calmBytes        = 64 << 10 // written in a second

	marginShare    = 5                    // a fifth more is provided than is used, for the error of the estimate
	horizonSeconds = 10 * 365 * 24 * 3600 // what fills later than this is taken never to fill
)

// siteLoad is a site's growth during the outage, as if every site had published.
type siteLoad struct {
	*siteGauge
	stuck           []*backlog
	weight          func(origin string) float64
	heldBytes       float64 // at the end of the run's own outage, with only the representatives publishing
	loggedPerSecond float64
	relayBytes      float64 // the most that it holds for other sites; one flow gets a quarter
}

// siteLoads returns the sites at which something waits, sorted by name.
func (t *trial) siteLoads() []siteLoad {
	var loads []siteLoad
	for _, site := range slices.Sorted(maps.Keys(t.gauges)) {
		l := siteLoad{siteGauge: t.gauges[site], weight: func(origin string) float64 {
			if origin == site {
				return 1
			}
			return t.weight(origin)
		}}
		l.relayBytes = min(mostRelayBytes, float64(cmp.Or(t.Machines[site].DiskBytes, 2*mostRelayBytes))/2)
		weighted := 0.0
		for _, b := range l.backlogs {
			if b.stuck {
				if b.origin != site && b.grewAt < l.elapsed/2 {
					// The relay took these before the destination was known to be away, and is sent no more.
					b.maxMessages = b.heldBytes / b.messageBytes
				}
				l.stuck, l.heldBytes, weighted = append(l.stuck, b), l.heldBytes+b.heldBytes, weighted+b.heldBytes*l.weight(b.origin)
			}
		}
		if l.heldBytes == 0 {
			continue
		}
		// The log also takes what arrives and is consumed, and most of the sites that send that were silent.
		sent, all := 0.0, 0.0
		for _, p := range t.plan.Publishers {
			if p.Site == site || t.feeds[pair{p.Site, site}] && !t.isolates(site) && !t.isolates(p.Site) {
				bytes := p.PerSecond(t.Duration) * float64(p.SizeBytes+entryBytes)
				sent, all = sent+bytes, all+bytes*l.weight(p.Site)
			}
		}
		l.loggedPerSecond = l.grownBytes / max(1, l.grownSeconds) * max(weighted/l.heldBytes, all/max(sent, 1e-9))
		loads = append(loads, l)
	}
	return loads
}

// waiting returns the site's own backlog after so many seconds, and the copies that it holds for other sites.
func (l siteLoad) waiting(seconds float64) (messages, bytes, relayedMessages, relayedBytes float64) {
	for _, b := range l.stuck {
		if count := b.messages(seconds); b.origin == l.site {
			messages, bytes = messages+count, bytes+count*b.messageBytes
		} else {
			count = min(count, l.relayBytes/4/b.messageBytes) * l.weight(b.origin)
			relayedMessages, relayedBytes = relayedMessages+count, relayedBytes+count*b.messageBytes
		}
	}
	if relayedBytes > l.relayBytes {
		relayedMessages, relayedBytes = relayedMessages*l.relayBytes/relayedBytes, l.relayBytes
	}
	return messages, bytes, relayedMessages, relayedBytes
}

// diskBytes returns the size of the data folder: all that was logged, or the most that compaction would leave if that is less.
func (l siteLoad) diskBytes(seconds, messages, bytes, mostLogged float64) float64 {
	return float64(l.baseBytes) + min(l.loggedPerSecond*seconds, mostLogged) + messages*indexBytes + min(bytes/4, mostBallastBytes)
}

// usedBytes is what a disk with room to spare holds after so many seconds.
func (l siteLoad) usedBytes(seconds float64) float64 {
	messages, bytes, relayedMessages, relayedBytes := l.waiting(seconds)
	messages, bytes = messages+relayedMessages, bytes+relayedBytes
	live, slack := bytes+messages*entryBytes, float64(slackBytes)
	if l.loggedPerSecond > calmBytes {
		slack = 2 * segmentBytes
	}
	return l.diskBytes(seconds, messages, bytes, 2*live+slack+min(live, segmentBytes))
}

// neededBytes is what a disk that is nearly full holds. It keeps little garbage, and takes no more copies for other sites.
func (l siteLoad) neededBytes(seconds float64) float64 {
	messages, bytes, _, _ := l.waiting(seconds)
	return l.diskBytes(seconds, messages, bytes, (bytes+messages*entryBytes)*9/8)
}

// capacity returns the disk that each site uses, the largest first, and the limits in the order in which they are reached.
func (t *trial) capacity(loads []siteLoad, measured []report.Site) ([]report.Disk, []report.Full) {
	disks, limits := []report.Disk{}, []report.Full{}
	for _, l := range loads {
		messages, bytes, _, relayedBytes := l.waiting(t.length.Seconds())
		if bytes == 0 && relayedBytes < slackBytes {
			continue // a few relayed messages make no difference to a disk
		}
		disk := report.Disk{
			Sites: t.standsFor[l.site], BacklogMessages: int64(messages + 0.5), BacklogBytes: int64(bytes), RelayedBytes: int64(relayedBytes),
			UsedBytes: int64(l.usedBytes(t.length.Seconds())),
		}
		if !t.estimates() {
			disk.UsedBytes = measured[slices.Index(t.names, l.site)].PeakDiskBytes
		}
		// The reserve depends on the size of the disk, so the size is raised until it covers its own reserve.
		for room := max(leastRoomBytes, disk.UsedBytes+disk.UsedBytes/marginShare); disk.ProvideBytes < room+store.ReserveBytes(max(1, disk.ProvideBytes)); {
			disk.ProvideBytes = room + store.ReserveBytes(max(1, disk.ProvideBytes))
		}
		disks = append(disks, disk)
		for _, limit := range l.fullTimes(t.Machines[l.site].DiskBytes) {
			limit.Sites = disk.Sites
			limits = append(limits, limit)
		}
	}
	slices.SortStableFunc(disks, func(a, b report.Disk) int { return cmp.Compare(b.UsedBytes, a.UsedBytes) })
	slices.SortFunc(limits, func(a, b report.Full) int {
		return cmp.Or(cmp.Compare(a.FullSeconds, b.FullSeconds), cmp.Compare(a.Sites[0], b.Sites[0]), cmp.Compare(a.Name, b.Name))
	})
	return disks, limits
}

var overflowEffects = map[topology.Overflow]string{
	topology.Block: "publishers block", topology.Reject: "new messages are refused", topology.DropOldest: "the oldest messages are dropped",
}

// fullTimes returns every limit of the site that a long enough outage reaches.
func (l siteLoad) fullTimes(diskBytes int64) (limits []report.Full) {
	add := func(name, then string, reached func(seconds float64) bool) {
		if seconds := sort.Search(horizonSeconds, func(s int) bool { return reached(float64(s)) }); seconds < horizonSeconds {
			limits = append(limits, report.Full{Name: name, Then: then, FullSeconds: float64(seconds)})
		}
	}
	for _, b := range l.stuck {
		if b.origin != l.site {
			continue
		}
		name := "backlog " + b.lane + " for " + cmp.Or(b.to, "any site")
		if b.queue != "" {
			name = "queue " + b.queue
		}
		// Having one message for every key is no limit.
		if !b.rules.KeepLatest || b.capacity() < b.maxMessages {
			add(name, overflowEffects[b.rules.Overflow], func(seconds float64) bool { return b.messages(seconds) >= b.capacity() })
		}
		if age := b.rules.MaxAge.Seconds(); age > 0 && (b.rules.Overflow != topology.DropOldest || b.messages(age) < b.capacity()) {
			add(name, "messages expire", func(seconds float64) bool { return seconds >= b.rules.MaxAge.Seconds() })
		}
	}
	if diskBytes > 0 {
		add("disk", overflowEffects[topology.Block], func(seconds float64) bool {
			return l.neededBytes(seconds) >= float64(diskBytes-store.ReserveBytes(diskBytes))
		})
	}
	_, ownBytes, _, _ := l.waiting(l.elapsed.Seconds())
	for _, limit := range l.limits {
		if limit.Name != "disk" || limit.Source == "default" || limit.Limit <= 0 || ownBytes == 0 {
			continue
		}
		name := "disk limit"
		if limit.Vhost != "" {
			name += " of vhost " + limit.Vhost
		}
		add(name, overflowEffects[topology.Block], func(seconds float64) bool {
			_, bytes, _, _ := l.waiting(seconds)
			return bytes*min(1, limit.Used/ownBytes) >= limit.Limit
		})
	}
	return limits
}
