package rollout

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation"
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

func TestAFolderWithNoRecordHasNotSeenWhatAnotherRecorded(t *testing.T) {
	version := func(number uint64, at time.Time) federation.LogEntry {
		entry := federation.LogEntry{Number: number, Hash: "h"}
		entry.Time = at
		return entry
	}
	var held Held
	if !held.hasSeen(version(7, time.Time{})) || !held.hasSeen(version(1, time.Unix(1, 0))) {
		t.Error("it cannot apply after the first version, or after one from before records were kept")
	}
	if held.hasSeen(version(8, time.Unix(1, 0))) {
		t.Error("it may undo what another copy of the folder has applied since the upgrade")
	}
}
