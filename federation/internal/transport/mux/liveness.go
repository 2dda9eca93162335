package mux

import "time"

const (
	// pingSpacing limits the pings that go along with data. They keep the round-trip time true of a full queue.
	pingSpacing = 200 * time.Millisecond
	// Once this much has arrived with nothing sent in return, the peer is shown that it is heard.
	unansweredBytes = 1 << 10
)

// liveness stands in for TCP's acknowledgements, which a program cannot see.
type liveness struct {
	Stats
	pingDue, pongDue bool
	pong             uint64
	pinged           time.Time
	wrote            uint64 // the clock when data was last sent
	// awaited is when a ping left that has had no pong yet, or zero.
	awaited    time.Time
	unanswered int
}

// Stats is what a session knows of its path.
type Stats struct {
	SmoothedRTT, MeanDeviation time.Duration
	ReceivedBytes              uint64
	// Waiting is set until a ping that followed the last data has been answered.
	Waiting bool
}

// Stats returns what the session knows now.
func (s *Session) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.liveness.Stats
}

// Ping has the peer send something.
func (s *Session) Ping() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pingDue = true
	s.wake.Raise()
}

// Heard takes word of bytes that arrived beneath the connection's encryption,
// where a slow path shows life long before a whole record has come.
func (s *Session) Heard(bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ReceivedBytes += uint64(bytes)
	s.stretchRTT()
	if s.unanswered += bytes; s.unanswered >= unansweredBytes && time.Since(s.pinged) >= pingSpacing {
		s.pingDue = true
		s.wake.Raise()
	}
}

// Drained takes word that a write which had to wait has found room, so the peer's system is acknowledging.
// That is no answer, as its program may hang, but it is all there is to see behind a segment lost on the way back.
func (s *Session) Drained() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stretchRTT()
}

// stretchRTT follows a sign that the path is alive: an unanswered ping is queued, and a round trip takes longer than was thought.
func (s *Session) stretchRTT() {
	if !s.awaited.IsZero() {
		s.SmoothedRTT = max(s.SmoothedRTT, time.Since(s.awaited)/2)
	}
}

func (s *Session) clock() uint64 { return uint64(time.Since(s.began).Microseconds()) }

// measure follows RFC 6298, but goes halfway to a sample that is far off. Behind a filling queue one
// loss silences TCP for a whole round trip, and a ping that TCP had to repeat only looks like a slow path.
func (s *Session) measure(pong uint64) {
	now := s.clock()
	if pong > now {
		return
	}
	s.Waiting = s.Waiting && pong < s.wrote
	if s.awaited = s.pinged; pong >= uint64(s.pinged.Sub(s.began).Microseconds()) {
		s.awaited = time.Time{}
	}
	sample := time.Duration(now-pong) * time.Microsecond
	if s.SmoothedRTT == 0 {
		s.SmoothedRTT, s.MeanDeviation = sample, sample/2
		return
	}
	if sample < s.SmoothedRTT/2 {
		s.SmoothedRTT, s.MeanDeviation = (s.SmoothedRTT+sample)/2, s.MeanDeviation/2
		return
	}
	if sample > 2*s.SmoothedRTT {
		s.SmoothedRTT, s.MeanDeviation = (s.SmoothedRTT+sample)/2, (sample-s.SmoothedRTT)/2
		return
	}
	s.MeanDeviation += ((s.SmoothedRTT - sample).Abs() - s.MeanDeviation) / 4
	s.SmoothedRTT += (sample - s.SmoothedRTT) / 8
}
