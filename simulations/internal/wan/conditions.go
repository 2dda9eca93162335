package wan

import "time"

// Conditions describe one direction between two sites.
type Conditions struct {
	RTT           time.Duration // a packet takes half of it
	Jitter        time.Duration // up to this much more delay, without reordering
	Loss          float64       // share of packets lost
	Reorder       float64       // share of packets that later ones overtake
	Duplicate     float64       // share of packets that arrive twice
	BitsPerSecond int64         // 0: unlimited
	Queue         time.Duration // how much may wait for bandwidth before packets are dropped
	MTU           int           // larger IP packets vanish
	Cut           bool          // nothing passes

	BlockUDP, BlockTCP bool
	UDPMTU             int   // if set, larger IP packets vanish if they are UDP
	UDPBitsPerSecond   int64 // if set, UDP beyond this rate vanishes
	// SendError, if set, is what the sender's socket returns for UDP that is blocked, too large or beyond
	// that rate, as when the firewall that drops it is on the sender's own machine.
	SendError error
}

// defaultConditions hold wherever no rule says otherwise.
var defaultConditions = Conditions{
	RTT:           40 * time.Millisecond,
	BitsPerSecond: 100_000_000,
	Queue:         250 * time.Millisecond,
	MTU:           1500,
}

// localConditions hold between the replicas of one site, which no rule about sites applies to.
var localConditions = Conditions{RTT: time.Millisecond, BitsPerSecond: 1_000_000_000, Queue: 250 * time.Millisecond, MTU: 1500}

// Rule changes the conditions of the directions that it applies to.
// Later rules see, and may override, the work of earlier ones.
type Rule struct {
	Applies func(from, to string) bool
	Change  func(*Conditions)

	hosts func(from, to *Host) bool // in place of Applies
}

// Cut returns a rule that lets nothing pass where it applies.
func Cut(applies func(from, to string) bool) Rule {
	return Rule{Applies: applies, Change: func(c *Conditions) { c.Cut = true }}
}

// CutHosts is Cut for single machines of a site.
func CutHosts(applies func(from, to *Host) bool) Rule {
	rule := Cut(nil)
	rule.hosts = applies
	return rule
}
