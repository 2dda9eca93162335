package amqp091

import (
	"crypto/rand"
	"math"

	"github.com/ferrymq/ferry/node/internal/arguments"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
	"github.com/ferrymq/ferry/node/internal/routing"
)

// perform carries out a method on an open channel. The answer, which counts
// only without an error, is nil if there is none to send.
func (c *connection) perform(ch *channel, method wire.Method) (answer wire.Method, err error) {
	switch m := method.(type) {
	case *wire.ChannelFlow:
		if !m.Active {
			return nil, wire.Errorf(wire.NotImplemented, "active=false")
		}
		return &wire.ChannelFlowOk{Active: true}, nil
	case *wire.AccessRequest:
		return &wire.AccessRequestOk{Ticket: 1}, nil

	case *wire.ExchangeDeclare:
		return unless(m.NoWait, &wire.ExchangeDeclareOk{}), c.declareExchange(m)
	case *wire.ExchangeDelete:
		return unless(m.NoWait, &wire.ExchangeDeleteOk{}), c.client.DeleteExchange(m.Exchange, m.IfUnused)
	case *wire.ExchangeBind:
		return unless(m.NoWait, &wire.ExchangeBindOk{}), c.client.Bind(bindingSpec(m.Binding, true))
	case *wire.ExchangeUnbind:
		return unless(m.NoWait, &wire.ExchangeUnbindOk{}), c.client.Unbind(bindingSpec(m.Binding, true))

	case *wire.QueueDeclare:
		return c.declareQueue(ch, m)
	case *wire.QueueBind:
		return unless(m.NoWait, &wire.QueueBindOk{}), ch.changeBinding(c.bindQueue, m.Binding)
	case *wire.QueueUnbind:
		binding := wire.Binding{Target: m.Queue, Source: m.Exchange, Key: m.Key, Arguments: m.Arguments}
		return &wire.QueueUnbindOk{}, ch.changeBinding(c.unbindQueue, binding)
	case *wire.QueuePurge:
		if err := ch.nameQueue(&m.Queue); err != nil {
			return nil, err
		}
		purged, err := c.client.PurgeQueue(m.Queue)
		return unless(m.NoWait, &wire.QueuePurgeOk{Messages: count(purged)}), err
	case *wire.QueueDelete:
		if err := ch.nameQueue(&m.Queue); err != nil {
			return nil, err
		}
		if c.consumes && !m.NoWait {
			c.client.Post(&note{holdsCancels: true})
		}
		deleted, err := c.client.DeleteQueue(m.Queue, m.IfUnused, m.IfEmpty)
		return unless(m.NoWait, &wire.QueueDeleteOk{Messages: count(deleted)}), err

	case *wire.BasicQos:
		if m.PrefetchBytes != 0 {
			return nil, wire.Errorf(wire.NotImplemented, "prefetch_size!=0 (%d)", m.PrefetchBytes)
		}
		ch.inBroker.SetPrefetch(int(m.PrefetchCount), m.Global)
		if !m.Global && c.params.prefetchAppliesAtOnce {
			ch.inBroker.Retune()
		}
		return &wire.BasicQosOk{}, nil
	case *wire.BasicConsume:
		c.consumes = true
		if err = c.consume(ch, m); refusal(err) != nil {
			c.logger.Warn("refused an AMQP consumer", "client", c.conn.Socket.RemoteAddr().String(), "queue", m.Queue, "reason", err)
		}
		return nil, err
	case *wire.BasicCancel:
		ch.inBroker.Cancel(m.ConsumerTag)
		return unless(m.NoWait, &wire.BasicCancelOk{ConsumerTag: m.ConsumerTag}), nil
	case *wire.BasicCancelOk: // some clients answer the server's cancel
		return nil, nil
	case *wire.BasicGet:
		c.consumes = true
		return nil, c.get(ch, m)
	case *wire.BasicRecover:
		return &wire.BasicRecoverOk{}, ch.requeueAll(m.Requeue)
	case *wire.BasicRecoverAsync:
		return nil, ch.requeueAll(m.Requeue)

	case *wire.ConfirmSelect:
		ch.expectsAnswers, ch.confirms = true, true
		return unless(m.NoWait, &wire.ConfirmSelectOk{}), ch.inBroker.EnableConfirms()
	case *wire.TxSelect:
		return &wire.TxSelectOk{}, ch.inBroker.EnableTransactions()
	case *wire.TxCommit:
		return &wire.TxCommitOk{}, ch.inBroker.Commit(c.ctx)
	case *wire.TxRollback:
		return &wire.TxRollbackOk{}, ch.inBroker.Rollback()
	}
	return nil, wire.Errorf(wire.CommandInvalid, "%v is not expected from a client on an open channel", c.method)
}

