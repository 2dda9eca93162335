package oracle

import (
	"cmp"
	"slices"
	"time"
)

// Place is a queue or an exchange at one site.
type Place struct{ Site, Vhost, Name string }

func (p Place) String() string {
	if p.Vhost == "/" {
		return p.Name + " at " + p.Site
	}
	return p.Name + " in " + p.Vhost + " at " + p.Site
}

func comparePlaces(a, b Place) int {
	return cmp.Or(cmp.Compare(a.Site, b.Site), cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Name, b.Name))
}

// Limits are the rules of a backlog or a queue. Zero means no limit.
type Limits struct {
	MaxAge              time.Duration
	MaxBytes, MaxLength int64
	DropOldest          bool
	KeepLatest          bool
	HoldsNothing        bool // its length or its bytes are limited to zero
	// AnyOrder says that DropOldest may give up a message because of older ones too.
	AnyOrder bool
	// Deliveries is how often a queue hands a message out before it gives it up.
	Deliveries int64
	// Rejects says that a consumer of the queue rejects messages like this one.
	Rejects bool
}

// Drops reports whether the rules ever give up a confirmed message.
func (l Limits) Drops() bool {
	return l.MaxAge > 0 || l.KeepLatest || l.Deliveries > 0 || l.Rejects || l.DropOldest && (l.HoldsNothing || l.MaxBytes+l.MaxLength > 0)
}

// Stop is somewhere that a message waits on its way: a backlog or a queue.
type Stop struct {
	Site   string // holds the message
	Lane   string // for a backlog, its rule
	To     string // for a backlog, its destination
	Queue  Place  // for a queue
	Limits Limits
	// DeadLetter marks a queue that the message leaves only because of its limits, and not as a drop.
	DeadLetter bool
	// Parks marks a queue whose dead letters have nowhere to go, so that its site must park them.
	Parks bool

	Priority   int64         // of the message, as far as the queue tells priorities apart
	Delay      time.Duration // from the publish, before the queue may hand the message out
	Durability string        // of a queue that a crash may take it from: "relaxed" or "transient"
}

// End is one queue where a message may come to rest, and the way there.
type End struct {
	Place Place // zero where a shovel leads to no queue
	Stops []Stop
	// Shared marks a federated queue: order is not kept, and Stops lists all
	// those that the message might have passed.
	Shared bool
	// Unordered marks a way with a choice of sites on it.
	Unordered bool
	// ByKey marks a way on which the routing key chose a site. Order is kept only among the messages of one key.
	ByKey bool
	// Shovelled marks a queue that a shovel should empty.
	Shovelled bool
	// ByShovel marks a queue that a shovel fills, so that its absence parks the message.
	ByShovel bool
	// Handovers are the connections to outside brokers on the way, over which delivery is at least once.
	Handovers []Handover
}

// Target is one copy of a message, which must reach exactly one of its ends.
type Target []End

// Outcome is one right result of a publish: all its targets, once each.
type Outcome []Target

// Expectation is everything that may rightly follow from a publish.
type Expectation struct {
	// Outcomes has several entries only where a shovel or dead-lettering leads
	// on to more than one queue.
	Outcomes []Outcome
	// Backlogs are all those that the message may enter, also where no queue wants it.
	Backlogs []Stop
	// Crossings are all the backlogs, whether they can drop or not, once for each way into them.
	Crossings []Stop
	Parking   Parking
	Entrances []Entrance
}

// maxOutcomes bounds the product of choices.
const maxOutcomes = 4096

// both returns the outcomes in which one of a and one of b happen.
func both(a, b []Outcome) []Outcome {
	var product []Outcome
	for _, first := range a {
		for _, second := range b {
			if len(product) <= maxOutcomes {
				product = append(product, slices.Concat(first, second))
			}
		}
	}
	return product
}

// either folds the alternatives that are a single copy into one target with several ends.
func either(alternatives []Outcome) []Outcome {
	var single Target
	var rest []Outcome
	for _, outcome := range alternatives {
		if len(outcome) == 1 {
			single = append(single, outcome[0]...)
		} else {
			rest = append(rest, outcome)
		}
	}
	if single != nil {
		rest = append(rest, Outcome{single})
	}
	return rest
}
