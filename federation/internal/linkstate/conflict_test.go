package linkstate

import "testing"

var (
	beforeRestart = record("far", Stamp{Sequence: 50, Boot: 1})
	afterRestart  = record("far", Stamp{Sequence: 1, Boot: 2}, "farther")
)

func TestEdgeGivesUpARecordThatNoRelayVouchesFor(t *testing.T) {
	table, relay := NewTable("shop", 1), NewPeerView("hub", 8)
	receive(t, table, NewPeerView("hub", 7), beforeRestart)
	receive(t, table, relay, afterRestart)
	changes := table.Settle([]*PeerView{relay})
	if len(changes) != 1 || !changes[0].Reroute || table.Records()["far"].Stamp != afterRestart.Stamp {
		t.Fatalf("the shop holds %+v after %+v", table.Records()["far"], changes)
	}
	if again := table.Settle([]*PeerView{relay}); len(again) != 0 || len(table.disputed) != 0 {
		t.Errorf("the dispute goes on: %+v", again)
	}
}

func TestEdgeKeepsTheHigherRecordWhileARelayVouchesForIt(t *testing.T) {
	for _, order := range [][]*Record{{beforeRestart, afterRestart}, {afterRestart, beforeRestart}} {
		table := NewTable("shop", 1)
		sender := map[*Record]*PeerView{beforeRestart: NewPeerView("east", 7), afterRestart: NewPeerView("west", 8)}
		for _, r := range order {
			receive(t, table, sender[r], r)
		}
		if changes := table.Settle([]*PeerView{sender[beforeRestart], sender[afterRestart]}); len(changes) != 0 {
			t.Errorf("with both relays: %+v", changes)
		}
		table.Settle([]*PeerView{sender[afterRestart]})
		if held := table.Records()["far"]; held.Stamp != afterRestart.Stamp {
			t.Errorf("with one relay left, the shop holds %+v", held)
		}
	}
}

func TestAnotherEdgeSettlesNoDispute(t *testing.T) {
	table, relay, kiosk := NewTable("shop", 1), NewPeerView("hub", 8), NewPeerView("kiosk", 9)
	kiosk.FromEdge = true
	receive(t, table, NewPeerView("hub", 7), beforeRestart)
	receive(t, table, relay, afterRestart)
	receive(t, table, kiosk, record("far", Stamp{Sequence: 40, Boot: 3}))
	table.Settle([]*PeerView{relay, kiosk})
	if held := table.Records()["far"]; held.Stamp != afterRestart.Stamp {
		t.Errorf("the shop holds %+v", held)
	}
}
