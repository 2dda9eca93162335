package linkstate

// Settle is for a site that is no relay. It cannot send a record from before a restart back to be outbid, so it
// keeps one against a record of another start only while a neighbour that is connected still vouches for it.
func (t *Table) Settle(neighbours []*PeerView) (changes []Outcome) {
	for origin := range t.disputed {
		switch other, vouched := otherStartOf(t.records[origin], neighbours); {
		case other == nil:
			delete(t.disputed, origin)
		case !vouched:
			changes = append(changes, t.replace(other))
		}
	}
	return changes
}

// otherStartOf returns the highest record of another start that a neighbour sent last, and whether any sent one of held's start.
func otherStartOf(held *Record, neighbours []*PeerView) (other *Record, vouched bool) {
	for _, neighbour := range neighbours {
		if !neighbour.speaksFor(held.Origin) {
			continue
		}
		switch record, err := decode(neighbour.received[held.Origin]); {
		case err != nil: // it has sent none
		case record.Stamp.Boot == held.Stamp.Boot:
			vouched = true
		case other == nil || record.Stamp.compare(other.Stamp) > 0:
			other = record
		}
	}
	return other, vouched
}
