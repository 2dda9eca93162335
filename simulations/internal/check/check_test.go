package check

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/topology"
)

// network federates exchange x from a to queue q at b. Site r is just a relay.
const network = `network = "test"
site.a = {}
site.b = {}
site.r.address = "r.example:1"
exchange = [{ name = "x", type = "topic" }, { name = "dead", type = "fanout" }]
[[queue]]
name = "graveyard"
bind = [{ exchange = "dead" }]
[[queue]]
name = "out"
[[queue]]
name = "q"
at = ["b", "r"]
bind = [{ exchange = "x" }]
QUEUE
[[federation]]
exchange = "x"
from = "a"
to = "b"
RULE
`

var aToB = Pair{"a", "b"}

// run is a made-up history: message n is sent from a at minute n, with one key.
type run struct {
	*journal.Journal
	Ending
}

func judge(t *testing.T, queue, rule string) *oracle.Oracle {
	parsed, problems := topology.Parse("test", []byte(strings.NewReplacer("QUEUE", queue, "RULE", rule).Replace(network)))
	if parsed == nil {
		t.Fatal(problems)
	}
	o, err := oracle.New(parsed)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func newRun(o *oracle.Oracle) *run {
	r := &run{Journal: journal.New(o), Ending: Ending{At: time.Hour, Settled: true}}
	publish := &oracle.Publish{Site: "a", Vhost: "/", Exchange: "x", Key: "k"}
	for n := range 3 {
		at := time.Duration(n) * time.Minute
		r.Messages = append(r.Messages, journal.Message{Publish: publish, Size: 1000, Sent: at, Confirmed: at})
	}
	return r
}

// arrive delivers messages to q at b, from minute 10 on, and returns the last arrival.
func (r *run) arrive(ids ...int) *journal.Arrival {
	for _, id := range ids {
		at := time.Duration(10+len(r.Arrivals)) * time.Minute
		r.Arrivals = append(r.Arrivals, journal.Arrival{Message: id, Connection: 1, Place: oracle.Place{Site: "b", Vhost: "/", Name: "q"}, At: at})
	}
	return &r.Arrivals[len(r.Arrivals)-1]
}

func (r *run) claimDrops(atOrigin, atDestination int64) {
	r.Claims.DroppedAtOrigin, r.Claims.DroppedAtDestination = map[Pair]int64{aToB: atOrigin}, map[Pair]int64{aToB: atDestination}
}

func (r *run) wipe(site string) { r.Wipes = []journal.Span{{Site: site, From: 5 * time.Minute}} }

func (r *run) sendToShovel() {
	for i := range r.Messages {
		r.Messages[i].Publish = &oracle.Publish{Site: "a", Vhost: "/", Key: "out"}
	}
}

func (r *run) deleteQueue() {
	r.Deletions = []journal.Deletion{{Queue: oracle.Place{Site: "b", Vhost: "/", Name: "q"}, To: 5 * time.Minute}}
}

func checksOf(failures []Failure) string {
	var names []string
	for _, failure := range failures {
		names = append(names, failure.Check)
	}
	return strings.Join(slices.Compact(names), " ")
}

func TestPlantedFaultsAreCaughtAndExcusesHold(t *testing.T) {
	const (
		mistyped = `keys = ["other"]`
		latest   = `backlog = { keep = "latest" }`
		shovel   = "[[shovel]]\nfrom = { site = \"a\", queue = \"out\" }\nto = { site = [\"b\", \"r\"], queue = \"q\" }"
		shared   = "[[federation]]\nqueue = \"q\"\nacross = [\"b\", \"r\"]"
	)
	oldest := func(limit string) string {
		return `backlog = { max_bytes = "` + limit + `", overflow = "drop-oldest" }`
	}
	twoDropped := func(r *run) { r.arrive(2); r.claimDrops(2, 2) }
	twoDroppedInQueue := func(r *run) { r.Claims.DroppedInQueue = map[oracle.Place]int64{r.arrive(2).Place: 2} }
	deadLettered := func(r *run) { r.arrive(0, 1, 2).Place.Name = "graveyard" }
	repeat := func(r *run, flagged bool) { a := r.arrive(0, 1, 2, 2); a.Redelivered, a.Connection = flagged, 2 }
	for _, test := range []struct {
		name, queue, rule string
		history           func(*run)
		want              string
	}{
		{name: "all well", history: func(r *run) { r.arrive(0, 1, 2) }},
		{name: "hole", history: func(r *run) { r.arrive(0, 2) }, want: "lost"},
		{name: "unconfirmed need not arrive", history: func(r *run) { r.Messages[1].Confirmed = journal.Never; r.arrive(0, 2) }},
		{name: "unconfirmed twice", history: func(r *run) { r.Messages[1].Confirmed = journal.Never; r.arrive(0, 1, 1, 2) }, want: "duplicated"},
		{name: "swapped", history: func(r *run) { r.arrive(0, 2, 1) }, want: "reordered"},
		{name: "wrong site", history: func(r *run) { r.arrive(0, 1, 2, 2).Place.Site = "r" }, want: "misdelivered"},
		{name: "wrong body", history: func(r *run) { r.arrive(0, 1, 2).Checksum++ }, want: "corrupted"},
		{name: "invented", history: func(r *run) { r.arrive(0, 1, 2, -1) }, want: "corrupted"},

		{name: "repeat with only a flag", history: func(r *run) { repeat(r, true) }, want: "duplicated"},
		{name: "repeat with only a break", history: func(r *run) { repeat(r, false); r.Broken[1] = 12 * time.Minute }, want: "duplicated"},
		{name: "repeat with both", history: func(r *run) { repeat(r, true); r.Broken[1] = 12 * time.Minute }},
		{name: "repeat after a crash", history: func(r *run) { repeat(r, true); r.Crashes = []journal.Span{{Site: "b", From: 12 * time.Minute}} }},
		{name: "crash before the first copy", history: func(r *run) { repeat(r, true); r.Crashes = []journal.Span{{Site: "b"}} }, want: "duplicated"},

		{name: "backlog covers", history: func(r *run) { r.arrive(0); r.FaultStands, r.Claims.Backlogs = true, map[Pair]int64{aToB: 2} }},
		{name: "backlog too small", history: func(r *run) { r.arrive(0); r.FaultStands, r.Claims.Backlogs = true, map[Pair]int64{aToB: 1} }, want: "lost"},
		{name: "backlog cannot cover a hole", history: func(r *run) { r.arrive(0, 2); r.FaultStands, r.Claims.Backlogs = true, map[Pair]int64{aToB: 1} }, want: "lost"},
		{name: "backlog without a fault", history: func(r *run) { r.arrive(0); r.Claims.Backlogs = map[Pair]int64{aToB: 2} }, want: "lost"},

		{name: "conflated", rule: latest, history: twoDropped},
		{name: "newest conflated", rule: latest, history: func(r *run) { r.arrive(0, 1) }, want: "lost"},
		{name: "drop not counted", rule: latest, history: func(r *run) { r.arrive(2); r.claimDrops(1, 1) }, want: "drop-counts"},
		{name: "ends disagree", rule: latest, history: func(r *run) { r.arrive(2); r.claimDrops(2, 0) }, want: "drop-counts"},
		{name: "drop invented", rule: latest, history: func(r *run) { r.arrive(0, 1, 2); r.claimDrops(1, 1) }, want: "drop-counts"},
		{name: "drop without a rule", history: twoDropped, want: "lost drop-counts"},
		{name: "old enough", rule: `backlog = { max_age = "9m" }`, history: twoDropped},
		{name: "too young", rule: `backlog = { max_age = "10m" }`, history: twoDropped, want: "lost"},
		{name: "overflowed", rule: oldest("1500B"), history: twoDropped},
		{name: "had room", rule: oldest("5000B"), history: twoDropped, want: "lost"},
		{name: "queue overflowed", queue: "max_length = 1\noverflow = \"drop-oldest\"", history: twoDroppedInQueue},
		{name: "queue may not drop", queue: "max_length = 1", history: func(r *run) { r.arrive(2) }, want: "lost"},
		{name: "expired", queue: `ttl = "1m"`, history: twoDroppedInQueue},
		{name: "expiry not counted", queue: `ttl = "1m"`, history: func(r *run) { r.arrive(2) }, want: "drop-counts"},
		{name: "dead-lettered", queue: "ttl = \"1m\"\ndead_letter = \"dead\"", history: deadLettered},
		{name: "dead-lettered early", queue: "ttl = \"1h\"\ndead_letter = \"dead\"", history: deadLettered, want: "misdelivered"},
		{name: "dead letter missing", queue: "ttl = \"1m\"\ndead_letter = \"dead\"", history: func(r *run) { r.arrive(2) }, want: "lost"},

		{name: "origin wiped", history: func(r *run) { r.arrive(0); r.wipe("a") }},
		{name: "origin wiped after a hole", history: func(r *run) { r.arrive(2); r.wipe("a") }, want: "lost"},
		{name: "relay wiped", history: func(r *run) { r.arrive(0); r.wipe("r") }, want: "lost"},
		{name: "relay wiped, then a repeat", history: func(r *run) { repeat(r, false); r.wipe("r") }, want: "duplicated"},
		{name: "destination wiped", history: func(r *run) { r.arrive(2); r.wipe("b") }},
		{name: "destination wiped while out of reach", history: func(r *run) {
			r.arrive(2)
			r.wipe("b")
			r.Isolated = []journal.Span{{Site: "b", To: 6 * time.Minute}}
		}, want: "lost"},

		{name: "shared work moves freely", rule: shared, history: func(r *run) { r.arrive(2, 1, 0).Place.Site = "r" }},
		{name: "shared work done twice", rule: shared, history: func(r *run) { r.arrive(0, 1, 2, 2).Place.Site = "r" }, want: "duplicated"},
		{name: "shovelled to both", rule: shovel, history: func(r *run) { r.sendToShovel(); r.arrive(0, 1, 2, 2).Place.Site = "r" }, want: "duplicated"},
		{name: "never shovelled", rule: shovel, history: func(r *run) {
			r.sendToShovel()
			a := r.arrive(0, 1, 2)
			a.Place.Site, a.Place.Name, a.Readout = "a", "out", true
		}, want: "drained"},
		{name: "parked", rule: shovel, history: func(r *run) { r.sendToShovel(); r.deleteQueue(); r.Claims.Parked = map[string]int64{"b": 3} }},
		{name: "parked, overtaken, then wiped", rule: strings.Replace(shovel, `["b", "r"]`, `"b"`, 1), history: func(r *run) {
			r.sendToShovel()
			r.deleteQueue()
			r.arrive(2).At = 4 * time.Minute
			r.wipe("b")
		}},
		{name: "not parked", rule: shovel, history: func(r *run) { r.sendToShovel(); r.deleteQueue() }, want: "lost"},
		{name: "filtered out and parked", rule: mistyped, history: func(r *run) { r.Claims.Parked = map[string]int64{"a": 3} }},
		{name: "filtered out and not parked", rule: mistyped, history: func(r *run) { r.Claims.Parked = map[string]int64{"a": 2} }, want: "parked"},
		{name: "parked until the space was full", rule: mistyped, history: func(r *run) {
			r.Claims.Parked, r.Claims.ParkedDropped = map[string]int64{"a": 1}, map[string]int64{"a": 2}
		}},
		{name: "delivered and parked too", history: func(r *run) { r.arrive(0, 1, 2); r.Claims.Parked = map[string]int64{"b": 1} }, want: "parked"},
		{name: "federated to a deleted queue", history: (*run).deleteQueue},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := newRun(judge(t, test.queue, test.rule))
			test.history(r)
			verdict, err := Messages(r.Journal, r.Ending)
			if got := checksOf(verdict.Failures); err != nil || got != test.want {
				t.Errorf("got %q, want %q: %+v, %v", got, test.want, verdict.Failures, err)
			}
			if n := verdict.Totals; n.Delivered+n.Held+n.Dropped+n.Wiped+n.Lost != n.Confirmed {
				t.Errorf("the totals do not add up: %+v", n)
			}
		})
	}
}

