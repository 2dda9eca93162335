package check

import "testing"

func TestAnEarlierMessageMakesWayForOneWithLessChoice(t *testing.T) {
	a := newAllotment(map[string]int64{"a": 1, "b": 1, "c": 1, "d": 1})
	for _, sites := range [][]string{{"a", "b"}, {"b", "c"}, {"a", "a"}} {
		if !a.take(sites) {
			t.Fatalf("no place at %v", sites)
		}
	}
	if a.take([]string{"a", "b", "c"}) || a.left["d"] != 1 {
		t.Errorf("a fourth message found a place among three; left %v", a.left)
	}
}
