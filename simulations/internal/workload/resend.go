package workload

import (
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

const (
	// resendEvery is the share of messages that are sent again where the topology promises to drop a resend.
	resendEvery = 4
	// noMessage stands for a resend among the publishes that await a confirm.
	noMessage = -1
)

// resender puts "dedupe" to the test. A resend that gets through shows as a duplicate.
type resender struct {
	drops     map[*oracle.Publish]bool
	confirmed int
}

// resend may publish a confirmed message's id again, and reports whether it did.
func (p *publisher) resend(channel *amqp.Channel, id int) bool {
	if id == noMessage {
		return false
	}
	if p.resender.confirmed++; p.resender.confirmed%resendEvery != 1 {
		return false
	}
	var route *oracle.Publish
	var drops bool
	p.journal.Write(func(time.Duration) {
		var known bool
		route = p.journal.Messages[id].Publish
		if drops, known = p.resender.drops[route]; !known {
			drops = p.journal.Versions[0].Oracle.DropsResend(*route)
			p.resender.drops[route] = drops
		}
		if drops = drops && len(p.journal.Versions) == 1 && len(p.journal.Deletions) == 0; drops {
			p.journal.Resent++
		}
	})
	return drops && channel.Publish(route.Exchange, route.Key, false, false, amqp.Publishing{
		MessageId: strconv.Itoa(id), DeliveryMode: amqp.Persistent, Headers: route.Fields, Priority: uint8(route.Priority),
	}) == nil
}
