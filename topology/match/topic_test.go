package match

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func split(text string) []string {
	if text == "" {
		return nil
	}
	return strings.Split(text, ".")
}

func naiveTopic(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == "#":
		return naiveTopic(pattern[1:], key) || len(key) > 0 && naiveTopic(pattern, key[1:])
	}
	return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && naiveTopic(pattern[1:], key[1:])
}

func randomKey(random *rand.Rand) string {
	choices := []string{"a", "a", "b", "", "*", "#", "a*"}
	parts := make([]string, random.IntN(5))
	for i := range parts {
		parts[i] = choices[random.IntN(len(choices))]
	}
	return strings.Join(parts, ".")
}

func TestEmptyKeysAndWords(t *testing.T) {
	for _, c := range []struct {
		pattern, key string
		want         bool
	}{
		{"", "", true}, {"#", "", true}, {"#.#", "", true}, {"*", "", false}, {"", "a", false},
		{"a.*", "a.", true}, {"a", "a.", false}, {"*.*", ".", true}, {"a.*.b", "a..b", true}, {"a.b", "a..b", false},
		{"a.#", "a", true}, {"a*", "ab", false}, {"a", "*", false},
	} {
		trie := NewTrie[int]()
		trie.Add(c.pattern, 1)
		if got, inTrie := Topic(c.pattern, c.key), len(trie.Match(c.key, nil)) == 1; got != c.want || inTrie != c.want {
			t.Errorf("%q on %q: Topic says %v and the trie %v", c.pattern, c.key, got, inTrie)
		}
	}
}

func TestTrieAgreesWithNaiveMatcher(t *testing.T) {
	type pair struct {
		pattern string
		value   int
	}
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		trie := NewTrie[int]()
		var pairs []pair
		for range 200 {
			p := pair{randomKey(random), random.IntN(12)}
			if random.IntN(3) == 0 {
				if len(pairs) > 0 && random.IntN(4) > 0 {
					p = pairs[random.IntN(len(pairs))]
				}
				trie.Remove(p.pattern, p.value)
				pairs = slices.DeleteFunc(pairs, func(other pair) bool { return other == p })
			} else {
				trie.Add(p.pattern, p.value)
				pairs = append(pairs, p)
			}
			key := randomKey(random)
			var want []int
			for _, p := range pairs {
				matches := naiveTopic(split(p.pattern), split(key))
				if Topic(p.pattern, key) != matches {
					t.Fatalf("Topic(%q, %q) is not %v", p.pattern, key, matches)
				}
				if matches && !slices.Contains(want, p.value) {
					want = append(want, p.value)
				}
			}
			got := trie.Match(key, nil)
			slices.Sort(got)
			if slices.Sort(want); !slices.Equal(got, want) {
				t.Fatalf("seed %d, key %q: got %v, want %v", seed, key, got, want)
			}
		}
		for _, p := range pairs {
			trie.Remove(p.pattern, p.value)
		}
		if !trie.root.empty() || len(trie.members) > 0 {
			t.Fatalf("seed %d: the emptied trie still holds memory", seed)
		}
	}
}

func TestManyHashesEndAndAllocateNothing(t *testing.T) {
	pattern, key := strings.Repeat("#.a.", 60)+"b", strings.Repeat("a.", 126)+"c"
	trie := NewTrie[int]()
	trie.Add(pattern, 1)
	trie.Add("#.c", 2)
	var found []int
	allocations := testing.AllocsPerRun(5, func() { found = trie.Match(key, found[:0]) })
	if allocations > 0 || !slices.Equal(found, []int{2}) || Topic(pattern, key) {
		t.Errorf("found %v with %v allocations", found, allocations)
	}
}
