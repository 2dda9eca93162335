package scenario

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/simulations/internal/wan"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

var conditionKeys = []string{"rtt", "jitter", "loss", "reorder", "duplicate", "bandwidth", "buffer", "mtu", "udp", "tcp", "udp_mtu", "udp_bandwidth"}

func (r *reader) readWAN(entry tomlfile.Value) {
	if !entry.Table(slices.Concat([]string{"between", "from", "to"}, conditionKeys)...) {
		return
	}
	rule := wan.Rule{Change: readConditions(entry)}
	if between := entry.Get("between"); between.Exists() {
		if entry.Get("from").Exists() || entry.Get("to").Exists() {
			between.Report("between cannot be used with from or to", "keep between for both directions, or from and to for one")
		}
		a, b, _ := r.pair(between, "")
		rule.Applies = bothWays(a, b)
	} else {
		rule.Applies = oneWay(r.sitesOrAll(entry.Get("from")), r.sitesOrAll(entry.Get("to")))
	}
	r.WAN = append(r.WAN, rule)
}

// readConditions returns a change to just those conditions that the entry names.
func readConditions(entry tomlfile.Value) func(*wan.Conditions) {
	named := func(key string) bool { return entry.Get(key).Exists() }
	if !slices.ContainsFunc(conditionKeys, named) {
		entry.Report("this changes nothing about the network", `add a condition such as rtt = "80ms" or loss = "1%"`)
	}
	mtu, _ := entry.Get("mtu").Int(576, 9000)
	udpMTU, _ := entry.Get("udp_mtu").Int(100, 9000)
	udp, _ := entry.Get("udp").Bool()
	tcp, _ := entry.Get("tcp").Bool()
	given := wan.Conditions{
		RTT: boundedDuration(entry.Get("rtt")), Jitter: boundedDuration(entry.Get("jitter")), Queue: boundedDuration(entry.Get("buffer")),
		Loss: share(entry.Get("loss")), Reorder: share(entry.Get("reorder")), Duplicate: share(entry.Get("duplicate")),
		MTU: int(mtu), BitsPerSecond: bandwidth(entry.Get("bandwidth")),
		BlockUDP: !udp, BlockTCP: !tcp, UDPMTU: int(udpMTU), UDPBitsPerSecond: bandwidth(entry.Get("udp_bandwidth")),
	}
	keys := entry.Keys()
	return func(c *wan.Conditions) {
		override(keys, "rtt", &c.RTT, given.RTT)
		override(keys, "jitter", &c.Jitter, given.Jitter)
		override(keys, "buffer", &c.Queue, given.Queue)
		override(keys, "loss", &c.Loss, given.Loss)
		override(keys, "reorder", &c.Reorder, given.Reorder)
		override(keys, "duplicate", &c.Duplicate, given.Duplicate)
		override(keys, "mtu", &c.MTU, given.MTU)
		override(keys, "bandwidth", &c.BitsPerSecond, given.BitsPerSecond)
		override(keys, "udp", &c.BlockUDP, given.BlockUDP)
		override(keys, "tcp", &c.BlockTCP, given.BlockTCP)
		override(keys, "udp_mtu", &c.UDPMTU, given.UDPMTU)
		override(keys, "udp_bandwidth", &c.UDPBitsPerSecond, given.UDPBitsPerSecond)
	}
}

func bandwidth(value tomlfile.Value) int64 {
	bits, ok := value.Bandwidth()
	if ok && bits < 100 {
		value.Report("the bandwidth is below 100bit", "raise it, or use a [[fault]] to cut the link")
	}
	return bits
}

func override[T any](keys []string, key string, field *T, value T) {
	if slices.Contains(keys, key) {
		*field = value
	}
}

func (r *reader) readMachine(entry tomlfile.Value) {
	if !entry.Table("at", "nat", "nat_timeout", "disk", "fsync") {
		return
	}
	nat, setsNAT := entry.Get("nat").Bool()
	timeout := positiveDuration(entry.Get("nat_timeout"))
	if setsNAT && !nat && timeout > 0 {
		entry.Get("nat_timeout").Report("nat_timeout has no effect with nat = false", "remove one of them")
	}
	diskBytes, setsDisk := entry.Get("disk").Size()
	syncLatency := boundedDuration(entry.Get("fsync"))
	for _, site := range r.sitesOrAll(entry.Get("at")) {
		machine := r.Machines[site]
		if nat && r.Replicas(site) != nil {
			entry.Get("nat").Report(site+" has replicas, which must be able to dial each other", `leave it out of "at"`)
		}
		switch {
		case setsNAT && !nat:
			machine.NATTimeout = 0
		case nat || machine.NATTimeout > 0:
			machine.NATTimeout = cmp.Or(timeout, machine.NATTimeout, defaultNATTimeout)
		}
		if setsDisk {
			machine.DiskBytes = diskBytes
		}
		if entry.Get("fsync").Exists() {
			machine.SyncLatency = syncLatency
		}
		r.Machines[site] = machine
	}
}
