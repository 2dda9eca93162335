package mesh

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/store/wake"
)

// A site tells each peer its wall clock once, and again only if that jumps. Nothing but status depends on it.
const (
	clockCheckInterval = time.Minute
	clockJump          = 10 * time.Second
	// maxSkew exceeds the longest that a frame can be held up on a link that stays up.
	maxSkew = 2 * time.Minute
)

// clockOffset is a wall clock less this site's monotonic one, in milliseconds. It stays the same until the wall clock jumps.
type clockOffset struct {
	millis int64
	known  bool
}

func (m *Mesh) offsetOf(wallMillis int64) clockOffset {
	return clockOffset{wallMillis - time.Since(m.started).Milliseconds(), true}
}

func (m *Mesh) ownOffset() clockOffset { return m.offsetOf(m.config.Clock().UnixMilli()) }

func (o clockOffset) minus(other clockOffset) time.Duration {
	return time.UnixMilli(o.millis).Sub(time.UnixMilli(other.millis))
}

func (s *session) appendClockLocked(frames []byte) []byte {
	now := s.mesh.config.Clock().UnixMilli()
	if offset := s.mesh.offsetOf(now); !s.toldClock.known || offset.minus(s.toldClock).Abs() > clockJump {
		s.toldClock, frames = offset, appendFrame(frames, clockFrame, binary.AppendVarint(nil, now))
	}
	return frames
}

func (s *session) receiveClock(body []byte) error {
	m := s.mesh
	wallMillis, n := binary.Varint(body)
	if n <= 0 {
		return errors.New("a clock reading is cut short")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s.theirClock = m.offsetOf(wallMillis)
	return nil
}

func (m *Mesh) watchClock() {
	for last := m.ownOffset(); wake.Sleep(m.ctx, clockCheckInterval); {
		if now := m.ownOffset(); now.minus(last).Abs() > clockJump {
			m.log.Warn("the wall clock has jumped", "by", now.minus(last).Round(time.Second))
			last = now
			m.mu.Lock()
			m.wakeSessionsLocked()
			m.mu.Unlock()
		}
	}
}

func (m *Mesh) skewProblemsLocked(p *peer) []Problem {
	if p.link() == nil || !p.session.theirClock.known {
		return nil
	}
	skew, way := p.session.theirClock.minus(m.ownOffset()), "ahead of"
	if skew.Abs() <= maxSkew {
		return nil
	}
	if skew < 0 {
		way = "behind"
	}
	amount := skew.Abs().Round(time.Second).String()
	if days := skew.Abs() / (24 * time.Hour); days > 2 {
		amount = fmt.Sprintf("%d days", days)
	}
	return []Problem{{Code: ClockSkew, Site: p.name,
		Message: fmt.Sprintf("the clock of site %s is %s %s that of %s; messages still flow, but set whichever is wrong", p.name, amount, way, m.self)}}
}
