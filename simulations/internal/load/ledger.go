package load

import (
	"bytes"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// Two publisher numbers are kept for messages that are not counted.
const (
	opening = math.MaxUint16 - iota // repeated until the path works
	closing                         // follows each publisher's last message, and so any duplicate of it
)

const never = time.Duration(math.MaxInt64)

var errForeign = errors.New("the queue holds a message that no benchmark published; it was left there. Use a queue that nothing else does")

// ledger records what consumers receive.
type ledger struct {
	run    uint32
	bodies *Bodies
	epoch  time.Time

	projected bool

	sent                                 []atomic.Int64 // by each publisher
	received, openings, closings, others atomic.Int64

	mu       sync.Mutex
	seen     [][]uint64 // a bit for each message of each publisher
	from, to time.Duration
	last     time.Duration // the latest arrival between them
	measured int64
	latency  histogram
	result   Result
}

func (l *ledger) now() time.Duration { return time.Since(l.epoch) }

// consume records until the consumer fails. Order is judged for each pair of publisher and consumer.
func (l *ledger) consume(consumer Consumer) error {
	next := make([]uint64, len(l.sent))
	for {
		body, err := consumer.Next()
		if err != nil {
			return err
		}
		now := l.now()
		switch m, marked, intact := l.bodies.Read(body); {
		case !marked:
			return errForeign
		case m.Run != l.run:
			l.others.Add(1)
		case m.Publisher == opening:
			l.openings.Add(1)
		case m.Publisher == closing:
			l.closings.Add(1)
		case l.projected:
			whole := l.bodies.tail(m)
			last := whole[bytes.LastIndexByte(whole, ','):]
			l.record(m, len(body) == len(jsonPrefix)+2*markBytes+1+len(last) && bytes.HasSuffix(body, last), now, next)
		default:
			l.record(m, intact, now, next)
		}
	}
}

func (l *ledger) record(m Mark, intact bool, now time.Duration, next []uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if int(m.Publisher) >= len(l.sent) || m.Number >= uint64(l.sent[m.Publisher].Load()) {
		l.result.Damaged++
		return
	}
	seen, word, bit := &l.seen[m.Publisher], m.Number/64, uint64(1)<<(m.Number%64)
	for uint64(len(*seen)) <= word {
		*seen = append(*seen, 0)
	}
	switch {
	case (*seen)[word]&bit != 0:
		l.result.Duplicated++
		return
	case !intact:
		l.result.Damaged++
	case m.Number < next[m.Publisher]:
		l.result.Reordered++
	}
	(*seen)[word] |= bit
	next[m.Publisher] = max(next[m.Publisher], m.Number+1)
	l.received.Add(1)
	if now >= l.from && now < l.to {
		l.measured++
		l.last = now
	}
	if m.Sent >= l.from {
		l.latency.add(now - m.Sent)
	}
}

// measure sets the time in which arrivals count towards the rate.
func (l *ledger) measure(from, to time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.from, l.to = from, to
}

func (l *ledger) totalSent() (total int64) {
	for i := range l.sent {
		total += l.sent[i].Load()
	}
	return total
}

// close expects that everything sent was confirmed.
func (l *ledger) close(sizeBytes int) Result {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.result
	r.Confirmed, r.Received, r.Stale = l.totalSent(), l.received.Load(), l.others.Load()
	r.Lost = r.Confirmed - r.Received
	if l.to == never {
		l.to = l.last
	}
	if l.to > l.from {
		r.Seconds = (l.to - l.from).Seconds()
		r.PerSecond = float64(l.measured) / r.Seconds
		r.BytesPerSecond = r.PerSecond * float64(sizeBytes)
	}
	r.P50Milliseconds, r.P99Milliseconds = l.latency.milliseconds(0.5), l.latency.milliseconds(0.99)
	return r
}
