package check

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

func TestEachMessageOfASubscriptionMustReachOneMember(t *testing.T) {
	s := &oracle.Subscription{Vhost: "/", Name: "s", Exchange: "x", Topic: "k", Sites: []string{"a", "b"}}
	for _, each := range []struct {
		name                           string
		third                          []string // where the last message arrives
		lost, duplicated, misdelivered int64
	}{
		{"one member", []string{"b"}, 0, 0, 0},
		{"none", nil, 1, 0, 0},
		{"two", []string{"a", "b"}, 0, 1, 0},
		{"one that federation does not reach", []string{"r"}, 1, 0, 1},
	} {
		o := judge(t, "", "")
		o.Subscribe(s)
		r := newRun(o)
		r.arrive(0, 1, 2)
		r.arrive(1).Place = s.Queue("a")
		r.arrive(0).Place = s.Queue("b")
		for _, site := range each.third {
			r.arrive(2).Place = s.Queue(site)
		}
		verdict, err := Messages(r.Journal, r.Ending)
		if got := verdict.Totals; err != nil || got.Lost != each.lost || got.Duplicated != each.duplicated || got.Misdelivered != each.misdelivered {
			t.Errorf("%s: %+v, %v", each.name, got, err)
		}
	}
}

func TestListingsMustMatchTheReadout(t *testing.T) {
	s := &oracle.Subscription{Vhost: "/", Name: "s", Topic: "k", Sites: []string{"a", "b"}}
	arrivals := []journal.Arrival{{Place: s.Queue("a"), At: time.Second}, {Place: s.Queue("b"), Readout: true}}
	right := Listing{Topic: "k", Pending: 1}
	if failures := Listings(s, map[string]Listing{"a": right, "b": right}, arrivals); failures != nil {
		t.Error(failures)
	}
	for _, wrong := range []map[string]Listing{{"a": right}, {"a": right, "b": {Topic: "k"}}, {"a": right, "b": {"k", 1, 1}}} {
		if Listings(s, wrong, arrivals) == nil {
			t.Errorf("%v passed", wrong)
		}
	}
}
