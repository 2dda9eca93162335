package goodput

import (
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/wan"
	"github.com/ferrymq/ferry/store"
)

// trickle sends messages at a steady rate, and gives the times that they took, the least first.
func (p *pair) trickle(from *site, perSecond int, duration time.Duration, fill func([]byte)) (took []time.Duration) {
	var sentAt []time.Time
	for began := time.Now(); time.Since(began) < duration; time.Sleep(time.Second / time.Duration(perSecond)) {
		sentAt = append(sentAt, time.Now())
		from.send("bulk", 1, fill)
	}
	for i, at := range p.awaitLast(from, len(sentAt)) {
		took = append(took, at.Sub(sentAt[i]))
	}
	slices.Sort(took)
	return took
}

// awaitLast waits for all that a site has sent, and says when the last so many arrived.
func (p *pair) awaitLast(from *site, count int) (arrivedAt []time.Time) {
	var sent int
	from.store.Update(func(*store.Tx) { sent = int(from.sent["bulk"]) })
	for began := time.Now(); from.peer.arrived("bulk") < sent; time.Sleep(10 * ms) {
		if time.Since(began) > 5*time.Minute {
			from.t.Fatalf("%d of %d messages arrived", from.peer.arrived("bulk"), sent)
		}
	}
	from.peer.store.Update(func(*store.Tx) { arrivedAt = slices.Clone(from.peer.arrivedAt[sent-count:]) })
	return arrivedAt
}

// burst says how long so many bytes take.
func (p *pair) burst(from *site, bytes int, fill func([]byte)) time.Duration {
	began := time.Now()
	from.send("bulk", bytes/payloadBytes, fill)
	return p.awaitLast(from, 1)[0].Sub(began)
}

// roomy loses packets, and a hundred messages a second use a tenth of it.
var roomy = path{rtt: 150 * ms, queue: 150 * ms, mbit: 10, loss: 0.015}

func TestLossDelaysFewMessagesWhereThereIsRoom(t *testing.T) {
	over(t, roomy, func(t *testing.T, p *pair) {
		p.trickle(p.edge, 100, 15*time.Second, noise())
		// Without copies, about a quarter wait for a repeat.
		if took := p.trickle(p.edge, 100, 15*time.Second, noise()); took[len(took)*9/10] > p.rtt*2/3 {
			t.Errorf("a tenth of the messages took over %v", took[len(took)*9/10])
		}
		counted, carried := p.edge.link().SentBytes, p.network.Traffic()[wan.Direction{From: "edge", To: "hub"}]
		if counted > carried || counted < carried*9/10 {
			t.Errorf("status counts %d of %d bytes", counted, carried)
		}
	})
}

func TestPacketsAreSentOnceWhereCopiesWouldCost(t *testing.T) {
	skipUnderShort(t)
	for name, on := range map[string]path{
		"clean":   {rtt: roomy.rtt, queue: 20 * ms, mbit: roomy.mbit},
		"metered": roomy.with("metered = true"),
		"capped":  roomy.with(`bandwidth = "1Mbit"`),
	} {
		t.Run(name, func(t *testing.T) {
			over(t, on, func(t *testing.T, p *pair) {
				if on.loss == 0 {
					p.burst(p.edge, 3_000_000, noise()) // it overflows the queue
				}
				before, sent := p.sentBytes(), len(p.trickle(p.edge, 80, 15*time.Second, noise()))
				if each := int(p.sentBytes()-before) / sent; each > payloadBytes*7/4 {
					t.Errorf("each message took %d bytes", each)
				}
			})
		})
	}
}

func TestCopiesLeaveARivalItsShare(t *testing.T) {
	skipUnderShort(t)
	over(t, path{rtt: 100 * ms, queue: 25 * ms, mbit: 4}, func(t *testing.T, p *pair) {
		p.compete(p.edge)
		began := time.Now()
		p.trickle(p.edge, 190, 30*time.Second, noise()) // two fifths of the path
		if share := float64(p.hub.socket.receivedBytes.Load()) / time.Since(began).Seconds() / p.bytesPerSecond(); share < 1.0/3 {
			t.Errorf("the rival got %.2f of the path", share)
		}
	})
}

func TestABurstFindsThePathRemembered(t *testing.T) {
	skipUnderShort(t)
	over(t, path{rtt: 600 * ms, queue: 600 * ms, mbit: 10, loss: 0.01}, func(t *testing.T, p *pair) {
		// The path needs 3 s, and slow start 6. Each pause outlasts the stripes.
		var took []time.Duration
		for len(took) < 8 {
			time.Sleep(3 * time.Minute)
			if took = append(took, p.burst(p.edge, 3_000_000, noise())); slices.Min(took) < 5*time.Second {
				return
			}
		}
		t.Errorf("the bursts took %v", took)
	})
}
