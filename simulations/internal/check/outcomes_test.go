package check

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// nack has a consumer of q refuse message 1 once at each of the sites.
func (r *run) nack(requeued bool, sites ...string) {
	for _, site := range sites {
		at := 3*time.Minute + time.Duration(len(r.Nacks))*time.Second
		arrival := journal.Arrival{Message: 1, Connection: 1, Place: oracle.Place{Site: site, Vhost: "/", Name: "q"}, At: at}
		r.Nacks = append(r.Nacks, journal.Nack{Arrival: arrival, Requeued: requeued})
	}
}

// transact puts the first two messages in a transaction whose commit, if there was one, got no answer.
func (r *run) transact(mayCommit bool) {
	r.Messages[0].Confirmed, r.Messages[1].Confirmed = journal.Never, journal.Never
	r.Transactions = []*journal.Transaction{{Messages: []int{0, 1}, MayCommit: mayCommit}}
}

func (r *run) replay(site string, at time.Duration, placed int) {
	r.deleteQueue()
	r.Replays = []journal.Replay{{Site: site, At: at, Most: placed}}
}

func (r *run) clone(site string) {
	r.Clones = []journal.Span{{Site: site, From: 5 * time.Minute, To: 20 * time.Minute}}
}

func TestDeadLettersTransactionsAndReplaysAreJudged(t *testing.T) {
	const (
		buried  = `dead_letter = "dead"`
		nowhere = "dead_letter = \"\"\ndead_letter_key = \"missing\""
		twice   = "delivery_limit = 1\n" + buried
		short   = "max_length = 1\noverflow = \"drop-oldest\"\n" + buried
		shared  = "[[federation]]\nqueue = \"q\"\nacross = [\"b\", \"r\"]"
	)
	died := func(r *run) { r.arrive(0, 2, 1).Place.Name = "graveyard" }
	diedToo := func(r *run) { r.arrive(0, 1, 2, 1).Place.Name = "graveyard" }
	for _, test := range []struct {
		name, queue, rule string
		history           func(*run)
		want              string
	}{
		{name: "rejected and discarded", history: func(r *run) { r.nack(false, "b"); r.arrive(0, 2) }},
		{name: "only the rejected one may go", history: func(r *run) { r.nack(false, "b"); r.arrive(2) }, want: "lost"},
		{name: "rejected and dead-lettered", queue: buried, history: func(r *run) { r.nack(false, "b"); died(r) }},
		{name: "dead letter missing", queue: buried, history: func(r *run) { r.nack(false, "b"); r.arrive(0, 2) }, want: "lost"},
		{name: "rejected and back", history: func(r *run) { r.nack(false, "b"); r.arrive(0, 1, 2) }, want: "duplicated"},
		{name: "dead letter parked", queue: nowhere, history: func(r *run) { r.nack(false, "b"); r.arrive(0, 2); r.Claims.Parked = map[string]int64{"b": 1} }},
		{name: "dead letter not parked", queue: nowhere, history: func(r *run) { r.nack(false, "b"); r.arrive(0, 2) }, want: "lost"},
		{name: "unacknowledged and pushed out", queue: short, history: func(r *run) { diedToo(r); r.Crashes = []journal.Span{{Site: "b", From: 12 * time.Minute}} }},
		{name: "acknowledged and pushed out", queue: short, history: diedToo, want: "duplicated"},

		{name: "poison stopped", queue: twice, history: func(r *run) { r.nack(true, "b", "b"); died(r) }},
		{name: "poison stopped early", queue: twice, history: func(r *run) { r.nack(true, "b"); died(r) }, want: "misdelivered"},
		{name: "poison stopped late", queue: twice, history: func(r *run) { r.nack(true, "b", "b", "b"); died(r) }, want: "delivery-limit"},
		{name: "count travels", queue: twice, rule: shared, history: func(r *run) { r.nack(true, "r", "b"); died(r) }},
		{name: "count left behind", queue: twice, rule: shared, history: func(r *run) { r.nack(true, "r", "b", "b"); died(r) }, want: "delivery-limit"},

		{name: "work in a cloned part", rule: shared, history: func(r *run) { r.clone("r"); r.arrive(0, 1, 2, 1) }},
		{name: "work in a cloned backlog", rule: shared, history: func(r *run) { r.clone("a"); r.arrive(0, 1, 2, 1) }, want: "duplicated"},

		{name: "transaction whole", history: func(r *run) { r.transact(true); r.arrive(0, 1, 2) }},
		{name: "transaction absent", history: func(r *run) { r.transact(true); r.arrive(2) }},
		{name: "transaction torn", history: func(r *run) { r.transact(true); r.arrive(0, 2) }, want: "lost"},
		{name: "rollback seen", history: func(r *run) { r.transact(false); r.arrive(0, 1, 2) }, want: "transaction"},

		{name: "replayed", history: func(r *run) { r.replay("b", 6*time.Minute, 2); r.arrive(2, 0, 1) }},
		{name: "more late than replayed", history: func(r *run) { r.replay("b", 6*time.Minute, 1); r.arrive(2, 0, 1) }, want: "reordered"},
		{name: "replayed out of order", history: func(r *run) { r.replay("b", 6*time.Minute, 2); r.arrive(2, 1, 0) }, want: "reordered"},
		{name: "replay elsewhere", history: func(r *run) { r.replay("r", 6*time.Minute, 2); r.arrive(2, 0, 1) }, want: "reordered"},
		{name: "replay afterwards", history: func(r *run) { r.replay("b", 30*time.Minute, 2); r.arrive(2, 0, 1) }, want: "reordered"},
	} {
		r := newRun(judge(t, test.queue, test.rule))
		test.history(r)
		if verdict, err := Messages(r.Journal, r.Ending); err != nil || checksOf(verdict.Failures) != test.want {
			t.Errorf("%s: got %v and error %v, want %q", test.name, verdict.Failures, err, test.want)
		}
	}
}
