package node_test

import (
	"fmt"
	"log"
	"os"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
)

// A program runs a broker inside itself, and talks to it with an ordinary AMQP client.
func Example() {
	stopOn := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	dir, err := os.MkdirTemp("", "ferry")
	stopOn(err)
	defer os.RemoveAll(dir)

	broker, err := node.Start(node.Config{Dir: dir, Standalone: true, AMQP: "127.0.0.1:0", HTTP: "off"})
	stopOn(err)
	defer broker.Close()

	connection, err := amqp.Dial("amqp://guest:guest@" + broker.Status().Listeners.AMQP)
	stopOn(err)
	defer connection.Close()
	channel, err := connection.Channel()
	stopOn(err)
	_, err = channel.QueueDeclare("greetings", true, false, false, false, nil)
	stopOn(err)
	stopOn(channel.Publish("", "greetings", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte("hello")}))
	deliveries, err := channel.Consume("greetings", "", true, false, false, false, nil)
	stopOn(err)
	fmt.Printf("%s\n", (<-deliveries).Body)
	// Output: hello
}
