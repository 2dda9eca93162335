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
