package main

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/load"
	"github.com/ferrymq/ferry/simulations/internal/tunlink"
)

const (
	cubic, bbr = "cubic", "bbr"
	ofLink     = "% of the link"
	wanBytes   = 1024
)

// path is an emulated WAN, and how long Ferry gets to settle on it and is then measured.
type path struct {
	conditions             tunlink.Conditions
	warmUpSeconds, seconds int
}

func newPath(roundTrip time.Duration, megabits, loss float64, warmUpSeconds, seconds int) path {
	return path{tunlink.Conditions{RoundTrip: roundTrip, BitsPerSecond: megabits * 1e6, Queue: roundTrip, Loss: loss}, warmUpSeconds, seconds}
}

func cleanPath() path     { return newPath(150*time.Millisecond, 50, 0, 8, 10) }
func lossyPath() path     { return newPath(150*time.Millisecond, 50, 0.01, 15, 20) }
func satellitePath() path { return newPath(600*time.Millisecond, 10, 0.01, 35, 40) }

func (p path) String() string {
	c := p.conditions
	return fmt.Sprintf("%d ms, %g Mbit/s, %g%% loss", c.RoundTrip.Milliseconds(), c.BitsPerSecond/1e6, c.Loss*100)
}

func (p path) with(tcp string) placement { return placement{&p.conditions, tcp} }

func (p path) share(bytesPerSecond float64) float64 {
	return 100 * 8 * bytesPerSecond / p.conditions.BitsPerSecond
}

// plan keeps enough on the way for a dozen round trips, which covers any recovery from loss.
func (p path) plan(s *sitting, random bool) load.Plan {
	plan := s.plan(wanBytes, p.warmUpSeconds, p.seconds)
	plan.Random, plan.Lead, plan.MaxAhead = random, 12*p.conditions.RoundTrip, 1<<17
	plan.MinAhead = int64(p.conditions.BitsPerSecond / 8 / wanBytes) // a second of the link
	return plan
}

// job measures a broker on a path of its own.
func (p path) job(s *sitting, b broker, tcp string, plan load.Plan, record func(contender, load.Result)) func() error {
	return func() error {
		return s.with(p.with(tcp), []broker{b}, func(r *rig, contenders []contender) error {
			lean, _ := byClient(contenders)
			for _, c := range lean {
				if c.peer != "" {
					c.name += ", " + map[string]string{cubic: "cubic", bbr: "BBR"}[tcp]
				}
				if result, ok := s.run(r, c, plan); ok {
					record(c, result)
				}
			}
			return nil
		})
	}
}

func (p path) measureJSON(s *sitting) error {
	title := p.String() + ", JSON"
	record := func(c contender, result load.Result) { s.record(title, c, result.PerSecond, perSecond) }
	s.sideBySide(p.job(s, ferry(0), cubic, p.plan(s, false), record))

	// One TCP connection settles within a few seconds.
	nats, plan := natsLeaf(natsOptions{async: true, compress: true}), path{p.conditions, 5, 10}.plan(s, false)
	rabbitPlan := path{p.conditions, 4, 6}.plan(s, false)
	s.sideBySide(p.job(s, nats, bbr, plan, record))
	s.sideBySide(p.job(s, rabbit(), bbr, rabbitPlan, record))
	if p.conditions.Loss > 0 {
		// Loss leaves cubic almost idle, and slow to drain.
		plan.MinAhead, rabbitPlan.MinAhead = 512, 256
		s.sideBySide(p.job(s, nats, cubic, plan, record), p.job(s, rabbit(), cubic, rabbitPlan, record))
	} else {
		s.sideBySide(p.job(s, nats, cubic, plan, record))
		s.sideBySide(p.job(s, rabbit(), cubic, rabbitPlan, record))
	}
	s.judgeRate(title, 2, "the best tuned peer", func(figure) bool { return true })
	return nil
}

func (p path) measureRandom(s *sitting) error {
	title, plan := p.String()+", random bytes", p.plan(s, true)
	record := func(c contender, result load.Result) { s.record(title, c, p.share(result.BytesPerSecond), ofLink) }
	s.sideBySide(p.job(s, ferry(0), cubic, plan, record), p.job(s, natsLeaf(natsOptions{async: true}), bbr, plan, record))
	for _, own := range s.figures(title, figure.isFerry) {
		s.judge(title, "payload at 85% of the link's rate", own.Value >= 85, "%.1f%%", own.Value)
	}
	return nil
}
