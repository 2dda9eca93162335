package connector

// steadyFailures is how many failures in a row leave the window as it is. A quorum queue puts what comes back
// behind what came back before, so its order survives a failure only if the window held all of those.
const steadyFailures = 4

// window chooses how many messages an inbound end asks for at once.
//
// Whatever is unacknowledged when a connection ends goes back to the outside queue, and a quorum queue
// drops a message that has come back 20 times. So once connections keep failing, the window is no larger than
// the number of messages stored since the last failure. The messages that have come back then halve in number
// before any comes back again, which can happen only eight times.
type window struct {
	failures     int // since one connection last stored a whole window
	earned       int // messages stored since the last failure
	typicalBytes int // follows a large message at once, and smaller ones slowly
}

func newWindow() window { return window{typicalBytes: windowBytes / windowMessages} }

func (w *window) failed() { w.failures, w.earned = w.failures+1, 0 }

func (w *window) stored(bytes int) {
	if w.earned = min(w.earned+1, windowMessages); w.earned == windowMessages {
		w.failures = 0
	}
	w.typicalBytes = max(bytes, w.typicalBytes-w.typicalBytes/16, 1)
}

// size leaves a margin, so that the overflow can take the whole window within roomBytes of disk.
func (w *window) size(roomBytes int64) int {
	most := windowMessages
	if w.failures > steadyFailures {
		most = w.earned
	}
	return max(min(most, int(min(roomBytes/4, windowBytes))/w.typicalBytes), 1)
}

// needsResize reports whether a prefetch is far too small, or too large for the disk. Only a new subscription can change it.
func (w *window) needsResize(prefetch int, roomBytes int64) bool {
	if prefetch > 1 && roomBytes/3 < int64(prefetch)*int64(w.typicalBytes) {
		return true
	}
	return prefetch < windowMessages && w.size(roomBytes) >= min(4*prefetch, windowMessages)
}
