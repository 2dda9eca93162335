package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	demoLifeInterval = 100 * time.Millisecond
	demoShipInRange  = 45 * time.Second
	demoShipAway     = 30 * time.Second
	demoProducts     = 500
	demoRejectEvery  = 60
)

// demoLife is the traffic of a demo that is kept, so that the console has something to show. It leaves the ledger alone.
type demoLife struct {
	clients map[string]*amqpClient
	workers sync.WaitGroup
}

func startDemoLife(network *demoNetwork) (*demoLife, error) {
	l := &demoLife{clients: map[string]*amqpClient{}}
	if err := l.start(network); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *demoLife) start(network *demoNetwork) error {
	for name, site := range network.sites {
		client, err := dialAMQP(listenerURL("amqp", site.Status().Listeners.AMQP), "")
		if err != nil {
			return err
		}
		l.clients[name] = client
	}
	const planners = "$share/planners"
	subscription := amqp.Table{"x-subscription-exchange": "stock", "x-subscription-topic": "stock.#"}
	if _, err := l.clients["hq"].channel.QueueDeclare(planners, true, false, false, false, subscription); err != nil {
		return err
	}
	for _, each := range [][2]string{{"hq", "stock-counts"}, {"hq", planners}, {"shop", "price-feed"}, {"ship", "price-feed"}} {
		deliveries, err := l.clients[each[0]].channel.Consume(each[1], "demo "+each[1], false, false, false, false, nil)
		if err != nil {
			return err
		}
		l.workers.Go(func() { settleDemoDeliveries(deliveries, each[1] == "stock-counts") })
	}
	l.workers.Go(func() { l.publish("hq", "prices", "price.daily", "cents", 4) })
	l.workers.Go(func() { l.publish("shop", "stock", "stock.shop", "count", 3) })
	l.workers.Go(func() { l.publish("ship", "stock", "stock.ship", "count", 2) })
	return nil
}

// publish sends up to so many messages at each tick, until its connection closes.
func (l *demoLife) publish(site, exchange, key, field string, most int) {
	for range time.Tick(demoLifeInterval) {
		for range rand.N(most + 1) {
			body := fmt.Appendf(nil, `{"product": "P-%03d", %q: %d}`, rand.N(demoProducts), field, rand.N(1000))
			if l.clients[site].channel.Publish(exchange, key, false, false, amqp.Publishing{ContentType: "application/json", DeliveryMode: amqp.Persistent, Body: body}) != nil {
				return
			}
		}
	}
}

// A fussy consumer rejects one now and then, which makes dead letters to replay.
func settleDemoDeliveries(deliveries <-chan amqp.Delivery, fussy bool) {
	count := 0
	for delivery := range deliveries {
		// Either call fails only once the connection has closed, and that ends the loop.
		if count++; fussy && count%demoRejectEvery == 1 {
			_ = delivery.Reject(false)
		} else {
			_ = delivery.Ack(false)
		}
	}
}

func (l *demoLife) close() {
	for _, client := range l.clients {
		client.close()
	}
	l.workers.Wait()
}

// sail takes the ship out of range and back, until ctx ends.
func (n *demoNetwork) sail(ctx context.Context) {
	for away := false; ; away = !away {
		n.shipAway.Store(away)
		spell := demoShipInRange
		if away {
			spell = demoShipAway
		}
		select {
		case <-time.After(spell):
		case <-ctx.Done():
			return
		}
	}
}
