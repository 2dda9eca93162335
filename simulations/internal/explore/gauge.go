package explore

import (
	"math"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology"
)

const (
	// stuckAfter tells a backlog from messages in flight.
	stuckAfter = 10 * time.Second
	// nearLimit is the share of a limit beyond which a backlog no longer shows how fast it grows.
	nearLimit = 0.9
)

// backlogName identifies a lane's messages for one destination, or with queue set, a queue that a shovel empties.
type backlogName struct{ origin, lane, to, queue string }

// backlog is the growth of one such list since the outage began, and the rules that end it.
type backlog struct {
	backlogName
	rules       topology.Backlog
	maxMessages float64 // 0: no limit

	messagesPerSecond, messageBytes float64
	heldBytes                       float64 // at the last reading
	grewAt                          time.Duration
	stuck                           bool
}

// read takes the size of the backlog some time into the outage. Its oldest message may be from before, if that
// was still on its way or awaited its receipt, and the growth then counts from there.
func (b *backlog) read(elapsed time.Duration, oldestSeconds float64, messages, bytes int64, stuck bool) {
	if float64(bytes) > b.heldBytes {
		b.grewAt = elapsed
	}
	b.heldBytes, b.stuck = float64(bytes), stuck
	limited := b.rules.MaxBytes > 0 && float64(bytes) >= nearLimit*float64(b.rules.MaxBytes) ||
		b.maxMessages > 0 && float64(messages) >= nearLimit*b.maxMessages || b.rules.MaxAge > 0 && elapsed > b.rules.MaxAge
	if messages > 0 && elapsed > 0 && (!limited || b.messagesPerSecond == 0) {
		b.messagesPerSecond, b.messageBytes = float64(messages)/max(elapsed.Seconds(), oldestSeconds), float64(bytes)/float64(messages)
	}
}

// capacity returns the most messages that its size limits allow.
func (b *backlog) capacity() float64 {
	most := math.Inf(1)
	if b.rules.MaxBytes > 0 {
		most = float64(b.rules.MaxBytes) / b.messageBytes
	}
	if b.maxMessages > 0 {
		most = min(most, b.maxMessages)
	}
	return most
}

// messages returns how many it holds after an outage of that many seconds.
func (b *backlog) messages(seconds float64) float64 {
	if b.rules.MaxAge > 0 {
		seconds = min(seconds, b.rules.MaxAge.Seconds())
	}
	return min(b.messagesPerSecond*seconds, b.capacity())
}

// siteGauge follows one site's disk and backlogs through the outage.
type siteGauge struct {
	site      string
	baseBytes int64 // on disk before it
	backlogs  map[backlogName]*backlog
	limits    []node.LimitStatus

	elapsed     time.Duration
	loggedBytes int64
	// The log's growth leaves out the intervals in which compaction shortened it.
	grownBytes, grownSeconds float64
}

func (g *siteGauge) read(n *network, elapsed time.Duration, status *node.Status, loggedBytes int64) {
	if loggedBytes >= g.loggedBytes {
		g.grownBytes += float64(loggedBytes - g.loggedBytes)
		g.grownSeconds += (elapsed - g.elapsed).Seconds()
	}
	g.elapsed, g.loggedBytes, g.limits = elapsed, loggedBytes, status.Limits
	for _, b := range g.backlogs {
		b.stuck = false
	}
	for _, lists := range [][]federation.Backlog{status.Backlogs, status.Relayed} {
		for _, list := range lists {
			for _, lane := range list.Lanes {
				name := backlogName{origin: lane.Origin, lane: lane.Lane, to: list.To}
				if g.backlogs[name] == nil {
					g.backlogs[name] = n.laneBacklog(name)
				}
				g.backlogs[name].read(elapsed, lane.OldestSeconds, lane.Messages, lane.Bytes, lane.Messages > 0 && lane.OldestSeconds >= stuckAfter.Seconds())
			}
		}
	}
	for _, queue := range status.Queues {
		if queue.Ready == 0 || queue.Consumers > 0 && queue.Ready < 3 {
			continue
		}
		name := backlogName{origin: g.site, queue: queue.Name}
		if g.backlogs[name] == nil {
			g.backlogs[name] = n.queueBacklog(name, queue.Vhost)
		}
		g.backlogs[name].read(elapsed, 0, int64(queue.Ready), queue.Bytes, queue.Ready > 1)
	}
}

func (n *network) laneBacklog(name backlogName) *backlog {
	b := &backlog{backlogName: name}
	for _, lane := range n.Topology.SiteConfig(name.origin).Lanes {
		if lane.Name == name.lane {
			b.rules = lane.Backlog
		}
	}
	if b.rules.KeepLatest {
		// It holds one message for each key, and has no more keys than the publishers that can feed it.
		for _, p := range n.Publishers {
			if p.Site == name.origin || n.indirect[p.Site] {
				b.maxMessages += float64(max(1, p.Keys))
			}
		}
	}
	return b
}

func (n *network) queueBacklog(name backlogName, vhost string) *backlog {
	b := &backlog{backlogName: name}
	for _, queue := range n.Topology.SiteConfig(name.origin).Queues {
		if queue.Name != name.queue || queue.Vhost != vhost {
			continue
		}
		b.rules.Overflow = queue.Overflow
		if queue.MaxBytes != nil {
			b.rules.MaxBytes = *queue.MaxBytes
		}
		if queue.MaxLength != nil {
			b.maxMessages = float64(*queue.MaxLength)
		}
		if queue.TTL != nil {
			b.rules.MaxAge = *queue.TTL
		}
	}
	return b
}
