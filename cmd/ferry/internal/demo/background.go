package demo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/cmd/ferry/internal/amqpclient"
	"github.com/ferrymq/ferry/cmd/ferry/internal/output"
)

const (
	backgroundInterval = 100 * time.Millisecond
	shipInRange        = 45 * time.Second
	shipAway           = 30 * time.Second
	products           = 500
	rejectEvery        = 60
)

// Background is the traffic that runs with --keep, so that the console has something to show. It does not use the queue "ledger".
type Background struct {
	clients map[string]*amqpclient.Client
	workers sync.WaitGroup
}

// StartBackground starts publishers and consumers at every site.
func StartBackground(network *Network) (*Background, error) {
	l := &Background{clients: map[string]*amqpclient.Client{}}
	if err := l.start(network); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *Background) start(network *Network) error {
	for name, site := range network.Sites {
		client, err := amqpclient.Dial(output.ListenerURL("amqp", site.Status().Listeners.AMQP))
		if err != nil {
			return err
		}
		l.clients[name] = client
	}
	const planners = "$share/planners"
	subscription := amqp.Table{"x-subscription-exchange": "stock", "x-subscription-topic": "stock.#"}
	if _, err := l.clients["hq"].Channel.QueueDeclare(planners, true, false, false, false, subscription); err != nil {
		return err
	}
	for _, each := range [][2]string{{"hq", "stock-counts"}, {"hq", planners}, {"shop", "price-feed"}, {"ship", "price-feed"}} {
		deliveries, err := l.clients[each[0]].Channel.Consume(each[1], "demo "+each[1], false, false, false, false, nil)
		if err != nil {
			return err
		}
		l.workers.Go(func() { settle(deliveries, each[1] == "stock-counts") })
	}
	l.workers.Go(func() { l.publish("hq", "prices", "price.daily", "cents", 4) })
	l.workers.Go(func() { l.publish("shop", "stock", "stock.shop", "count", 3) })
	l.workers.Go(func() { l.publish("ship", "stock", "stock.ship", "count", 2) })
	return nil
}

// publish sends up to so many messages at each tick, until its connection closes.
func (l *Background) publish(site, exchange, key, field string, most int) {
	for range time.Tick(backgroundInterval) {
		for range rand.N(most + 1) {
			body := fmt.Appendf(nil, `{"product": "P-%03d", %q: %d}`, rand.N(products), field, rand.N(1000))
			if l.clients[site].Channel.Publish(exchange, key, false, false, amqp.Publishing{ContentType: "application/json", DeliveryMode: amqp.Persistent, Body: body}) != nil {
				return
			}
		}
	}
}

// settle can reject a message now and then, which makes dead letters to replay.
func settle(deliveries <-chan amqp.Delivery, rejectSome bool) {
	count := 0
	for delivery := range deliveries {
		// Either call fails only once the connection has closed, and that ends the loop.
		if count++; rejectSome && count%rejectEvery == 1 {
			_ = delivery.Reject(false)
		} else {
			_ = delivery.Ack(false)
		}
	}
}

// Close stops the traffic.
func (l *Background) Close() {
	for _, client := range l.clients {
		client.Close()
	}
	l.workers.Wait()
}

// moveShip takes the ship out of range and back, until ctx ends.
func (n *Network) moveShip(ctx context.Context) {
	for away := false; ; away = !away {
		n.ShipAway.Store(away)
		period := shipInRange
		if away {
			period = shipAway
		}
		select {
		case <-time.After(period):
		case <-ctx.Done():
			return
		}
	}
}
