package main

import (
	"errors"
	"fmt"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
)

// reporter is told of each step that a request has passed.
type reporter func(step, request string)

// ask enqueues the requests up to number last, from wherever an earlier run stopped.
func ask(channel *amqp.Channel, producer string, last int64, report reporter) error {
	accepted, err := highestSequence(channel, producer)
	if err != nil {
		return err
	}
	if err := channel.Confirm(false); err != nil {
		return err
	}
	// A request of the earlier run may be accepted even now. Its sequence makes ours a resend, which is dropped.
	for sequence := accepted + 1; sequence <= last; sequence++ {
		id := fmt.Sprint(producer, "/", sequence)
		confirmation, err := channel.PublishWithDeferredConfirm("payments", "", false, false, amqp.Publishing{
			Headers:       amqp.Table{"x-ferry-producer": producer, "x-ferry-sequence": sequence},
			DeliveryMode:  amqp.Persistent,
			CorrelationId: id,
			ReplyTo:       "replies",
			Body:          []byte("payment " + id),
		})
		if err != nil {
			return err
		}
		report("sent", id)
		if !confirmation.Wait() {
			return fmt.Errorf("request %s was not confirmed", id)
		}
		report("confirmed", id)
	}
	return nil
}

// highestSequence is the last that the site has on disk from a producer, or 0.
func highestSequence(channel *amqp.Channel, producer string) (int64, error) {
	answer, known, err := channel.Get("amq.producer."+producer, true)
	if err != nil || !known {
		return 0, err
	}
	return strconv.ParseInt(string(answer.Body), 10, 64)
}

// serve handles each message of a queue in a transaction: it leaves the queue exactly if what handle published is stored.
func serve(channel *amqp.Channel, queue string, handle func(*amqp.Channel, amqp.Delivery) error, report reporter) error {
	if err := errors.Join(channel.Qos(1, 0, false), channel.Tx()); err != nil {
		return err
	}
	deliveries, err := channel.Consume(queue, "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for delivery := range deliveries {
		report("took", delivery.CorrelationId)
		if err := handle(channel, delivery); err != nil {
			return err
		}
		if err := delivery.Ack(false); err != nil {
			return err
		}
		report("staged", delivery.CorrelationId)
		// If the answer is lost, there is no need to know it: the message comes again only if the commit failed.
		if err := channel.TxCommit(); err != nil {
			return err
		}
		report("committed", delivery.CorrelationId)
	}
	return errors.New("the deliveries have stopped")
}

// book is the bank's work. ReplyTo already names the site that asked.
func book(channel *amqp.Channel, request amqp.Delivery) error {
	if err := enqueue(channel, "ledger", request.CorrelationId, string(request.Body)); err != nil {
		return err
	}
	return enqueue(channel, request.ReplyTo, request.CorrelationId, "booked "+string(request.Body))
}

// file is what the shop does with a reply.
func file(channel *amqp.Channel, reply amqp.Delivery) error {
	return enqueue(channel, "receipts", reply.CorrelationId, string(reply.Body))
}

func enqueue(channel *amqp.Channel, queue, id, body string) error {
	return channel.Publish("", queue, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, CorrelationId: id, Body: []byte(body)})
}
