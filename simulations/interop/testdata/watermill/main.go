// Command watermill passes messages through Watermill's AMQP publisher and subscriber, and closes both each time.
// It fails if a close returns an error, logs one or hangs.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
)

func main() {
	for number := range 50 {
		watchdog := time.AfterFunc(30*time.Second, func() { log.Fatalf("round %d hangs", number) })
		if err := round(fmt.Sprint(number)); err != nil {
			log.Fatalf("round %d: %v", number, err)
		}
		watchdog.Stop()
	}
}

func round(body string) error {
	config, logger := amqp.NewDurableQueueConfig(os.Getenv("AMQP_URL")), watermill.NewCaptureLogger()
	subscriber, err := amqp.NewSubscriber(config, logger)
	if err != nil {
		return err
	}
	topic := "watermill-" + body
	messages, err := subscriber.Subscribe(context.Background(), topic)
	if err != nil {
		return err
	}
	publisher, err := amqp.NewPublisher(config, logger)
	if err != nil {
		return err
	}
	if err := publisher.Publish(topic, message.NewMessage(watermill.NewUUID(), []byte(body))); err != nil {
		return err
	}
	got := <-messages
	if got.Ack(); string(got.Payload) != body {
		return fmt.Errorf("received %q", got.Payload)
	}
	err = errors.Join(publisher.Close(), subscriber.Close())
	for _, line := range logger.Captured()[watermill.ErrorLogLevel] {
		err = errors.Join(err, fmt.Errorf("it logged %q: %v", line.Msg, line.Err))
	}
	return err
}
