package workload

import (
	"context"
	"errors"
	"net/url"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/journal"
)

// sessionOverAMQP10 is session for a member that joins its subscription as a JMS client does.
func (c *Consumer) sessionOverAMQP10(ctx context.Context) bool {
	socket, err := c.Dial(ctx)
	if err != nil {
		return true
	}
	connection := watch(ctx, socket)
	defer connection.abort()
	// Closing the socket ends the library's goroutines. Its own Close waits under a lock, which could stop virtual time.
	conn, err := amqp10.NewConn(ctx, socket, &amqp10.ConnOptions{SASLType: amqp10.SASLTypePlain("guest", "guest"), HostName: "vhost:" + c.Queue.Vhost, IdleTimeout: -1})
	if err != nil || !c.adopt(connection) {
		return true
	}
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return true
	}
	receiver, err := session.NewReceiver(ctx, "/exchanges/"+url.PathEscape(c.Joins.Exchange)+"/"+url.PathEscape(c.Joins.Topic), &amqp10.ReceiverOptions{
		Name: c.Joins.Name + "|global", Credit: int32(c.prefetch()), SourceCapabilities: []string{"topic", "shared", "global"},
		SourceDurability: amqp10.DurabilityUnsettledState, SourceExpiryPolicy: amqp10.ExpiryPolicyNever,
	})
	if err != nil {
		_, refused := errors.AsType[*amqp10.Error](err)
		return !refused
	}
	arrival := c.connected()
	defer c.attend(arrival)()
	for err == nil {
		err = c.takeOverAMQP10(ctx, receiver, arrival)
	}
	goodbye, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	if session.Close(goodbye) != nil || conn.Err() != nil {
		c.Journal.Write(func(now time.Duration) { c.Journal.Broken[arrival.Connection] = now })
	}
	return true
}

func (c *Consumer) takeOverAMQP10(ctx context.Context, receiver *amqp10.Receiver, arrival journal.Arrival) error {
	m, err := receiver.Receive(ctx, nil)
	if err != nil {
		return err
	}
	delivery := amqp.Delivery{Body: m.GetData(), Redelivered: !m.Header.FirstAcquirer}
	if m.Properties != nil {
		delivery.MessageId, _ = m.Properties.MessageID.(string)
	}
	c.record(delivery, arrival, func(a journal.Arrival) { c.Journal.Arrivals = append(c.Journal.Arrivals, a) })
	bubble.Sleep(ctx, c.Interval)
	return errors.Join(receiver.AcceptMessage(context.WithoutCancel(ctx), m), ctx.Err())
}
