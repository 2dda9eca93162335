package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	trickleBytes = 200
	onTheWire    = "B a message"
	delayedFerry = "Ferry, max_delay of 5s"
	delayedLink  = `
[[link]]
between = ["edge", "hub"]
max_delay = "5s"
`
)

// measureTrickle counts the bytes that a slow, steady flow of small messages costs. They do not depend on load, so all cases run at once.
func measureTrickle(s *sitting) error {
	rates := []int{1, 20}
	titleOf := func(rate int) string {
		return fmt.Sprintf("Wire bytes for %d B of JSON, %d a second", trickleBytes, rate)
	}
	var jobs []func() error
	for _, rate := range rates {
		for _, b := range []broker{ferry(0), ferryWith(delayedFerry, ferryTopology+delayedLink, 0), natsLeaf(natsOptions{})} {
			jobs = append(jobs, func() error {
				return s.with(cleanPath().with(cubic), []broker{b}, func(r *rig, contenders []contender) error {
					lean, _ := byClient(contenders)
					countTrickle(r, lean[0], titleOf(rate), rate)
					return nil
				})
			})
		}
	}
	s.sideBySide(jobs...)
	for _, rate := range rates {
		title := titleOf(rate)
		peers := s.figures(title, func(f figure) bool { return !f.isFerry() })
		if len(peers) == 0 {
			continue
		}
		for _, own := range s.figures(title, figure.isFerry) {
			target, limit := "half of NATS", 0.5
			if own.Broker == delayedFerry {
				target, limit = "a quarter of NATS, with `max_delay`", 0.25
			}
			share := own.Value / peers[0].Value
			s.judge(title, target, share <= limit, "%.2f of %s", share, peers[0].Broker)
		}
	}
	return nil
}

func countTrickle(r *rig, c contender, title string, rate int) {
	var each float64
	plan := r.plan(trickleBytes, 15, 0)
	plan.PerSecond, plan.Duration = float64(rate), 0
	plan.During = func(_ context.Context, arrived func() int64) error {
		bytes, messages := r.link.SentBytes(), arrived()
		// A shortened run must still see a delayed batch.
		if err := r.sleep(max(r.short(60), 10*time.Second)); err != nil {
			return err
		}
		if bytes, messages = r.link.SentBytes()-bytes, arrived()-messages; messages == 0 {
			return errors.New("no message arrived")
		}
		each = float64(bytes) / float64(messages)
		return nil
	}
	if _, ok := r.run(r, c, plan); ok {
		r.record(title, c, each, onTheWire)
	}
}
