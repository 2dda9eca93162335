package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

const queueWindow = 16384

// localRoute stays at the hub.
func localRoute(hub ferrySite) load.Route {
	return load.AMQP(hub.amqp(hub.amqpPort), "events", routingKey, hub.amqp(hub.amqpPort), "inbox")
}

// timeToServe starts the hub, and times it until it has taken on a consumer.
func (r *rig) timeToServe(hub ferrySite) (p *process, consumer load.Consumer, took time.Duration, err error) {
	began := time.Now()
	if p, err = r.startSite(hub, 0); err == nil {
		err = r.whenReady(p, func() (err error) { consumer, err = localRoute(hub).Consumer(r.ctx, queueWindow); return err })
	}
	return p, consumer, time.Since(began), err
}

func measureIdle(s *sitting) error {
	r, err := newRig(s, placement{})
	if err != nil {
		return err
	}
	defer r.close()
	edge, hub, err := r.initFerry()
	if err != nil {
		return err
	}
	var hubProcess *process
	var starts []float64
	settleDisk()
	for range 5 {
		if hubProcess != nil {
			hubProcess.gentle = true
			hubProcess.stop()
		}
		p, consumer, took, err := r.timeToServe(hub)
		if err != nil {
			return errors.Join(err, r.logTails())
		}
		consumer.Close()
		hubProcess, starts = p, append(starts, took.Seconds())
	}
	s.judge("Idle node, time to serve", "0.2 s", max(starts[0], median(starts[1:])) <= 0.2, "%.3f s at its first start, then %.3f s", starts[0], median(starts[1:]))

	edgeProcess, err := r.startSite(edge, 0)
	if err == nil {
		err = r.awaitListener(edgeProcess, edge.end, edge.amqpPort)
	}
	if err != nil {
		return errors.Join(err, r.logTails())
	}
	// One message proves that the link is up.
	plan := s.plan(256, 0, 0)
	plan.Count, plan.Random = 1, true
	if _, ok := s.run(r, amqpContenders("Ferry", edge.amqp(edge.amqpPort), "events", hub.amqp(hub.amqpPort), "inbox")[0], plan); !ok {
		return nil
	}
	if err := s.sleep(s.short(10)); err != nil {
		return err
	}
	var resident, anonymous float64
	for _, p := range []*process{edgeProcess, hubProcess} {
		rss, rssErr := p.mebibytes("VmRSS")
		anon, anonErr := p.mebibytes("RssAnon")
		if err := errors.Join(rssErr, anonErr); err != nil {
			return err
		}
		resident, anonymous = max(resident, rss), max(anonymous, anon)
	}
	// Most of an idle node's RSS is its executable, whose pages the kernel can drop and read again.
	s.judge("Idle node, anonymous memory", "25 MiB of RssAnon; RSS is not judged", anonymous <= 25, "%.1f MiB anonymous, of %.1f MiB RSS", anonymous, resident)
	return nil
}

func measureDeepQueue(s *sitting) error {
	r, err := newRig(s, placement{})
	if err != nil {
		return err
	}
	defer r.close()
	if err := r.deepQueue(uint64(10_000_000 / s.shorten)); err != nil {
		return errors.Join(err, r.logTails())
	}
	return nil
}

// deepQueue fills a queue, kills the node, starts it again and checks every message.
func (r *rig) deepQueue(count uint64) error {
	_, hub, err := r.initFerry()
	if err != nil {
		return err
	}
	bodies := load.NewBodies(256, false)
	filling, err := r.fillAndKill(hub, bodies, count)
	if err != nil {
		return err
	}
	began := time.Now()
	p, consumer, _, err := r.timeToServe(hub)
	if err != nil {
		return err
	}
	defer consumer.Close()
	var took time.Duration
	// The last message follows all the others, and so any duplicate.
	for number := range count + 1 {
		if number == count {
			if err := r.fill(hub, bodies, count, count+1); err != nil {
				return err
			}
		}
		body, err := consumer.Next()
		if err != nil {
			return fmt.Errorf("after %d messages: %w", number, err)
		}
		if mark, marked, intact := bodies.Read(body); !marked || !intact || mark.Number != number {
			return fmt.Errorf("message %d is lost, repeated or damaged", number)
		}
		if number == 0 {
			took = time.Since(began)
		}
	}
	draining, err := p.mebibytes("VmHWM")
	anonymous, anonErr := p.mebibytes("RssAnon")
	if err := errors.Join(err, anonErr); err != nil {
		return err
	}
	title := grouped(float64(count)) + " messages queued"
	r.judge(title+", resident", "100 MiB", max(filling, draining) <= 100, "at most %.0f MiB while filling, %.0f MiB while draining; %.0f MiB anonymous at the end", filling, draining, anonymous)
	r.judge(title+", first delivery after SIGKILL", "2 s", took <= 2*time.Second, "%.2f s", took.Seconds())
	return nil
}

// fillAndKill returns the most memory that the node had.
func (r *rig) fillAndKill(hub ferrySite, bodies *load.Bodies, count uint64) (mebibytes float64, err error) {
	p, err := r.startSite(hub, 0)
	if err != nil {
		return 0, err
	}
	defer p.kill()
	if err := r.awaitListener(p, hub.end, hub.amqpPort); err != nil {
		return 0, err
	}
	if err := r.fill(hub, bodies, 0, count); err != nil {
		return 0, err
	}
	return p.mebibytes("VmHWM")
}

func (r *rig) fill(hub ferrySite, bodies *load.Bodies, from, to uint64) error {
	publisher, err := localRoute(hub).Publisher(r.ctx, queueWindow)
	if err != nil {
		return err
	}
	defer publisher.Close()
	var body []byte
	for number := from; number < to; number++ {
		body = bodies.Append(body[:0], load.Mark{Number: number})
		if err := publisher.Publish(body); err != nil {
			return err
		}
	}
	return publisher.Flush()
}
