package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

const (
	perSecond = "msg/s"
	rounds    = 3
)

func sizes() []int { return []int{256, 1024} }

func sizeName(sizeBytes int) string {
	if sizeBytes%1024 == 0 {
		return fmt.Sprintf("%d KiB", sizeBytes/1024)
	}
	return fmt.Sprintf("%d B", sizeBytes)
}

// race records each contender's median rate. They take turns, so that a slow spell of the machine hits them alike.
func (s *sitting) race(r *rig, title string, contenders []contender, rounds int, plan func(contender) load.Plan) {
	rates := make([][]float64, len(contenders))
	for round := range max(1, rounds/s.shorten) {
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			if len(rates[i]) < round {
				continue // it has failed
			}
			settleDisk()
			if result, ok := s.run(r, contenders[i], plan(contenders[i])); ok {
				rates[i] = append(rates[i], result.PerSecond)
			}
		}
	}
	for i, c := range contenders {
		if len(rates[i]) > 0 {
			s.record(title, c, median(rates[i]), perSecond)
		}
	}
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// byClient splits off the contenders that use amqp091-go.
func byClient(all []contender) (lean, library []contender) {
	for _, c := range all {
		if c.library {
			library = append(library, c)
		} else {
			lean = append(lean, c)
		}
	}
	return lean, library
}

func measureLoopback(s *sitting) error {
	title := func(sizeBytes int) string { return "Loopback, " + sizeName(sizeBytes) }
	raceAll := func(rounds, warmUpSeconds, seconds int) func(*rig, []contender) error {
		return func(r *rig, contenders []contender) error {
			for _, sizeBytes := range sizes() {
				chosen := slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool { return !s.chosen(title(sizeBytes) + ", " + c.name) })
				s.race(r, title(sizeBytes), chosen, rounds, func(contender) load.Plan { return s.plan(sizeBytes, warmUpSeconds, seconds) })
			}
			return nil
		}
	}
	s.fail("Ferry and NATS", s.with(placement{}, []broker{ferry(0), natsLeaf(natsOptions{}), natsLeaf(natsOptions{async: true})}, raceAll(rounds, 1, 3)))
	s.fail("RabbitMQ", s.with(placement{}, []broker{rabbit()}, raceAll(1, 2, 4)))
	for _, sizeBytes := range sizes() {
		s.judgeRate(title(sizeBytes), 3, "NATS without fsync", func(f figure) bool { return f.Peer == peerNATS })
		s.judgeUsualClients(title(sizeBytes))
		s.judgeRate(title(sizeBytes), 10, "RabbitMQ with quorum queues", func(f figure) bool { return f.Peer == peerRabbit })
	}
	return nil
}

// judgeUsualClients compares Ferry under amqp091-go with the faster of the NATS servers, which always have nats.go.
func (s *sitting) judgeUsualClients(title string) {
	own := slices.IndexFunc(s.outcome.Figures, func(f figure) bool { return f.Case == title && f.isFerry() && f.Library })
	if peers := s.figures(title, func(f figure) bool { return f.Peer == peerNATS }); own >= 0 && len(peers) > 0 {
		best := peers[len(peers)-1]
		ratio := s.outcome.Figures[own].Value / best.Value
		s.judge(title+", amqp091-go", "2 times NATS without fsync", ratio >= 2, "%.2f times %s", ratio, best.Broker)
	}
}

func measureLatency(s *sitting) error {
	const p50, p99 = "Latency at 1,000 msg/s, p50", "Latency at 1,000 msg/s, p99"
	plan := s.plan(1024, 2, 6)
	plan.PerSecond = 1000
	for _, b := range []broker{ferry(0), natsLeaf(natsOptions{fsync: true}), natsLeaf(natsOptions{}), rabbit()} {
		s.fail(b.name, s.with(placement{}, []broker{b}, func(r *rig, contenders []contender) error {
			for _, c := range contenders {
				if c.library && c.peer != "" {
					continue
				}
				settleDisk()
				if result, ok := s.run(r, c, plan); ok {
					s.record(p50, c, result.P50Milliseconds, "ms")
					s.record(p99, c, result.P99Milliseconds, "ms")
				}
			}
			return nil
		}))
	}
	for _, title := range []string{p50, p99} {
		own, peers := s.figures(title, figure.isFerry), s.figures(title, func(f figure) bool { return !f.isFerry() && f.Fsync })
		if len(own) > 0 && len(peers) > 0 {
			s.judge(title, "below every peer that fsyncs", own[0].Value < peers[0].Value, "%.2f times %s", own[0].Value/peers[0].Value, peers[0].Broker)
		}
	}
	return nil
}

func measureSlowFsync(s *sitting) error {
	fast, slow := ferry(0), ferry(10*time.Millisecond)
	return s.with(placement{}, []broker{fast, slow}, func(r *rig, contenders []contender) error {
		lean, _ := byClient(contenders)
		for _, sizeBytes := range sizes() {
			title := "Each fsync slowed to 10 ms, " + sizeName(sizeBytes)
			s.race(r, title, lean, 2, func(c contender) load.Plan {
				plan := s.plan(sizeBytes, 1, 3)
				if c.name == slow.name {
					plan.Window, plan.MaxAhead = 65535, 2*plan.MaxAhead
				}
				return plan
			})
			named := func(b broker) []figure { return s.figures(title, func(f figure) bool { return f.Broker == b.name }) }
			if before, after := named(fast), named(slow); len(before) > 0 && len(after) > 0 {
				ratio := after[0].Value / before[0].Value
				s.judge(title, "half of the loopback rate", ratio >= 0.5, "%.2f times that rate", ratio)
			}
		}
		return nil
	})
}
