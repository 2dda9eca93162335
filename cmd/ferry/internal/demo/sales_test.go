package demo

import (
	"io"
	"strings"
	"testing"
)

func TestDemoVerdictFailsOnAWrongCount(t *testing.T) {
	for want, arrived := range map[string][]int{
		"1 missing":      {0, 2},
		"1 duplicated":   {0, 1, 1, 2},
		"1 out of order": {0, 2, 1},
		"4 arrived":      {0, 1, 2, 3},
	} {
		var out strings.Builder
		traffic := salesTraffic{confirmed: map[string]int{"shop": 3}, arrived: map[string][]int{"shop": arrived}}
		if err := traffic.verdict(&out); err == nil || !strings.Contains(out.String(), want) {
			t.Errorf("%v: want failure and %q, got %v and %q", arrived, want, err, &out)
		}
	}
	if new(salesTraffic).verdict(io.Discard) == nil {
		t.Error("a demo that published nothing passed")
	}
}
