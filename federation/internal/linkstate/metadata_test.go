package linkstate

import (
	"testing"

	"github.com/ferrymq/ferry/federation/internal/identity"
)

func TestAMetadataCrossesAMeteredLinkOnlyWhenItChanges(t *testing.T) {
	hub, edge := NewTable("hub", 1), NewTable("edge", 2)
	toEdge, fromHub := NewPeerView("edge", 2), NewPeerView("hub", 1)
	for round, step := range []struct {
		metadata string
		patched  bool
	}{{"amqp://:5672", false}, {"amqp://:5672", true}, {"amqp://:5673", false}, {"", false}} {
		hub.Metadata = step.metadata
		hub.Publish(identity.Ref{Number: min(uint64(round), 1)}, nil, true)
		record := hub.Due(toEdge)[0]
		sent, patch := record.Bytes(), toEdge.Patch(record, true)
		if patch != nil {
			sent, _ = fromHub.Expand(patch)
		}
		if outcome, err := edge.Receive(fromHub, sent); err != nil || outcome.Fresh.Metadata != step.metadata || (patch != nil) != step.patched {
			t.Fatalf("round %d: %+v, %v, with the patch %q", round, outcome.Fresh, err, patch)
		}
	}
	if got := (&Record{Origin: "a", Metadata: "hi"}).encode(); string(got) != "\x01a\x00\x00\x01\x00\x00\x00\x02hi" {
		t.Errorf("the wire form is %q", got)
	}
}
