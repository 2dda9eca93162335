package linkstate

import "testing"

func TestTheUnusedTextOfARecordIsSkipped(t *testing.T) {
	// The origin a has a link to b, then the text "hi", then b's start and rank.
	record, err := decode([]byte("\x01a\x01\x00\x01\x00\x00\x01\x01b\x00\x02hi\x05"))
	if err != nil || record.Neighbours[0] != (Neighbour{Name: "b", Start: 1, Rank: Incumbent}) {
		t.Fatalf("read %+v, %v", record, err)
	}
	if got := record.encode(); string(got) != "\x01a\x01\x00\x01\x00\x00\x01\x01b\x00\x00\x05" {
		t.Errorf("the wire form is %q", got)
	}
}
