package main

import (
	"strings"
	"testing"

	"github.com/ferrymq/ferry/federation"
)

func TestTheAuditCallsHeldOnlyWhatASiteHolds(t *testing.T) {
	account := federation.Account{Confirmed: 60, Held: 3, Released: 57, Abandoned: 50}
	var out strings.Builder
	printAudit(&out, federation.Audit{Balanced: true, Total: account, Flows: []federation.Flow{{From: "a", To: "b", Account: account}}}, false, false)
	for _, want := range []string{"60 confirmed = 0 delivered + 3 held + 50 dropped + 7 rerouted.", "50 dropped when b was retired", "7 taken back by a"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in\n%s", want, &out)
		}
	}
}
