package stomp

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"math"
	"strings"

	"github.com/ferrymq/ferry/node/internal/arguments"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/translate"
)

const (
	maxSubscriptions   = 2047
	maxIDBytes         = 1024
	subscriptionPrefix = "stomp-subscription-" // RabbitMQ's, which users' permissions name
	sharedHeader       = "shared-subscription"
)

type ackMode int

const (
	automatic ackMode = iota
	cumulative
	individual
)

// subscription has a channel of its own, so that a cumulative ACK reaches no other. The writer reads only id, named and mode.
type subscription struct {
	id    string
	named bool // the client chose the id, which STOMP 1.0 need not
	mode  ackMode

	session *broker.Channel
	queue   string
	owns    bool   // the queue was made for a topic
	shared  string // the ID of the shared subscription that it has joined
	ended   bool   // it stays only until what it holds is settled
}

type subscriptions struct {
	byID       map[string]*subscription
	byNumber   map[int]*subscription // ended ones too
	lastNumber int
	retained   broker.RetainedFeed
}

func (all *subscriptions) checkRoom(id string) error {
	switch {
	case all.byID[id] != nil:
		return refuse("Duplicated subscription identifier", "subscription %.300q exists already", id)
	case len(id) > maxIDBytes:
		return refuse("Invalid header", "a subscription's id may have %d bytes", maxIDBytes)
	case len(all.byNumber) >= maxSubscriptions:
		return refuse("Too many subscriptions", "a connection may have %d, with its temporary queues and ended ones that hold messages", maxSubscriptions)
	}
	return nil
}

func subscriptionID(f *frame) (id string, named bool, err error) {
	if id, named = f.lookUp("id"); !named {
		id = f.get("destination")
	}
	if named && strings.HasPrefix(id, tempPrefix) {
		err = refuse("Invalid header", "an id may not start with %s", tempPrefix)
	} else if !named && id == "" {
		err = missingHeader(f, "id")
	}
	return id, named, err
}

func (c *connection) subscribe(f *frame, receipt *string) (err error) {
	to, err := destinationOf(f)
	if err != nil {
		return err
	}
	added := &subscription{queue: to.key, shared: f.get(sharedHeader)}
	if added.id, added.named, err = subscriptionID(f); err != nil {
		return err
	}
	spec, prefetch, err := added.readOptions(f)
	if err != nil {
		return err
	}
	retained, err := translate.Boolean(cmp.Or(f.get(message.HeaderRetained), "false"))
	if err != nil {
		return badHeader(message.HeaderRetained, err)
	} else if retained && (to.exchange == "" || added.shared != "") {
		return refuse("Invalid header", "%s goes with /topic/ or /exchange/, and not with a shared subscription", message.HeaderRetained)
	}
	if err := cmp.Or(c.flush(), c.subscriptions.checkRoom(added.id)); err != nil {
		return err
	}
	binding := routing.BindingSpec{Source: to.exchange, Key: to.key, Where: spec.Selector} // before prepareQueue takes it from the consumer
	if err := c.prepareQueue(f, to, added, &spec); err != nil {
		return err
	}
	if binding.Target = added.queue; retained {
		if err := c.subscriptions.retained.Follow(c.ctx, c.client, binding); err != nil {
			return err
		}
	}
	return c.consume(added, spec, prefetch, receipt)
}

func (s *subscription) readOptions(f *frame) (spec broker.ConsumerSpec, prefetch int64, err error) {
	var options props.Table
	for _, h := range f.headers {
		switch h.name {
		case "ack":
			var known bool
			if s.mode, known = map[string]ackMode{"auto": automatic, "client": cumulative, "client-individual": individual}[h.value]; !known {
				return spec, 0, refuse("Invalid header", "ack is auto, client or client-individual, not %.40q", h.value)
			}
		case "prefetch-count", "activemq.prefetchSize":
			if prefetch, err = translate.Whole(h.value, 0, math.MaxInt32); err != nil {
				return spec, 0, badHeader(h.name, err)
			}
		case "selector", "x-selector":
			if h.value == "" { // as in JMS
				continue
			}
			if spec.Selector, err = arguments.TextSelector(h.value); err != nil {
				return spec, 0, err
			}
		case "x-stream-offset":
			options = append(options, arguments.StreamOffset(h.value))
		case "x-stream-filter":
			options = append(options, arguments.StreamFilter(h.value))
		case "x-stream-match-unfiltered":
			set, err := translate.Boolean(h.value)
			if err != nil {
				return spec, 0, badHeader(h.name, err)
			}
			options = append(options, props.Field{Name: h.name, Value: set})
		case "x-priority", "x-consumer-timeout":
			options = append(options, props.Field{Name: h.name, Value: arguments.Number(h.value)})
		}
	}
	spec.Queue = f.get("destination") // for an error to name
	err = arguments.Consumer(&spec, options)
	return spec, prefetch, err
}

