package scenario

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/simulations/internal/wan"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

var conditionKeys = []string{"rtt", "jitter", "loss", "reorder", "duplicate", "bandwidth", "buffer", "mtu"}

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
	var changes []func(*wan.Conditions)
	for _, key := range entry.Keys() {
		value := entry.Get(key)
		switch key {
		case "rtt":
			rtt := boundedDuration(value)
			changes = append(changes, func(c *wan.Conditions) { c.RTT = rtt })
		case "jitter":
			jitter := boundedDuration(value)
			changes = append(changes, func(c *wan.Conditions) { c.Jitter = jitter })
		case "buffer":
			buffer := boundedDuration(value)
			changes = append(changes, func(c *wan.Conditions) { c.Queue = buffer })
		case "loss":
			loss := share(value)
			changes = append(changes, func(c *wan.Conditions) { c.Loss = loss })
		case "reorder":
			reorder := share(value)
			changes = append(changes, func(c *wan.Conditions) { c.Reorder = reorder })
		case "duplicate":
			duplicate := share(value)
			changes = append(changes, func(c *wan.Conditions) { c.Duplicate = duplicate })
		case "mtu":
			mtu, _ := value.Int(576, 9000)
			changes = append(changes, func(c *wan.Conditions) { c.MTU = int(mtu) })
		case "bandwidth":
			bits, ok := value.Bandwidth()
			if ok && bits < 100 {
				value.Report("the bandwidth is below 100bit", "raise it, or use a [[fault]] to cut the link")
			}
			changes = append(changes, func(c *wan.Conditions) { c.BitsPerSecond = bits })
		}
	}
	if changes == nil {
		entry.Report("this changes nothing about the network", `add a condition such as rtt = "80ms" or loss = "1%"`)
	}
	return func(c *wan.Conditions) {
		for _, change := range changes {
			change(c)
		}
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
