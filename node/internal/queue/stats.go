package queue

import "time"

// Traffic counts the messages of one queue, or of all, since the node started.
type Traffic struct {
	Entered     int64
	Delivered   int64 // redeliveries included
	Redelivered int64
	Acked       int64 // by a consumer that acknowledges
}

// Add adds other traffic.
func (t *Traffic) Add(other Traffic) {
	t.Entered += other.Entered
	t.Delivered += other.Delivered
	t.Redelivered += other.Redelivered
	t.Acked += other.Acked
}

// Rates are changes a second, in a Traffic and in the depth of a queue.
type Rates struct {
	Entered, Delivered, Redelivered, Acked float64
	Ready, Unacked                         float64 // Ready includes what waits for room
}

// Credit describes a queue's consumers to those who share work with it.
type Credit struct {
	Consumers      int
	FreeSlots      int // how many more deliveries their prefetch allows
	Ready, Unacked int
	// These count from the node's start.
	Entered, Acked int64
	// The queue's limits, or the greatest number if it has none.
	MaxLength, MaxBytes int64
}

// Counts are the messages that left a queue, or never entered it, other than by an ack.
type Counts struct{ Expired, Overflowed, Discarded, Refused, Damaged int64 }

// Meter turns one reading after another into rates.
type Meter struct {
	traffic     Traffic
	ready, held int
	Rates       Rates
}

// Read gives no rates if no time has passed.
func (m *Meter) Read(t Traffic, ready, held int, elapsed time.Duration) {
	if elapsed > 0 {
		rate := func(change int64) float64 { return float64(change) / elapsed.Seconds() }
		m.Rates = Rates{
			Entered: rate(t.Entered - m.traffic.Entered), Delivered: rate(t.Delivered - m.traffic.Delivered),
			Redelivered: rate(t.Redelivered - m.traffic.Redelivered), Acked: rate(t.Acked - m.traffic.Acked),
			Ready: rate(int64(ready - m.ready)), Unacked: rate(int64(held - m.held)),
		}
	}
	m.traffic, m.ready, m.held = t, ready, held
}

// Add adds other counts, or with a sign of -1 subtracts them.
func (c *Counts) Add(other Counts, sign int64) {
	c.Expired += sign * other.Expired
	c.Overflowed += sign * other.Overflowed
	c.Discarded += sign * other.Discarded
	c.Refused += sign * other.Refused
	c.Damaged += sign * other.Damaged
}

type stats struct {
	counts  Counts
	unsaved bool // the counts have changed
	traffic Traffic
	meter   *Meter // nil while the queue has had no message
}

// Status is a queue at one moment.
type Status struct {
	Ready               int
	Waiting             int // arrivals behind a full queue
	Delayed             int
	Unacked             int
	Consumers           int
	Groups              int // that consumers hold messages of
	Bytes, DelayedBytes int64
	Scheduled           bool // it has a timer running
	Counts              Counts
	Traffic             Traffic
	Rates               Rates
}

// Status describes the queue.
func (q *Queue) Status() Status {
	s := Status{
		Ready: q.Limit.Admitted(), Delayed: len(q.delays.due), Unacked: q.held, Consumers: q.ConsumerCount(), Groups: len(q.consumers.groups),
		Scheduled: q.alarm.IsSet(), Counts: q.stats.counts, Traffic: q.stats.traffic,
	}
	s.Waiting = q.Ready() - s.Ready
	if _, s.Bytes = q.Size(); q.delays.list != nil {
		s.DelayedBytes = q.delays.list.Bytes()
	}
	if q.stats.meter != nil {
		s.Rates = q.stats.meter.Rates
	}
	return s
}

// TakeRates measures the queue's Rates over the time since the last call, and returns its Traffic.
func (q *Queue) TakeRates(elapsed time.Duration) Traffic {
	s := &q.stats
	if s.meter == nil && (s.traffic != Traffic{} || !q.Empty()) {
		s.meter = &Meter{}
	}
	if s.meter != nil {
		s.meter.Read(s.traffic, q.Ready(), q.held, elapsed)
	}
	return s.traffic
}
