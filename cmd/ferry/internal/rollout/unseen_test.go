package rollout

import (
	"testing"

	"github.com/ferrymq/ferry/topology"
)

func TestOnlyChangingWhatAnotherHasChangedUndoesIt(t *testing.T) {
	parse := func(more string) *topology.Topology {
		parsed, problems := topology.Parse("t", []byte("network = 'n'\nsite.hub.address = 'hub:1'\nsite.edge = {}\n"+more))
		if parsed == nil {
			t.Fatal(problems)
		}
		return parsed
	}
	const a, b, longA = "[[queue]]\nname = 'a'\n", "[[queue]]\nname = 'b'\n", "[[queue]]\nname = 'a'\nmax_length = 5\n"
	for _, c := range []struct {
		base, current, next string
		want                bool
	}{
		{"", a, "", true}, {"", a, b, true}, {"", a, a, false}, {"", a, b + a, false},
		{a, "", a + b, true}, {a, longA, a, true}, {a, longA, longA + b, false},
		{a, a, b, false}, {a, a + "# why", b, true},
		{"", "[[link]]\nbetween = ['edge', 'hub']\ncost = 7\n", b, true},
	} {
		if got := undoes(parse(c.base), parse(c.current), parse(c.next)); got != c.want {
			t.Errorf("%+v", c)
		}
	}
	if !undoes(nil, parse(a), parse(a+b)) || undoes(nil, parse(a), parse(a)) {
		t.Error("with no base, only the same file is safe")
	}
}
