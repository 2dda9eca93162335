package check

import (
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// stateRun has an exchange that a federates to b on demand, and that no queue of the topology is bound to.
func stateRun(t *testing.T) *run {
	o := judge(t, "", "[[federation]]\nexchange = \"amq.topic\"\nacross = [\"a\", \"b\"]\ndemand = true")
	return &run{Journal: journal.New(o), Ending: Ending{At: time.Hour, Settled: true}}
}

func (r *run) mustFail(t *testing.T, want string) {
	t.Helper()
	verdict, err := Messages(r.Journal, r.Ending)
	var got string
	for _, failure := range verdict.Failures {
		got += failure.Check + ": " + failure.Message + "\n"
	}
	if err != nil || !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("got %v and the failures %q, want %q", err, got, want)
	}
}

func topicsAt(site string) oracle.Place {
	return oracle.Place{Site: site, Vhost: "/", Name: "amq.topic"}
}

func TestAClientsBindingGetsAllThatFollowsItsOriginsHearingOfIt(t *testing.T) {
	const step = 20 * time.Second
	restore := []journal.Span{{Site: "a", From: step + time.Second, To: step + 2*time.Second}}
	for name, test := range map[string]struct {
		received []int
		wipes    []journal.Span
		gone     time.Duration
		cramped  bool
		counted  int64
		otherKey int // the message that has one, unless 0
		want     string
	}{
		"heard late":                  {received: []int{2, 3, 4}},
		"never heard":                 {want: "lost"},
		"a gap":                       {received: []int{0, 2, 3, 4}, want: "lost"},
		"a gap in a lost disk":        {received: []int{0, 2, 3, 4}, wipes: restore},
		"a gap after a restore":       {received: []int{0, 1, 3, 4}, wipes: restore, want: "lost"},
		"a gap on a small disk":       {received: []int{0, 1, 3, 4}, wipes: restore, cramped: true, counted: 1},
		"more than it counted":        {received: []int{0, 1, 4}, wipes: restore, cramped: true, counted: 1, want: "lost"},
		"counted with room":           {received: []int{0, 1, 3, 4}, wipes: restore, counted: 1, want: "lost"},
		"overtaken while catching up": {received: []int{0, 1, 3, 2, 4}, wipes: restore, otherKey: 3},
		"overtaken by its own key":    {received: []int{0, 1, 3, 2, 4}, wipes: restore, want: "reordered"},
		"overtaken with no restore":   {received: []int{0, 1, 3, 2, 4}, otherKey: 3, want: "reordered"},
		"twice":                       {received: []int{2, 3, 3, 4}, want: "duplicated"},
		"out of order":                {received: []int{2, 4, 3}, want: "reordered"},
		"removed":                     {received: []int{0, 1}, gone: 2*step + step/2},
		"fed after it's removed":      {received: []int{0, 1, 2, 3}, gone: 2*step + step/2, want: "misdelivered"},
	} {
		t.Run(name, func(t *testing.T) {
			r, publish := stateRun(t), &oracle.Publish{Site: "a", Vhost: "/", Exchange: "amq.topic", Key: "k"}
			for n := range 5 {
				sent := time.Duration(n) * step
				r.Messages = append(r.Messages, journal.Message{Publish: publish, Checksum: uint32(n), Sent: sent, Confirmed: sent})
			}
			if test.otherKey > 0 {
				r.Messages[test.otherKey].Publish = &oracle.Publish{Site: "a", Vhost: "/", Exchange: "amq.topic", Key: "other"}
			}
			b := &journal.Binding{Exchange: topicsAt("b"), Key: "#", Asked: []time.Duration{0}, Made: []time.Duration{0}, Leaving: journal.Never, Gone: journal.Never}
			if test.gone > 0 {
				b.Leaving, b.Gone = test.gone, test.gone
			}
			for _, n := range test.received {
				b.Receipts = append(b.Receipts, journal.Receipt{Key: r.Messages[n].Publish.Key, Checksum: uint32(n), At: time.Duration(n)*step + 5*time.Second})
			}
			if r.Claims.CatchUpMissed = map[string]int64{"a": test.counted}; test.cramped {
				r.Cramped = []journal.Span{{Site: "a", To: journal.Never}}
			}
			r.Bindings, r.Wipes = []*journal.Binding{b}, test.wipes
			r.mustFail(t, test.want)
		})
	}
}

func TestSitesEndOnTheRetainedValueThatWins(t *testing.T) {
	for name, test := range map[string]struct {
		atA, atB, lastHeard string
		change              func(r *run, newer *journal.Value)
		want                string
	}{
		"the newer":           {atA: "new", atB: "new", lastHeard: "new"},
		"the older":           {atA: "old", atB: "old", lastHeard: "old", want: "wrong at the end"},
		"a stale will":        {atA: "will", atB: "will", lastHeard: "will", want: "wrong at the end"},
		"none":                {want: "wrong at the end"},
		"a subscriber behind": {atA: "new", atB: "new", lastHeard: "old", want: "live subscribers"},
		"cleared":             {change: func(_ *run, v *journal.Value) { v.Body = "" }},
		"expired":             {lastHeard: "new", change: func(_ *run, v *journal.Value) { v.TTL = time.Minute }},
		"kept too long":       {"new", "new", "new", func(_ *run, v *journal.Value) { v.TTL = time.Minute }, "wrong at the end"},
		"unconfirmed":         {"will", "will", "will", func(_ *run, v *journal.Value) { v.Confirmed = journal.Never }, ""},
		"apart":               {"will", "new", "new", func(_ *run, v *journal.Value) { v.Confirmed = journal.Never }, "disagree"},
	} {
		t.Run(name, func(t *testing.T) {
			r := stateRun(t)
			set := func(site, body string, at time.Duration) *journal.Value {
				publish := &oracle.Publish{Site: site, Vhost: "/", Exchange: "amq.topic", Key: "k"}
				r.Values = append(r.Values, &journal.Value{Publish: publish, Body: body, Sent: at, Confirmed: at})
				return r.Values[len(r.Values)-1]
			}
			older, will, newer := set("a", "old", time.Minute), set("a", "will", 2*time.Minute), set("b", "new", 3*time.Minute)
			will.Will, will.Follows = true, older
			if test.change != nil {
				test.change(r, newer)
			}
			r.Readings = []journal.Reading{
				{Exchange: topicsAt("a"), Key: "k", At: time.Hour, Kept: test.atA, Last: test.atA},
				{Exchange: topicsAt("b"), Key: "k", At: time.Hour, Kept: test.atB, Last: test.lastHeard},
			}
			r.mustFail(t, test.want)
		})
	}
}
