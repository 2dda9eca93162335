package lanes

// HeldBytes is what this site holds on one of its own lanes, counted once for each destination.
func (e *Engine) HeldBytes(laneName string) (total int64) {
	if l := e.own[laneName]; l != nil {
		for _, box := range l.outboxes {
			_, bytes := box.size()
			total += bytes
		}
	}
	return total
}
