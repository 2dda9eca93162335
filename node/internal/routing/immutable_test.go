package routing

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAListKeepsItsOrderAndOlderVersionsAsValuesComeAndGo(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	var l, older *list[uint64]
	var want, wantOlder []uint64
	check := func(l *list[uint64], want []uint64) {
		var got []uint64
		l.find(func(value uint64) bool { got = append(got, value); return false })
		if !slices.Equal(got, want) || l.size() != len(want) || l.empty() != (len(want) == 0) {
			t.Fatalf("the list has %d values and counts %d, want %d", len(got), l.size(), len(want))
		}
	}
	for n := uint64(1); n < 20_000; n++ {
		if growing := n%10_000 < 4000; len(want) == 0 || growing != (random.IntN(10) == 0) {
			l, want = l.with(n, n), append(want, n)
		} else {
			at := random.IntN(len(want))
			l, want = l.without(want[at]).without(n), slices.Delete(want, at, at+1)
		}
		if n%97 == 0 {
			check(l, want)
			check(older, wantOlder)
			older, wantOlder = l, slices.Clone(want)
		}
	}
}
