package check

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation"
)

func TestAWrongAuditIsCaught(t *testing.T) {
	for name, c := range map[string]struct {
		account federation.Account
		want    string
	}{
		"right":           {federation.Account{Confirmed: 3, Delivered: 3}, ""},
		"one too few":     {federation.Account{Confirmed: 2, Delivered: 2}, "audit"},
		"one too many":    {federation.Account{Confirmed: 4, Delivered: 4}, "audit"},
		"held":            {federation.Account{Confirmed: 3, Delivered: 2, Held: 1}, "audit"},
		"dropped":         {federation.Account{Confirmed: 3, Delivered: 2, Dropped: 1}, "audit"},
		"lost":            {federation.Account{Confirmed: 3, Delivered: 2, Lost: 1}, "audit"},
		"unaccounted for": {federation.Account{Confirmed: 3, Delivered: 2, Unaccounted: 1}, "audit"},
	} {
		r := newRun(judge(t, "", ""))
		r.arrive(0, 1, 2)
		r.Declared = map[string]bool{"a": true, "b": true}
		r.Audit = &federation.Audit{Flows: []federation.Flow{{From: "a", To: "b", Account: c.account}}}
		if verdict, err := Messages(r.Journal, r.Ending); err != nil || checksOf(verdict.Failures) != c.want {
			t.Errorf("%s: got %v, %v", name, verdict.Failures, err)
		}
	}
}

func TestAHiddenStallIsCaught(t *testing.T) {
	const sent = 2 * time.Minute // the last message
	for name, c := range map[string]struct {
		Assurance
		want string
	}{
		"in time":            {Assurance{Pair: aToB, Blocked: sent, At: sent + StallLimit}, ""},
		"too late":           {Assurance{Pair: aToB, Blocked: sent, At: sent + StallLimit + time.Second}, "stall-hidden"},
		"nothing waits":      {Assurance{Pair: aToB, Blocked: sent + time.Second, At: sent + time.Minute}, ""},
		"for another site":   {Assurance{Pair: Pair{"a", "r"}, At: sent + time.Minute}, ""},
		"metered":            {Assurance{Pair: aToB, Blocked: sent, At: sent + time.Minute, Metered: true}, ""},
		"a full disk":        {Assurance{Pair: aToB, Blocked: sent, At: sent + time.Minute, Leaky: true}, "stall-hidden"},
		"that still took it": {Assurance{Pair: aToB, Blocked: sent, At: time.Hour, Leaky: true}, ""},
	} {
		r := newRun(judge(t, "", ""))
		r.arrive(0, 1, 2).Prompt = true
		r.Assurances = []Assurance{c.Assurance}
		if verdict, err := Messages(r.Journal, r.Ending); err != nil || checksOf(verdict.Failures) != c.want {
			t.Errorf("%s: got %v, %v", name, verdict.Failures, err)
		}
	}
}
