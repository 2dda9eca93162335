package mesh

import (
	"bytes"
	"slices"
	"time"
)

// What a metered link spends, in each direction, on news of other sites: their links and their addresses.
const (
	allowanceBytesPerSecond = 1
	allowanceBurstBytes     = 16 << 10
	// A link that carries messages earns this fraction of their bytes on top, so its routes stay fresh.
	allowanceShare = 32
	// deliveryBytes stands for the packet headers and the acknowledgement that each sending adds.
	deliveryBytes = 160
	// allowanceRecheck bounds the wait to notice what messages have earned.
	allowanceRecheck = time.Minute
)

// allowance is a token bucket that may be overdrawn, since a frame is never cut short.
type allowance struct {
	owed    float64
	at      time.Time
	carried int64
}

// wait returns how long to hold news back, given all that the connection has carried.
func (a *allowance) wait(carriedBytes int64) time.Duration {
	earned := time.Since(a.at).Seconds()*allowanceBytesPerSecond + float64(carriedBytes-a.carried)/allowanceShare
	a.owed, a.at, a.carried = max(0, a.owed-earned), time.Now(), carriedBytes
	if a.owed <= allowanceBurstBytes {
		return 0
	}
	return min(time.Duration((a.owed-allowanceBurstBytes)/allowanceBytesPerSecond+1)*time.Second, allowanceRecheck)
}

func (a *allowance) spend(size int) {
	if size > 0 {
		a.owed += float64(size + deliveryBytes)
	}
}

// announceThriftily repeats nothing, and pays from the allowance for news of others' addresses. It needs m.mu.
func (m *Mesh) announceThriftily(s *session, affordable bool) []byte {
	announced := s.announced
	mine := m.announce(s)
	whole := appendJSONFrame(nil, announcementFrame, mine)
	mine.Moved = nil
	ofSelf := appendJSONFrame(nil, announcementFrame, mine)
	switch {
	case bytes.Equal(whole, s.told):
		return nil
	case !bytes.Equal(ofSelf, s.toldOfSelf):
	case affordable:
		s.allowance.spend(len(whole))
	default:
		s.announced = announced
		return nil
	}
	s.told, s.toldOfSelf = whole, ofSelf
	return slices.Clip(whole)
}