func TestEitherVersionHoldsOnlyNearTheChange(t *testing.T) {
	const wider = "[[federation]]\nexchange = \"x\"\nfrom = \"a\"\nto = \"r\""
	for adopted, want := range map[time.Duration]string{3 * time.Minute: "", 90 * time.Second: "lost"} {
		r := newRun(judge(t, "", ""))
		r.Versions = append(r.Versions, journal.Version{Oracle: judge(t, "", wider), Applied: 30 * time.Second})
		r.Adoptions = []journal.Adoption{{Site: "a", Version: 1, At: adopted}}
		r.arrive(0, 1, 2, 1).Place.Site = "r"
		if verdict, err := Messages(r.Journal, r.Ending); err != nil || checksOf(verdict.Failures) != want {
			t.Errorf("adopted at %v: %+v, %v", adopted, verdict.Failures, err)
		}
	}
}

func TestFailureNamesTheMessage(t *testing.T) {
	r := newRun(judge(t, "", ""))
	r.arrive(0, 2)
	verdict, err := Messages(r.Journal, r.Ending)
	const want = `message 1 (sent at 1m0s from a to exchange "x" with key "k") never reached q at b`
	if err != nil || verdict.Failures[0].Examples[0] != want {
		t.Fatal(verdict.Failures, err)
	}
}
