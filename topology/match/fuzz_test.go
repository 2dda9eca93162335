package match

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzTopic(f *testing.F) {
	f.Add("a.*.#.b", "a.x.y.z.b")
	f.Add("#.#.#.#", "")
	f.Add("#..*", "a..b")
	f.Fuzz(func(t *testing.T, pattern, key string) {
		trie := NewTrie[int]()
		trie.Add(pattern, 1)
		if found, want := len(trie.Match(key, nil)) > 0, Topic(pattern, key); found != want {
			t.Errorf("the trie says %t, and Topic says %t", found, want)
		}
		if trie.Remove(pattern, 1); !trie.root.empty() {
			t.Error("the trie keeps a removed pattern")
		}
	})
}

func FuzzLike(f *testing.F) {
	f.Add("%a_%b", "xxaéb")
	f.Add("%%_", "")
	f.Fuzz(func(t *testing.T, pattern, text string) {
		if !utf8.ValidString(pattern) || !utf8.ValidString(text) || len(pattern) > maxSelectorBytes {
			return
		}
		like, _ := compileLike(pattern, noEscape)
		model := regexp.MustCompile(`(?s)^` + strings.NewReplacer("%", ".*", "_", ".").Replace(regexp.QuoteMeta(pattern)) + `$`)
		if got, want := like.matches(text), model.MatchString(text); got != want {
			t.Errorf("got %t, want %t", got, want)
		}
	})
}
