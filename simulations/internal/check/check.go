// Package check judges a run. What arrived comes from the journal and what should
// have from the oracle; the broker's own figures are only ever claims to be tested.
package check

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

const maxExamples = 5

// Pair names the two ends of a backlog.
type Pair struct{ From, To string }

// Claims are what the nodes reported once the queues had been read out.
type Claims struct {
	Backlogs map[Pair]int64
	Parked   map[string]int64 // by site
	// ParkedDropped were parked, and then made room for others.
	ParkedDropped map[string]int64
	// CatchUpMissed is by site, and sums what each has reported during the run, since a later restore takes the count away.
	CatchUpMissed map[string]int64
	// DroppedAtOrigin and DroppedAtDestination count the same drops, as each end reports them.
	DroppedAtOrigin, DroppedAtDestination map[Pair]int64
	Delayed                               map[oracle.Place]int64
	DroppedInQueue                        map[oracle.Place]int64
	// DamagedQueued is by site. DamagedOnLanes is as the origin reports it, which it does once the destination has.
	DamagedQueued  map[string]int64
	DamagedOnLanes map[Pair]int64
	// These are by site: messages that wait for a jq program, and that drop-oldest took before it ran.
	AwaitingProgram, DroppedBeforeProgram map[string]int64
}

// Ending is the state in which a run ended.
type Ending struct {
	At          time.Duration
	FaultStands bool // some fault may still keep messages from moving
	Settled     bool // every backlog was empty before the readout
	Claims      Claims
	// Retired are the sites that the last topology leaves out, and Filled those whose disk was ever seen to be full.
	Retired, Filled map[string]bool

	// Audit is the network's own, or nil. Reaches are the sites that it must have asked, of those Declared.
	Audit             *federation.Audit
	Reaches, Declared map[string]bool
	Assurances        []Assurance
}

// Totals count publishes (the first six) or copies, one for each message and queue.
type Totals struct {
	Confirmed   int64 `json:"confirmed"`
	Unconfirmed int64 `json:"unconfirmed"`
	Nacked      int64 `json:"nacked"`
	Skipped     int64 `json:"skipped"`
	Blocked     int64 `json:"blocked"`

	Resent int64 `json:"resent"` // for "dedupe" to drop

	// Each copy of a confirmed message is in exactly one of these six. A program's outputs have copies of their own.
	Transformed int64 `json:"transformed"`
	Delivered   int64 `json:"delivered"`
	Held        int64 `json:"held"`
	Dropped     int64 `json:"dropped"`
	Wiped       int64 `json:"wiped"`
	Lost        int64 `json:"lost"`

	Parked       int64 `json:"parked"` // among those held
	Duplicated   int64 `json:"duplicated"`
	Reordered    int64 `json:"reordered"`
	Misdelivered int64 `json:"misdelivered"`
	Corrupted    int64 `json:"corrupted"`
	Redelivered  int64 `json:"redelivered"` // repeats that a break or a wipe excuses
}

// Failure is one broken promise or expectation.
type Failure struct {
	Check    string   `json:"check"`
	Message  string   `json:"message"`
	Examples []string `json:"examples,omitempty"`
}

// Delivery is the first copy of a confirmed message at a consumer.
type Delivery struct {
	Queue               oracle.Place
	Sent, Confirmed, At time.Duration
	Prompt              bool
}

// Verdict is what became of the messages.
type Verdict struct {
	Totals     Totals
	DroppedBy  map[string]int64 // by rule
	Failures   []Failure
	Deliveries []Delivery
	Transforms []Transform
}

// tally gathers the cases of one kind of failure.
type tally struct {
	count    int64
	examples []string
}

func (t *tally) add(describe func() string) {
	if t.count++; len(t.examples) < maxExamples {
		t.examples = append(t.examples, describe())
	}
}

// failures returns no failure or one. The message has one %d, for the count.
func (t *tally) failures(check, message string) []Failure {
	if t.count == 0 {
		return nil
	}
	return []Failure{{check, fmt.Sprintf(message, t.count), t.examples}}
}

// checker holds the state of one call of Messages.
type checker struct {
	*history
	forecaster *forecaster
	verdict    Verdict

	messages []messageState
	firsts   []*oracle.End // by arrival: where it was rightly the first copy
	progress map[route][]sighting
	offers   map[stopName]*offers

	shared   map[oracle.Place]bool
	outgrown map[string]map[int]bool // by origin: the messages put down to its count of CatchUpMissed

	lost, duplicated, reordered, misdelivered, corrupted, unmoved tally
}

// Messages accounts for every message in a finished journal.
func Messages(j *journal.Journal, ending Ending) (Verdict, error) {
	past := &history{j, ending}
	c := &checker{
		history: past, forecaster: newForecaster(past), verdict: Verdict{DroppedBy: map[string]int64{}},
		progress: map[route][]sighting{}, offers: map[stopName]*offers{},
		messages: make([]messageState, len(j.Messages)), shared: map[oracle.Place]bool{},
		outgrown: map[string]map[int]bool{},
	}
	mistransformed := c.checkRuns()
	c.firsts = make([]*oracle.End, len(j.Arrivals))
	c.addSelfDeletions()
	c.indexNacks()
	inferred, leaked := c.checkTransactions()
	if err := c.matchAll(); err != nil {
		return Verdict{}, err
	}
	c.checkOrder()
	repeated := c.checkDeliveries()
	parked, misparked := c.accountForUnrouted()
	c.explainMissing(parked)
	c.checkBindings()

	totals := &c.verdict.Totals
	totals.Confirmed, totals.Unconfirmed = totals.Confirmed-inferred, totals.Unconfirmed+inferred
	totals.Blocked, totals.Skipped, totals.Resent = int64(j.Blocked), int64(j.Skipped), int64(j.Resent)
	totals.Lost, totals.Duplicated, totals.Reordered = totals.Lost+c.lost.count, c.duplicated.count, c.reordered.count
	totals.Misdelivered, totals.Corrupted = c.misdelivered.count, c.corrupted.count
	for _, failures := range [][]Failure{
		c.lost.failures("lost", "confirmed messages neither delivered, held nor dropped under a rule: %d"),
		c.duplicated.failures("duplicated", "messages that arrived more than once: %d"),
		c.reordered.failures("reordered", "messages that arrived after a later one: %d"),
		c.misdelivered.failures("misdelivered", "messages that arrived where they should not: %d"),
		c.corrupted.failures("corrupted", "deliveries that differ from anything published: %d"),
		c.unmoved.failures("drained", "messages that a shovel left in its source queue: %d"),
		c.auditBacklogDrops(),
		c.auditQueueDrops(),
		misparked, leaked, repeated, mistransformed,
		c.checkAudit(),
		c.checkStalls(),
		(&valueChecker{past}).checkRetained(),
		c.checkQueueOptions(),
	} {
		c.verdict.Failures = append(c.verdict.Failures, failures...)
	}
	c.leaveOutPrograms()
	return c.verdict, nil
}
