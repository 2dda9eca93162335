package fanout

import (
	"slices"
	"testing"

	"github.com/ferrymq/ferry/topology/match"
)

func TestPatternsOverlapIfSomeKeyMatchesBoth(t *testing.T) {
	grow := func(words []string, most int) []string {
		all := slices.Clone(words)
		for level := words; most > 1; most-- {
			var next []string
			for _, start := range level {
				for _, word := range words {
					next = append(next, start+"."+word)
				}
			}
			all, level = append(all, next...), next
		}
		return append(all, "")
	}
	patterns, keys := grow([]string{"a", "b", "*", "#"}, 3), grow([]string{"a", "b"}, 4)
	for _, a := range patterns {
		for _, b := range patterns {
			if want := slices.ContainsFunc(keys, func(key string) bool { return match.Topic(a, key) && match.Topic(b, key) }); PatternsOverlap(a, b) != want {
				t.Fatalf("%q and %q: want %v", a, b, want)
			}
		}
	}
}