// prepareQueue finds or makes the queue that a subscription consumes.
func (c *connection) prepareQueue(f *frame, to destination, s *subscription, consumer *broker.ConsumerSpec) error {
	queue, err := queueOptionsOf(f)
	switch {
	case err != nil:
		return err
	case to.exchange == "" && s.shared != "":
		return refuse("Invalid header", "%s goes with /topic/ or /exchange/; a queue is shared already", sharedHeader)
	case s.shared != "":
		return c.join(to, s, &queue)
	case to.exchange != "":
		return c.bindQueue(f, to, s, &queue, consumer)
	case to.prefix == queuePrefix && !queue.given():
		return c.ensureQueue(to.key)
	case to.prefix != queuePrefix:
		if _, err := c.client.DeclareQueue(routing.QueueSpec{Name: to.key}, true); err != nil || queue.arguments == nil {
			return err
		}
	}
	return c.declare(routing.QueueSpec{Name: to.key, Durable: true}, &queue)
}

func (c *connection) join(to destination, s *subscription, queue *queueOptions) error {
	spec := routing.SubscriptionSpec{Name: s.shared, Exchange: to.exchange, Topic: to.key, Durable: or(queue.durable, false)}
	if or(queue.exclusive, false) || or(queue.autoDelete, !spec.Durable) == spec.Durable {
		return refuse("Invalid header", "a shared subscription is never exclusive, and is auto-delete exactly if it is not durable")
	}
	options := routing.QueueSpec{Name: s.shared, Durable: true}
	if err := arguments.Queue(&options, queue.arguments); err != nil {
		return err
	}
	spec.Options = options
	_, err := c.client.Subscribe(spec)
	s.queue, s.shared = spec.Queue(), spec.ID()
	return err
}

func (c *connection) bindQueue(f *frame, to destination, s *subscription, queue *queueOptions, consumer *broker.ConsumerSpec) error {
	durable, chosen := or(queue.durable, false), f.get("x-queue-name")
	if err := translate.CheckName("it", chosen); err != nil {
		return badHeader("x-queue-name", err)
	}
	switch s.owns = true; {
	case chosen != "":
		s.queue = chosen
	case durable && !s.named:
		return refuse("Missing header", "a durable subscription needs the header 'id'")
	case durable:
		s.queue = durableName(to, s.id)
	default:
		s.queue = subscriptionPrefix + rand.Text()
	}
	// First, so that a mistake leaves no queue behind.
	if err := c.client.DeclareExchange(routing.ExchangeSpec{Name: to.exchange}, true); err != nil {
		return err
	}
	if err := c.declare(routing.QueueSpec{Name: s.queue, AutoDelete: !durable, Exclusive: !durable && chosen == ""}, queue); err != nil {
		return err
	}
	// On the consumer alone, the selector would leave all other messages in the queue for ever.
	binding := routing.BindingSpec{Source: to.exchange, Target: s.queue, Key: to.key, Where: consumer.Selector}
	if chosen != "" {
		return c.client.Bind(binding) // its other consumers may want other messages
	}
	consumer.Selector = nil
	return c.client.Rebind(binding)
}

func durableName(to destination, id string) string {
	sum := sha256.Sum256(message.AppendNames(nil, to.exchange, to.key, id))
	return subscriptionPrefix + hex.EncodeToString(sum[:16])
}

// consume has the broker post the subscription and its receipt to the writer, so that no message overtakes them.
func (c *connection) consume(s *subscription, spec broker.ConsumerSpec, prefetch int64, receipt *string) error {
	all := &c.subscriptions
	if all.byID == nil {
		all.byID, all.byNumber = map[string]*subscription{}, map[int]*subscription{}
	}
	started := &note{started: s, slots: c.receiptSlots}
	if receipt != nil {
		if err := c.client.SyncOrStall(c.ctx); err != nil {
			return err
		}
		started.receipts = []string{*receipt}
	}
	if err := c.conn.Take(c.receiptSlots); err != nil {
		return err
	}
	all.lastNumber++
	s.session = c.client.NewChannel(all.lastNumber)
	all.byID[s.id], all.byNumber[all.lastNumber] = s, s
	s.session.SetPrefetch(int(prefetch), false)
	spec.Queue, spec.Tag, spec.AutoAck, spec.Note = s.queue, consumerTag, s.mode == automatic, started
	return s.session.Consume(spec)
}

const consumerTag = "stomp"
