package broker

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/store"
)

// ratePeriod is how often rates are taken, and the time that they cover.
const ratePeriod = 5 * time.Second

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
				total.Add(q.TakeRates(elapsed))
			}
		}
		total.Entered = b.totals.Published
		b.meter.Read(total, 0, 0, elapsed)
	})
}

// Rates are those of the Totals, with what clients publish as Entered. Depths are left to each queue.
func (b *Broker) Rates() (rates queue.Rates) {
	b.store.Update(func(*store.Tx) { rates = b.meter.Rates })
	return rates
}
