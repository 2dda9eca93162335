package mqtt

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
	"github.com/ferrymq/ferry/topology/match"
)

// filterMatches is the specification's rule, level by level.
func filterMatches(filter, topic []string) bool {
	for i, level := range filter {
		switch wild := level == "+" || level == "#"; {
		case wild && i == 0 && strings.HasPrefix(topic[0], "$"):
			return false
		case level == "#":
			return true
		case i == len(topic) || !wild && level != topic[i]:
			return false
		}
	}
	return len(filter) == len(topic)
}

func TestPatternsMatchAsFiltersDo(t *testing.T) {
	levels := []string{"", "a", ".", "a.b", "*", "*.", "$a"}
	rapid.Check(t, func(t *rapid.T) {
		filter := rapid.SliceOfN(rapid.SampledFrom(append([]string{"+", "+"}, levels...)), 0, 3).Draw(t, "filter")
		if rapid.Bool().Draw(t, "open") {
			filter = append(filter, "#")
		}
		pattern, _, err := parseFilter(strings.Join(filter, "/"))
		for _, topic := range rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(levels), 1, 3), 30, 30).Draw(t, "topics") {
			key := keyOf(strings.Join(topic, "/"))
			if err == nil && key != "" && (match.Topic(pattern, key) && !hides(pattern, key)) != filterMatches(filter, topic) {
				t.Fatalf("pattern %q and key %q", pattern, key)
			}
		}
	})
}

func TestOtherProtocolsKeysBecomeValidTopics(t *testing.T) {
	for key, topic := range map[string]string{"a.b/c": "a/b.c", "": "/", "a.*": "a/*", "c++.#": "c%2B%2B/%23", "a\x00\xff": "a%00\uFFFD"} {
		equal(t, key, topicOf(key), topic)
	}
}

func FuzzTopic(f *testing.F) {
	for _, seed := range []string{"a/b.c", "*/+/#", "$share/g/a", "/", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		_, _, _ = parseFilter(text)
		if len(text) > maxTopicBytes {
			return
		}
		if topic := topicOf(text); topic == "" || strings.ContainsAny(topic, "+#") || !wire.ValidText(topic) {
			t.Errorf("key %q gives topic %q", text, topic)
		}
		if checkTopic(text) == nil && wire.ValidText(text) && topicOf(keyOf(text)) != text {
			t.Errorf("topic %q comes back as %q", text, topicOf(keyOf(text)))
		}
	})
}
