package wan

import (
	"net"
	"time"
)

const (
	headerBytes = 28 // IPv4 and UDP

	// tick is the grain of arrival times. Packets that share one cost a single wake-up.
	tick = time.Millisecond

	// minimumQueuePackets keeps a very slow link from dropping every burst.
	minimumQueuePackets = 8
)

// path is the state of one direction between two hosts.
type path struct {
	conditions  Conditions
	generation  int
	busyUntil   time.Duration
	lastArrival time.Duration
	sentBytes   int64

	mapped   *net.UDPAddr // the sender's NAT mapping towards the receiver
	lastSent time.Duration
}

// send decides the fate of one packet. The caller holds the lock.
func (n *Network) send(from *Host, payload []byte, address *net.UDPAddr) {
	to := n.hostAt(address.IP)
	if to == nil {
		return
	}
	p := from.paths[to]
	if p == nil {
		p = &path{}
		from.paths[to] = p
	}
	if p.generation != n.generation {
		p.conditions, p.generation = n.conditions(from.name, to.name), n.generation
	}
	now, c, size := time.Since(n.start), &p.conditions, len(payload)+headerBytes
	source := from.source(p, now)
	p.sentBytes += int64(size)
	if c.Cut || size > c.MTU {
		return
	}
	departure, queued := p.transmit(size, now)
	if !queued || n.chance(c.Loss) || to.socket == nil || !to.accepts(from, address.Port, now) {
		return
	}
	arrival := departure + c.RTT/2
	if c.Jitter > 0 {
		arrival += time.Duration(n.random.Int64N(int64(c.Jitter)))
	}
	arrival = max(arrival, p.lastArrival)
	p.lastArrival = arrival
	if n.chance(c.Reorder) {
		arrival += tick + time.Duration(n.random.Int64N(int64(c.RTT/2+tick)))
	}
	arrival = (arrival + tick - 1) / tick * tick
	to.socket.file(payload, source, arrival, now)
	if n.chance(c.Duplicate) {
		to.socket.file(payload, source, arrival+tick, now)
	}
}

// transmit queues a packet for bandwidth and returns when its last bit leaves.
func (p *path) transmit(size int, now time.Duration) (departure time.Duration, queued bool) {
	c := &p.conditions
	if c.BitsPerSecond == 0 {
		return now, true
	}
	wire := func(bytes int) time.Duration {
		return time.Duration(int64(bytes) * 8 * int64(time.Second) / c.BitsPerSecond)
	}
	if waiting := p.busyUntil - now; waiting > c.Queue && waiting > wire(minimumQueuePackets*c.MTU) {
		return 0, false
	}
	p.busyUntil = max(p.busyUntil, now) + wire(size)
	return p.busyUntil, true
}

func (n *Network) chance(share float64) bool {
	return share > 0 && n.random.Float64() < share
}
