package lanes

// HeldBytes is what this site holds on one of its own lanes, counted once for each destination.
func (o *Origin) HeldBytes(laneName string) (total int64) {
	if l := o.lanes[laneName]; l != nil {
		for _, box := range l.outboxes {
			_, bytes := box.size()
			total += bytes
		}
	}
	return total
}

// HeldMessages counts what one lane holds for one destination.
func (o *Origin) HeldMessages(laneName, to string) (messages int64) {
	if l := o.lanes[laneName]; l != nil && l.outboxes[to] != nil {
		messages, _ = l.outboxes[to].size()
	}
	return messages
}

// UnsentBytes is about how much waits to be sent to a neighbour that will take it.
func (e *Engine) UnsentBytes(peer string) (bytes int64) {
	if l := e.links[peer]; l != nil && !l.paused {
		for _, t := range l.tracks {
			var most int64 // the flows of a track share their pieces
			for _, f := range t.flows {
				if f.state == sending {
					most = max(most, f.list.Bytes()-int64(f.inFlightBytes))
				}
			}
			bytes += most
		}
	}
	return bytes
}
