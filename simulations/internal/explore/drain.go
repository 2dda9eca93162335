package explore

import (
	"slices"

	"github.com/ferrymq/ferry/simulations/internal/wan"
)

// drain carries a measured drain time forward. Each link is taken to carry as many times more as the backlog behind it is
// larger, with all the bandwidth that its usual traffic leaves. The slowest link decides.
func (t *trial) drain(loads []siteLoad, measuredSeconds float64) float64 {
	held, growth := map[string]float64{}, map[string]float64{}
	var allHeld, allProjected float64
	for _, l := range loads {
		_, bytes, _, relayedBytes := l.waiting(t.length.Seconds())
		held[l.site], growth[l.site] = l.heldBytes, (bytes+relayedBytes)/l.heldBytes
		allHeld, allProjected = allHeld+l.heldBytes, allProjected+(bytes+relayedBytes)*t.weight(l.site)
	}
	reading := func(seconds float64) trafficReading {
		if i := slices.IndexFunc(t.traffic, func(r trafficReading) bool { return r.at.Seconds() >= seconds }); i >= 0 {
			return t.traffic[i]
		}
		return t.traffic[len(t.traffic)-1]
	}
	start, heal, end := t.traffic[0], reading(t.fault.End().Seconds()), reading(t.fault.End().Seconds()+measuredSeconds)
	paths, longest := wan.New(0), 0.0
	for _, rule := range t.WAN {
		paths.Add(rule)
	}
	for way, total := range end.bytes {
		link, linked := t.Topology.Link(way.From, way.To)
		if !linked || allHeld == 0 {
			continue
		}
		usual := float64(heal.bytes[way]-start.bytes[way]) / t.fault.For.Seconds()
		drained := float64(total-heal.bytes[way]) - usual*(end.at-heal.at).Seconds() - handshakeBytes
		behind, factor := held[way.From], growth[way.From]
		if drained > 2*behind { // it passes on what other sites held
			behind, factor = allHeld, allProjected/allHeld
		}
		if drained = min(drained, behind); drained <= 0 {
			continue
		}
		bits := paths.Conditions(way.From, way.To).BitsPerSecond
		if link.BitsPerSecond > 0 {
			bits = min(bits, link.BitsPerSecond)
		}
		longest = max(longest, drained*(factor-1)/(float64(bits)/8))
	}
	return measuredSeconds + longest
}

// handshakeBytes is about what a link that comes up sends before any message.
const handshakeBytes = 8 << 10
