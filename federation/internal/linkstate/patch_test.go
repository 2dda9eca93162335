package linkstate

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/ferrymq/ferry/federation/internal/identity"
)

func TestPatchesRebuildEachRecordAndStaySmall(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	hub, edge := NewTable("hub", 1), NewTable("edge", 2)
	toEdge, fromHub := NewPeerView("edge", 2), NewPeerView("hub", 1)
	var states [300]uint64
	for round := range 100 {
		site := random.IntN(len(states))
		states[site] = (states[site] + 1 + random.Uint64N(3)) % 4
		var neighbours []Neighbour
		for i, state := range states {
			if state != 3 {
				neighbours = append(neighbours, Neighbour{Name: fmt.Sprint("shop-", i), Version: identity.Ref{Number: state / 2}, Left: state == 1})
			}
		}
		hub.Publish(identity.Ref{}, neighbours, true)
		record := hub.Due(toEdge)[0]
		got := record.Bytes()
		if patch := toEdge.Patch(record, true); round > 0 {
			var err error
			if got, err = fromHub.Expand(patch); err != nil || len(patch) > 40 || !bytes.Equal(got, record.Bytes()) {
				t.Fatalf("round %d: a patch of %d bytes gave %q, %v", round, len(patch), got, err)
			}
		}
		if outcome, err := edge.Receive(fromHub, got); err != nil || outcome.Fresh == nil {
			t.Fatalf("round %d: %+v, %v", round, outcome, err)
		}
	}
}

func FuzzPatch(f *testing.F) {
	base := (&Record{Origin: "a", Neighbours: []Neighbour{{Name: "b"}, {Name: "c"}}}).encode()
	const patch = "\x0b\x01a\x01\x00\x01\x00\x00\x01\x01d\x00\x01b" // d has come and b has gone
	from := NewPeerView("a", 0)
	from.received["a"] = base
	if got, _ := from.Expand([]byte(patch)); string(got) != "\x01a\x01\x00\x01\x00\x00\x02\x01c\x00\x01d\x00" {
		f.Errorf("the patch gave %q", got)
	}
	f.Add([]byte(patch))
	f.Fuzz(func(t *testing.T, patch []byte) {
		if got, _ := from.Expand(patch); got != nil {
			if _, err := decode(got); err != nil {
				t.Errorf("%q gave a malformed record", patch)
			}
		}
	})
}
