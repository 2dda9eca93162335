package amqp10

import (
	"fmt"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/arguments"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/mapping"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/topology/match"
)

// outbound is a link on which the client receives.
type outbound struct {
	link
	tag        string // of its consumer
	presettles bool
	maxBytes   uint64 // of a message; 0: any
	// fallback is the verdict on a delivery that ends with no outcome.
	fallback queue.Verdict
	// unsubscribe, if set, is what closing the link does, and not merely detaching it.
	unsubscribe func() error

	// These are the writer's.
	withheld int        // deliveries that wait for the session's window
	answer   *wire.Flow // that waits behind them
}

func (c *connection) attachOutbound(l *outbound, asked *wire.Attach, answer wire.Attach) (err error) {
	l.tag = strings.ToValidUTF8(fmt.Sprintf("%.50s#%d", asked.Name, c.attached), "")
	l.presettles, l.maxBytes = asked.SendMode == wire.SendSettled, asked.MaxMessageBytes
	spec := broker.ConsumerSpec{Tag: l.tag, Credited: true}
	var source wire.Terminus
	var from mapping.Address
	if asked.Source.IsNull() {
		source, spec.Queue, err = c.findSubscription(l, asked)
	} else if source, err = wire.ParseTerminus(asked.Source, wire.SourceType); err == nil {
		from, err = c.openSource(l, asked, &source, &spec)
	}
	if err != nil {
		return err
	}
	// Nothing is ever discarded for want of an outcome, whatever the client asks for.
	if l.fallback = queue.Release; source.DefaultOutcome.Outcome != wire.Released {
		l.fallback, source.DefaultOutcome = queue.Retry, wire.State{Outcome: wire.Modified, Failed: true}
	}
	source.Outcomes = wire.Symbols("amqp:accepted:list", "amqp:rejected:list", "amqp:released:list", "amqp:modified:list")
	answer.Source, answer.Offered = source.Encode(wire.SourceType), wire.Symbols(sharedSubscriptions)
	encoded := answer.Append(nil, l.session.channel)
	// The broker posts the answer, so that nothing of the consumer can overtake it.
	started := c.notes.make(func(w *writer) {
		w.frame(encoded)
		w.links[l.tag] = l
	})
	spec.Note = started
	if err = c.declaring(from, func() error { return l.session.inBroker.Consume(spec) }); err != nil {
		started.slots.Free()
		l.unsubscribe = nil
	}
	return err
}

// openSource finds or makes the queue to consume, and leaves in the source only what will be honoured.
func (c *connection) openSource(l *outbound, asked *wire.Attach, source *wire.Terminus, spec *broker.ConsumerSpec) (from mapping.Address, err error) {
	if from, err = c.resolve(&l.link, source); err != nil {
		return from, err
	}
	if spec.Queue = from.Key; from.KeyInSubject && from.Exchange == "" {
		return from, wire.Errorf(wire.InvalidField, "the source %s names no queue", source.Address)
	}
	if err := c.readFilters(source, spec, from.Exchange != ""); err != nil {
		return from, err
	}
	spec.Priority, _ = asked.Properties.Get("rabbitmq:priority").Integer()
	if from.Exchange == "" {
		spec.Browses = source.DistributionMode == "copy"
		return from, nil
	}
	// On the consumer alone, the selector would leave all other messages in the queue for ever.
	where := spec.Selector
	spec.Selector = nil
	spec.Queue, spec.Exclusive, err = c.subscribe(l, asked.Name, source, from, where)
	return from, err
}

