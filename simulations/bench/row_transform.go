package main

import (
	"context"
	"encoding/json"
	"errors"
	"runtime"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

// The projection keeps the field by which the benchmark knows a message, and one other.
const transformTopology = `network = "bench"
site.hub.address = %q
site.edge = {}
queue = [{ name = "inbox", at = "hub" }]

[[shovel]]
from = { site = "hub", exchange = "amq.topic" }
to = { site = "hub", queue = "inbox" }
jq = '{id, x}'
`

// measureTransform gives one node of each broker the same work. RabbitMQ needs a client to do it, between two quorum queues.
func measureTransform(s *sitting) error {
	const title, perCore = "A projection of 1 KiB of JSON", 25_000
	own := broker{"Ferry", "", func(r *rig) ([]contender, error) {
		_, hub, err := r.initNetwork(transformTopology)
		if err != nil {
			return nil, err
		}
		p, err := r.startSite(hub, 0)
		if err != nil {
			return nil, err
		}
		at := hub.amqp(hub.amqpPort)
		return []contender{{name: "Ferry, jq", fsync: true, route: load.AMQP(at, "amq.topic", routingKey, at, "inbox")}}, r.awaitListener(p, hub.end, hub.amqpPort)
	}}
	peer := broker{"RabbitMQ", peerRabbit, func(r *rig) ([]contender, error) {
		port := r.port()
		p, err := r.startRabbit(r.hub, r.newErlangCluster(r.hub.name), port, "", rabbitEdge)
		if err == nil {
			err = r.awaitListener(p, r.hub, port)
		}
		if err != nil {
			return nil, err
		}
		at := r.hub.amqp(port)
		route := load.AMQP(at, "shovelled", routingKey, at, "inbox")
		return []contender{{name: "RabbitMQ and a Go client", fsync: true, route: route}}, errors.Join(r.declareInbox(at), startProjector(r.ctx, at))
	}}
	for _, b := range []broker{own, peer} {
		s.fail(b.name, s.with(placement{}, []broker{b}, func(r *rig, contenders []contender) error {
			s.race(r, title, contenders, rounds, func(contender) load.Plan {
				plan := s.plan(1024, 1, 3)
				plan.Projected = true
				return plan
			})
			return nil
		}))
	}
	if measured := s.figures(title, figure.isFerry); len(measured) > 0 {
		// The cores also run the publisher and the consumer.
		rate := measured[0].Value / float64(runtime.NumCPU())
		s.judge(title, "25,000 msg/s for each core", rate >= perCore, "%.0f msg/s for each of %d", rate, runtime.NumCPU())
	}
	s.judgeRate(title, 2, "a Go client on RabbitMQ", func(f figure) bool { return f.Peer == peerRabbit })
	return nil
}

// startProjector consumes, projects and republishes until the broker stops. It acknowledges an input once its output is confirmed.
func startProjector(ctx context.Context, at load.Endpoint) error {
	in, err := dialLibrary(ctx, at)
	if err != nil {
		return err
	}
	out, err := dialLibrary(ctx, at)
	if err == nil {
		err = errors.Join(out.channel.Confirm(false), in.channel.Qos(rabbitPrefetch, 0, false))
	}
	if err != nil {
		return err
	}
	confirms := out.channel.NotifyPublish(make(chan amqp.Confirmation, rabbitPrefetch))
	deliveries, err := in.channel.Consume("shovelled", "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	// A failure in either goroutine stops the flow, which the run reports as lost messages.
	go func() {
		for confirm := range confirms {
			// Both channels number from 1, and each input has one output.
			if !confirm.Ack || len(confirms) == 0 && in.channel.Ack(confirm.DeliveryTag, true) != nil {
				return
			}
		}
	}()
	go func() {
		for delivery := range deliveries {
			var kept struct {
				ID string `json:"id"`
				X  string `json:"x"`
			}
			if json.Unmarshal(delivery.Body, &kept) != nil {
				return
			}
			body, _ := json.Marshal(kept) // two strings
			if out.channel.PublishWithContext(ctx, "", "inbox", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: body}) != nil {
				return
			}
		}
	}()
	return nil
}
