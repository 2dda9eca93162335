package accept

import (
	"io"
	"time"
)

// WritePatience is how long a client may leave a write unread. A large write gets a second more for each slowBytes.
const WritePatience = 2 * time.Minute

const slowBytes = 16 << 10

// WriteTime is how long a write of some bytes may take.
func WriteTime(bytes int) time.Duration {
	return WritePatience + time.Duration(bytes/slowBytes)*time.Second
}

// Watchdog closes a connection whose client has stopped reading. Unlike a deadline, it cannot undo one that was set to end the connection.
type Watchdog struct{ timer *time.Timer }

// Start begins timing a write. Call Stop when it has returned.
func (w *Watchdog) Start(conn io.Closer, bytes int) {
	if w.timer == nil {
		w.timer = time.AfterFunc(WriteTime(bytes), func() { _ = conn.Close() })
	} else {
		w.timer.Reset(WriteTime(bytes))
	}
}

// Stop ends the timing.
func (w *Watchdog) Stop() { w.timer.Stop() }
