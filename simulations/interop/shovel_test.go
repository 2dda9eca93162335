//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const shovelledMessages = 1000

// ferryShovels takes the site's link address and RabbitMQ's AMQP address.
const ferryShovels = `network = "interop"
site.gate.address = %q

[[queue]]
name = "outbox"

[[queue]]
name = "inbox"

[[shovel]]
name = "out"
from = { site = "gate", queue = "outbox" }
to = { site = "gate", uri = "amqp://%[2]s", queue = "inbox" }

[[shovel]]
name = "in"
from = { site = "gate", uri = "amqp://guest@%[2]s", queue = "outbox", password_env = "RABBIT_PASSWORD" }
to = { site = "gate", queue = "inbox" }

[[shovel]]
name = "mirror-out"
from = { site = "gate", exchange = "amq.topic" }
to = { site = "gate", uri = "amqp://%[2]s", exchange = "amq.topic" }

[[shovel]]
name = "mirror-in"
from = { site = "gate", uri = "amqp://%[2]s", exchange = "amq.topic" }
to = { site = "gate", exchange = "amq.topic" }
`

// rabbitShovel takes a name and two uris. The uri amqp:// is RabbitMQ's word for itself, and opens no socket.
const rabbitShovel = `{%s, [
  {source, [{protocol, amqp091}, {uris, [%q]}, {queue, <<"outbox">>},
    {declarations, [{'queue.declare', [{queue, <<"outbox">>}, durable]}]}]},
  {destination, [{protocol, amqp091}, {uris, [%q]},
    {declarations, [{'queue.declare', [{queue, <<"inbox">>}, durable]}]},
    {publish_fields, [{exchange, <<>>}, {routing_key, <<"inbox">>}]}]},
  {ack_mode, on_confirm}, {reconnect_delay, 1}]}`

func TestFerryShovelsBothWays(t *testing.T) {
	if *control {
		t.Skip("only Ferry reads a topology")
	}
	rabbit, addresses, dir := startRabbit(t, "[]"), freeAddresses(t, 2), t.TempDir()
	file := filepath.Join(dir, "interop.toml")
	must(t, os.WriteFile(file, fmt.Appendf(nil, ferryShovels, addresses[0], rabbit.address), 0o600))
	run(t, nil, "", *ferryProgram, "init", file, "--out", filepath.Join(dir, "net"))
	ferry := startFerry(t, addresses[1], []string{"RABBIT_PASSWORD=guest"}, filepath.Join(dir, "net", "gate"))
	t.Run("queues", func(t *testing.T) { swapMessages(t, ferry, rabbit) })

	t.Run("exchanges", func(t *testing.T) {
		watcher := dial(t, rabbit.address)
		defer watcher.close()
		eventually(t, "Ferry to read RabbitMQ's exchange", func() bool {
			return watcher.call(1, "queue.declare", words{"queue": "ferry.interop.gate.mirror-in", "passive": ""}).values["consumers"] == "1"
		})
		sides := []*amqp.Channel{openChannel(t, ferry, "mirror"), openChannel(t, rabbit, "mirror")}
		var mirrors []<-chan amqp.Delivery
		for _, side := range sides {
			must(t, side.QueueBind("mirror", "#", "amq.topic", false, nil))
			mirrors = append(mirrors, consume(t, side, "mirror"))
		}
		// An echo of one round would arrive ahead of a later round's messages.
		for round := range 4 {
			key := fmt.Sprint("round.", round)
			publishNumbered(t, sides[round%2], "amq.topic", key)
			for _, mirror := range mirrors {
				expectNumbered(t, mirror, key)
			}
		}
	})
}

func TestRabbitShovelsBothWays(t *testing.T) {
	ferry := startSubject(t)
	swapMessages(t, ferry, startRabbit(t, "["+
		fmt.Sprintf(rabbitShovel, "pull", ferry.url(), "amqp://")+","+fmt.Sprintf(rabbitShovel, "push", "amqp://", ferry.url())+"]"))
}

// swapMessages checks that each broker's outbox arrives in the other's inbox.
func swapMessages(t *testing.T, first, second broker) {
	sides := []*amqp.Channel{openChannel(t, first, "inbox", "outbox"), openChannel(t, second, "inbox", "outbox")}
	for _, side := range sides {
		publishNumbered(t, side, "", "outbox")
	}
	for _, side := range sides {
		expectNumbered(t, consume(t, side, "inbox"), "outbox")
	}
}

func openChannel(t *testing.T, server broker, queues ...string) *amqp.Channel {
	connection, err := amqp.Dial(server.url())
	must(t, err)
	t.Cleanup(func() { connection.Close() })
	channel, err := connection.Channel()
	must(t, err)
	for _, queue := range queues {
		_, err := channel.QueueDeclare(queue, true, false, false, false, nil)
		must(t, err)
	}
	return channel
}

func consume(t *testing.T, channel *amqp.Channel, queue string) <-chan amqp.Delivery {
	deliveries, err := channel.Consume(queue, "", true, false, false, false, nil)
	must(t, err)
	return deliveries
}

func publishNumbered(t *testing.T, channel *amqp.Channel, exchange, key string) {
	for number := range int32(shovelledMessages) {
		must(t, channel.Publish(exchange, key, false, false, amqp.Publishing{
			DeliveryMode: amqp.Persistent, CorrelationId: key, Headers: amqp.Table{"number": number}, Body: fmt.Append(nil, number),
		}))
	}
}

func expectNumbered(t *testing.T, deliveries <-chan amqp.Delivery, key string) {
	t.Helper()
	for number := range int32(shovelledMessages) {
		select {
		case got := <-deliveries:
			if string(got.Body) != fmt.Sprint(number) || got.Headers["number"] != number || got.CorrelationId != key || got.DeliveryMode != amqp.Persistent {
				t.Fatalf("message %d of %s arrived as %+v", number, key, got)
			}
		case <-time.After(patience):
			t.Fatalf("message %d of %s did not arrive", number, key)
		}
	}
}
