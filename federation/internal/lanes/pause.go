package lanes

// SetPaused stops or restarts the messages for a neighbour. Ranges that carry none, receipts
// and the Uncounted lane go on, so acknowledgements still find their way back.
func (e *Engine) SetPaused(peer string, paused bool) {
	l := e.links[peer]
	if l == nil || l.paused == paused {
		return
	}
	l.paused = paused
	for _, t := range l.tracks {
		l.enqueue(t)
	}
	e.config.Wake() // a shovel may now choose otherwise
}

// Paused reports whether the link to a neighbour is up, and carries no messages.
func (e *Engine) Paused(peer string) bool {
	l := e.links[peer]
	return l != nil && l.paused
}

func (e *Engine) withholds(l *link, lane string) bool { return l.paused && lane != e.config.Uncounted }