func unless(noWait bool, answer wire.Method) wire.Method {
	if noWait {
		return nil
	}
	return answer
}

func count(n int) uint32 { return uint32(min(int64(n), math.MaxUint32)) }

// nameQueue replaces an empty name with that of the queue last declared on the channel.
func (ch *channel) nameQueue(name *string) error {
	if *name == "" {
		*name = ch.lastQueue
	}
	if *name == "" {
		return wire.Errorf(wire.NotFound, "no previously declared queue")
	}
	return nil
}

func (c *connection) declareExchange(m *wire.ExchangeDeclare) error {
	spec := routing.ExchangeSpec{Name: m.Exchange, Type: m.Type, Durable: m.Durable, AutoDelete: m.AutoDelete, Internal: m.Internal}
	if !m.Passive {
		if err := arguments.Exchange(&spec, c.client.ExchangeArguments(spec.Name, m.Arguments)); err != nil {
			return err
		}
	}
	return c.client.DeclareExchange(spec, m.Passive)
}

func (c *connection) declareQueue(ch *channel, m *wire.QueueDeclare) (answer wire.Method, err error) {
	spec := routing.QueueSpec{Name: m.Queue, Durable: m.Durable, Exclusive: m.Exclusive, AutoDelete: m.AutoDelete}
	if m.Passive {
		err = ch.nameQueue(&spec.Name)
	} else {
		err = arguments.Queue(&spec, c.client.QueueArguments(spec.Name, m.Arguments))
	}
	if err != nil {
		return nil, err
	}
	info, err := c.client.DeclareQueue(spec, m.Passive)
	if _, shared := routing.SubscriptionOf(spec.Name); shared && !m.Passive && refusal(err) != nil {
		c.logger.Warn("refused an AMQP subscription", "client", c.conn.Socket.RemoteAddr().String(), "queue", spec.Name, "reason", err)
	}
	ch.lastQueue = info.Name
	return unless(m.NoWait, &wire.QueueDeclareOk{Queue: info.Name, Messages: count(info.Ready), Consumers: count(info.Consumers)}), err
}

func bindingSpec(b wire.Binding, toExchange bool) routing.BindingSpec {
	return routing.BindingSpec{Source: b.Source, Target: b.Target, ToExchange: toExchange, Key: b.Key, Arguments: b.Arguments}
}

func (ch *channel) changeBinding(change func(routing.BindingSpec) error, binding wire.Binding) error {
	if binding.Target == "" && binding.Key == "" {
		binding.Key = ch.lastQueue
	}
	if err := ch.nameQueue(&binding.Target); err != nil {
		return err
	}
	return change(bindingSpec(binding, false))
}

func (c *connection) consume(ch *channel, m *wire.BasicConsume) error {
	if err := ch.nameQueue(&m.Queue); err != nil {
		return err
	}
	if m.ConsumerTag == "" {
		m.ConsumerTag = "amq.ctag-" + rand.Text()
	}
	spec := broker.ConsumerSpec{Queue: m.Queue, Tag: m.ConsumerTag, AutoAck: m.NoAck, Exclusive: m.Exclusive}
	if err := arguments.Consumer(&spec, m.Arguments); err != nil {
		return err
	}
	if err := c.conn.Take(c.replySlots); err != nil {
		return err
	}
	// The broker posts the answer, so that no delivery can overtake it.
	answer := unless(m.NoWait, &wire.BasicConsumeOk{ConsumerTag: m.ConsumerTag})
	spec.Note = &note{channel: ch.id, method: answer, slots: c.replySlots}
	err := ch.inBroker.Consume(spec)
	if err != nil {
		<-c.replySlots
	}
	return err
}

// get lets one fetched message at a time wait for the writer.
func (c *connection) get(ch *channel, m *wire.BasicGet) error {
	if err := ch.nameQueue(&m.Queue); err != nil {
		return err
	}
	if err := c.client.AwaitDelivery(c.ctx); err != nil {
		return err
	}
	if err := c.conn.Take(c.getSlots); err != nil {
		return err
	}
	ch.expectsAnswers = true
	found, err := ch.inBroker.Get(m.Queue, m.NoAck)
	after := &note{channel: ch.id, slots: c.getSlots}
	if !found && err == nil {
		after.method = &wire.BasicGetEmpty{}
	}
	c.client.Post(after)
	return err
}

func (ch *channel) requeueAll(requeue bool) error {
	if !requeue {
		return wire.Errorf(wire.NotImplemented, "requeue=false")
	}
	ch.inBroker.Recover()
	return nil
}
