package load

import "time"

const (
	// timerSlack is the lateness that is blamed on this machine's timers. Beyond it, a message that a slow
	// broker kept from being sent on time is timed from when it was due.
	timerSlack = 5 * time.Millisecond
	// burst is how many messages a publisher sends between looks at the backlog.
	burst = 32
)

// publish sends one publisher's share. The warm-up runs from began until from.
func (r *run) publish(index int, publisher Publisher, began, from, to time.Duration) error {
	remaining := (r.Count + int64(r.Publishers-1-index)) / int64(r.Publishers)
	var body []byte
	for number := int64(0); ; number++ {
		now := r.now()
		if r.Count > 0 && remaining == 0 && now >= from {
			break
		}
		var err error
		if r.PerSecond > 0 {
			turn := float64(number*int64(r.Publishers) + int64(index))
			now, err = r.awaitTurn(publisher, now, min(to, began+time.Duration(turn/r.PerSecond*float64(time.Second))))
		} else if number%burst == 0 {
			now, err = r.awaitRoom(publisher, to)
		}
		if err != nil {
			return err
		}
		if now >= to || r.stopped() || r.Count > 0 && remaining == 0 && now >= from {
			break
		}
		if now >= from {
			remaining--
		}
		body = r.bodies.Append(body[:0], Mark{Run: r.run, Publisher: uint16(index), Number: uint64(number), Sent: now})
		r.sent[index].Add(1)
		if err := publisher.Publish(body); err != nil {
			return err
		}
		if r.PerSecond > 0 && r.now() >= to {
			break // a broker that cannot keep up does not make the run longer
		}
	}
	return publisher.Flush()
}

// awaitTurn returns the time from which the message's latency counts.
func (r *run) awaitTurn(publisher Publisher, now, due time.Duration) (time.Duration, error) {
	if now < due {
		if err := publisher.Push(); err != nil {
			return 0, err
		}
		r.sleep(due - r.now())
		now = r.now()
	}
	return min(now, due+timerSlack), nil
}

func (r *run) awaitRoom(publisher Publisher, to time.Duration) (time.Duration, error) {
	for r.totalSent()-r.received.Load() >= r.allowed.Load() && !r.stopped() && r.now() < to {
		if err := publisher.Push(); err != nil {
			return 0, err
		}
		r.sleep(time.Millisecond)
	}
	return r.now(), nil
}
