package main

import (
	"context"
	"fmt"
	"time"
)

// measureHeal cuts several paths, for lengths on both sides of the link's timeouts, while messages trickle in.
func measureHeal(s *sitting) error {
	const title = "From the heal of a silent cut to the first message"
	var jobs []func() error
	for _, seconds := range []int{2, 4, 7, 9, 12, 16, 23, 37, 53, 75} {
		jobs = append(jobs, func() error {
			cut := max(time.Second, s.short(seconds))
			return s.with(cleanPath().with(cubic), []broker{ferry(0)}, func(r *rig, contenders []contender) error {
				var took time.Duration
				plan := s.plan(256, 3, 0)
				plan.PerSecond, plan.Random, plan.Patience = 5, true, cut+plan.Patience
				plan.During = func(ctx context.Context, arrived func() int64) error {
					r.link.SetCut(true)
					err := s.sleep(cut)
					before, healed := arrived(), time.Now()
					for r.link.SetCut(false); err == nil && arrived() == before; err = ctx.Err() {
						time.Sleep(5 * time.Millisecond)
					}
					took = time.Since(healed)
					return err
				}
				c := contenders[0]
				c.name = fmt.Sprintf("Ferry, cut for %g s", cut.Seconds())
				if _, ok := s.run(r, c, plan); ok {
					s.record(title, c, took.Seconds(), "s")
				}
				return nil
			})
		})
	}
	s.sideBySide(jobs...)
	if cuts := s.figures(title, figure.isFerry); len(cuts) > 0 {
		worst := cuts[len(cuts)-1].Value
		s.judge(title, "3 s", worst <= 3, "%.2f s at worst, in %d cuts", worst, len(cuts))
	}
	return nil
}