func (c *connection) readFilters(source *wire.Terminus, spec *broker.ConsumerSpec, topic bool) (err error) {
	honoured := wire.BeginMap(nil, wire.Unknown)
	var conditions []string
	for name, filter := range source.Filter.Pairs() {
		switch kind, value := filter.Describe(); {
		case kind == wire.SelectorFilter:
			if !value.IsText() {
				return wire.Errorf(wire.InvalidField, "a selector must be a string")
			}
			if text := string(value.Data); strings.TrimSpace(text) != "" {
				conditions = append(conditions, text)
			}
		case kind == wire.NoLocalFilter && topic:
			c.translator.Sender = digest(c.peer.ContainerID)
			conditions = append(conditions, fmt.Sprintf(`"%s" IS NULL OR "%[1]s" <> '%s'`, mapping.HeaderSender, c.translator.Sender))
		case kind == wire.StreamOffsetFilter || string(name.Text()) == "rabbitmq:stream-offset-spec":
			if err := arguments.Consumer(spec, props.Table{{Name: "x-stream-offset", Value: streamOffset(value)}}); err != nil {
				return err
			}
		case string(name.Text()) == "rabbitmq:stream-filter", string(name.Text()) == "rabbitmq:stream-match-unfiltered":
			argument := props.Field{Name: "x-" + strings.TrimPrefix(string(name.Text()), "rabbitmq:"), Value: mapping.Plain(value)}
			if err := arguments.Consumer(spec, props.Table{argument}); err != nil {
				return err
			}
		default:
			continue
		}
		honoured.Value(name)
		honoured.Value(filter)
	}
	if !source.Filter.IsNull() {
		source.Filter = honoured.Finish()
	}
	if len(conditions) == 0 {
		return nil
	}
	text := conditions[0]
	if len(conditions) > 1 {
		text = "(" + strings.Join(conditions, ") AND (") + ")"
	}
	if spec.Selector, err = match.ParseSelector(text); err != nil {
		return wire.Errorf(wire.InvalidField, "invalid selector: %v", err)
	}
	return nil
}

func streamOffset(v wire.Value) any {
	switch number, isNumber := v.Integer(); {
	case v.Code == wire.Timestamp:
		return time.UnixMilli(number)
	case isNumber:
		return number
	}
	return string(v.Text())
}

// grant passes on the credit that a client gives.
func (c *connection) grant(l *outbound, flow *wire.Flow) error {
	if !flow.Properties.Get("txn-id").IsNull() {
		l.session.inBroker.Cancel(l.tag)
		c.notes.post(func(w *writer) {
			w.failOutbound(l, wire.Errorf(wire.NotImplemented, "transactional acquisition is not implemented; settle deliveries in the transaction instead"))
		})
		return nil
	}
	if l.ended.Load() {
		return nil
	}
	b, err := c.batchFor(l.session)
	if err != nil {
		return err
	}
	grant := broker.Grant{Tag: l.tag, Count: flow.DeliveryCount, Credit: flow.Credit, Keep: !flow.HasCredit, Drain: flow.Drain}
	if drain := flow.Drain; drain || flow.Echo {
		grant.Answer = func(credit broker.Credit) any {
			return &note{do: func(w *writer) { w.answerFlow(l, credit, drain) }}
		}
	}
	if b.grants = append(b.grants, grant); grant.Answer == nil {
		return nil
	}
	err = c.flush()
	c.notes.post(func(*writer) {}) // the answer has no slot of its own, since it may never come
	return err
}

// detachOutbound ends a consumer. The writer gives back what it holds, once it has seen the last of its deliveries.
func (c *connection) detachOutbound(l *outbound, closed bool) (err error) {
	failed := l.ended.Swap(true)
	l.session.inBroker.Cancel(l.tag)
	// A client must close a link that the server has closed, and does not mean by it to unsubscribe.
	if c.dropLink(&l.link); closed && !failed && l.unsubscribe != nil {
		err = l.unsubscribe()
	}
	refused := localRefusal(err)
	if err != nil && refused == nil {
		return err
	}
	verdict := l.fallback
	if c.reportsFailures {
		verdict = queue.Release
	}
	c.notes.post(func(w *writer) { w.endOutbound(l, verdict, closed, refused) })
	return nil
}
