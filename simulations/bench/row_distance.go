package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

const jobsTopology = `network = "bench"
site.hub.address = %q
site.edge = {}
queue = [{ name = "jobs" }]
federation = [{ queue = "jobs", across = "*" }]
`

// measureDistantConsumer compares a consumer at the far end of a federated queue with one beside the publisher.
func measureDistantConsumer(s *sitting) error {
	p := newPath(150*time.Millisecond, 200, 0, 3, 3)
	r, err := newRig(s, p.with(cubic))
	if err != nil {
		return err
	}
	defer r.close()
	edge, hub, err := r.initNetwork(jobsTopology)
	if err != nil {
		return err
	}
	for _, site := range []ferrySite{hub, edge} {
		process, err := r.startSite(site, 0)
		if err == nil {
			err = r.awaitListener(process, site.end, site.amqpPort)
		}
		if err != nil {
			return err
		}
	}
	for _, prefetch := range []int{1, 20} {
		rateAt := func(site ferrySite, warmUpSeconds int) float64 {
			route, plan := load.AMQP(edge.amqp(edge.amqpPort), "", "jobs", site.amqp(site.amqpPort), "jobs"), s.plan(256, warmUpSeconds, p.seconds)
			consume := route.Consumer
			route.Consumer = func(ctx context.Context, _ int) (load.Consumer, error) { return consume(ctx, prefetch) }
			result, _ := s.run(r, contender{name: fmt.Sprintf("Ferry, prefetch %d at the %s", prefetch, site.name), route: route}, plan)
			return result.PerSecond
		}
		if near, far := rateAt(edge, 1), rateAt(hub, 2*p.warmUpSeconds); near > 0 {
			title := fmt.Sprintf("A federated queue's consumer 150 ms away, prefetch %d", prefetch)
			s.judge(title, "half the local rate", far >= near/2, "%.0f msg/s, and %.0f locally", far, near)
		}
	}
	return nil
}

// measureLossyLatency runs each broker alone, since they would delay each other.
func measureLossyLatency(s *sitting) error {
	p := lossyPath()
	for _, perSecond := range []float64{100, 1000} {
		plan, p99 := s.plan(wanBytes, 6, 12), map[string]float64{}
		plan.PerSecond = perSecond
		record := func(c contender, result load.Result) { p99[c.peer] = result.P99Milliseconds }
		s.sideBySide(p.job(s, ferry(0), cubic, plan, record))
		plan.WarmUp = s.short(2) // it has no loss to learn of
		s.sideBySide(p.job(s, natsLeaf(natsOptions{async: true}), bbr, plan, record))
		if own, peer := p99[""], p99[peerNATS]; own > 0 && peer > 0 {
			s.judge(fmt.Sprintf("%v, p99 at %g msg/s", p, perSecond), "half of NATS on BBR", own <= peer/2, "%.0f ms, and NATS %.0f", own, peer)
		}
	}
	return nil
}

// measureBurst times bursts on a link that is otherwise idle. The first meets a path of which nothing is known.
func measureBurst(s *sitting) error {
	const bursts, burstBytes, limitSeconds = 4, 3_000_000, 3.1
	p := satellitePath()
	timeBursts := func(b broker, tcp string, into *[]float64) func() error {
		return func() error {
			return s.with(p.with(tcp), []broker{b}, func(r *rig, contenders []contender) error {
				plan := s.plan(wanBytes, 0, 0)
				plan.WarmUp, plan.Duration, plan.Random, plan.Count = 0, 0, true, burstBytes/wanBytes
				for i := range bursts {
					// This outlasts the stripes of the last burst.
					if i > 0 && s.sleep(s.short(12)) != nil {
						break
					}
					if result, ok := s.run(r, contenders[0], plan); ok {
						*into = append(*into, result.Seconds)
					}
				}
				return nil
			})
		}
	}
	var own, peer []float64
	s.sideBySide(timeBursts(ferry(0), cubic, &own), timeBursts(natsLeaf(natsOptions{async: true}), bbr, &peer))
	if len(own) < bursts {
		return nil
	}
	later := func(took []float64) float64 { return slices.Sorted(slices.Values(took[1:]))[(bursts-1)/2] }
	beside := func(pick func([]float64) float64) string {
		if len(peer) < bursts {
			return ""
		}
		return fmt.Sprintf(", and NATS %.1f", pick(peer))
	}
	first, target := func(took []float64) float64 { return took[0] }, "1.4 times the link's 3.1 s"
	s.judge(p.String()+", the first 3 MB burst", target, first(own) <= 1.4*limitSeconds, "%.1f s%s", first(own), beside(first))
	s.judge("Later bursts, the median", target, later(own) <= 1.4*limitSeconds, "%.1f s%s", later(own), beside(later))
	return nil
}
