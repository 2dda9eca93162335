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

	// udpBurstBytes is what a throttle lets through at once: enough for a handshake.
	udpBurstBytes = 16 << 10
)

// path is the state of one direction between two hosts.
type path struct {
	conditions  Conditions
	generation  int
	busyUntil   time.Duration
	lastArrival time.Duration
	sentBytes   int64
	segments    []delivery

	sentPackets, carriedPackets int64

	udpBytes float64 // what the throttle has passed and not yet earned back
	udpAt    time.Duration

	mapped   *net.UDPAddr // the sender's NAT mapping towards the receiver
	lastSent time.Duration
}

// path needs the lock.
func (n *Network) path(from, to *Host) *path {
	p := from.paths[to]
	if p == nil {
		p = &path{}
		from.paths[to] = p
	}
	if p.generation != n.generation {
		p.conditions, p.generation = n.between(from, to), n.generation
	}
	return p
}

// send decides the fate of one UDP packet. The caller holds the lock.
func (n *Network) send(from *Host, payload []byte, address *net.UDPAddr) error {
	to := n.hostAt(address.IP)
	if to == nil {
		return nil
	}
	p := n.path(from, to)
	now, c, size := time.Since(n.start), &p.conditions, len(payload)+headerBytes
	source := from.source(p, now)
	p.sentBytes += int64(size)
	p.sentPackets++
	if !c.PassesUDP(size) || p.throttled(size, now) {
		return c.SendError
	}
	arrival, arrives := n.carry(p, size, now)
	if !arrives || to.socket == nil || !to.accepts(from, address.Port, now) {
		return nil
	}
	if n.chance(c.Reorder) {
		arrival += tick + time.Duration(n.random.Int64N(int64(c.RTT/2+tick)))
	}
	arrival = onTick(arrival)
	to.socket.file(payload, source, arrival, now)
	if n.chance(c.Duplicate) {
		to.socket.file(payload, source, arrival+tick, now)
	}
	return nil
}

func onTick(at time.Duration) time.Duration { return (at + tick - 1) / tick * tick }

// PassesUDP reports whether a UDP packet of this size, with its headers, can cross.
func (c *Conditions) PassesUDP(size int) bool {
	return !c.Cut && !c.BlockUDP && size <= c.MTU && (c.UDPMTU == 0 || size <= c.UDPMTU)
}

func (p *path) throttled(size int, now time.Duration) bool {
	rate := p.conditions.UDPBitsPerSecond
	if rate == 0 {
		return false
	}
	p.udpBytes, p.udpAt = max(0, p.udpBytes-(now-p.udpAt).Seconds()*float64(rate)/8), now
	if p.udpBytes+float64(size) > udpBurstBytes {
		return true
	}
	p.udpBytes += float64(size)
	return false
}

// carry gives a packet of any kind its share of bandwidth, loss and delay.
func (n *Network) carry(p *path, size int, now time.Duration) (arrival time.Duration, arrives bool) {
	c := &p.conditions
	departure, queued := p.transmit(size, now)
	if !queued || n.chance(c.Loss) {
		return 0, false
	}
	p.carriedPackets++
	arrival = departure + c.RTT/2
	if c.Jitter > 0 {
		arrival += time.Duration(n.random.Int64N(int64(c.Jitter)))
	}
	p.lastArrival = max(arrival, p.lastArrival)
	return p.lastArrival, true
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
