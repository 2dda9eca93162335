package naming

import (
	"slices"
	"testing"
)

func FuzzRange(f *testing.F) {
	for _, seed := range []string{"shop-{01..40}", "{9..11}x", "a{0..999999999}", "a{3..1}", "{{1..2}}", "plain"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		const limit = 64
		names, err := Expand(text, limit)
		if err != nil {
			return
		}
		var again []string
		for _, part := range Contract(names) {
			some, err := Expand(part, limit)
			if err != nil {
				return // a name of over 255 bytes, which no topology has
			}
			again = append(again, some...)
		}
		slices.Sort(names)
		if slices.Sort(again); len(names) > limit || !slices.Equal(again, names) {
			t.Errorf("%q came back as %q", names, again)
		}
	})
}
