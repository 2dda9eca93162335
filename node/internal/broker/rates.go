package broker

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/store"
)

// ratePeriod is how often rates are taken, and the time that they cover.
const ratePeriod = 5 * time.Second

// meter turns one reading after another into rates.
type meter struct {
	traffic        queue.Traffic
	ready, unacked int
	rates          queue.Rates
}

// read gives no rates if no time has passed.
func (m *meter) read(t queue.Traffic, ready, unacked int, elapsed time.Duration) {
	if elapsed > 0 {
		rate := func(change int64) float64 { return float64(change) / elapsed.Seconds() }
		m.rates = queue.Rates{
			Entered: rate(t.Entered - m.traffic.Entered), Delivered: rate(t.Delivered - m.traffic.Delivered),
			Redelivered: rate(t.Redelivered - m.traffic.Redelivered), Acked: rate(t.Acked - m.traffic.Acked),
			Ready: rate(int64(ready - m.ready)), Unacked: rate(int64(unacked - m.unacked)),
		}
	}
	m.traffic, m.ready, m.unacked = t, ready, unacked
}

func (q *Queue) rates() queue.Rates {
	if q.meter == nil {
		return queue.Rates{}
	}
	return q.meter.rates
}

// KeepRates takes the rates until stop is closed. Without it they stay zero.
func (b *Broker) KeepRates(stop <-chan struct{}) {
	ticker := time.NewTicker(ratePeriod)
	defer ticker.Stop()
	for last, elapsed := time.Now(), time.Duration(0); ; {
		b.takeRates(elapsed)
		select {
		case <-ticker.C:
			now := time.Now()
			last, elapsed = now, now.Sub(last)
		case <-stop:
			return
		}
	}
}

func (b *Broker) takeRates(elapsed time.Duration) {
	b.store.Update(func(*store.Tx) {
		total := b.totals.Traffic
		for _, host := range b.vhosts {
			for _, q := range host.queues {
				total.Add(q.traffic)
				if q.meter == nil && (q.traffic != queue.Traffic{} || !q.empty()) {
					q.meter = &meter{}
				}
				if q.meter != nil {
					q.meter.read(q.traffic, q.ready(), q.held, elapsed)
				}
			}
		}
		total.Entered = b.totals.Published
		b.meter.read(total, 0, 0, elapsed)
	})
}

// Rates are those of the Totals, with what clients publish as Entered. Depths are left to each queue.
func (b *Broker) Rates() (rates queue.Rates) {
	b.store.Update(func(*store.Tx) { rates = b.meter.rates })
	return rates
}
