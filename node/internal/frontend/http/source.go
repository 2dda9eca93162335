package http

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net/http"

	"github.com/ferrymq/ferry/node/internal/arguments"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
)

const (
	consumerTag   = "http"
	topicExchange = "amq.topic"
)

var errSourceGone = httpapi.Refuse(http.StatusNotFound, "the queue or subscription has been removed, or may no longer be read")

// source is what a poll or a stream reads: a queue, a shared subscription, or a pattern of an exchange.
type source struct {
	consumer broker.ConsumerSpec
	shared   *routing.SubscriptionSpec // to make, or to check
	binding  *routing.BindingSpec
	retained bool // the binding starts with the values that match it
}

func readSource(r *request) (from source) {
	from.consumer = broker.ConsumerSpec{Queue: r.PathValue("queue"), Tag: consumerTag}
	switch name, exchange := r.PathValue("name"), r.PathValue("exchange"); {
	case name != "":
		from.consumer.Queue = routing.SubscriptionQueue(name)
		spec := routing.SubscriptionSpec{Name: name, Exchange: cmp.Or(r.text("exchange"), topicExchange), Topic: r.pattern("topic"), Durable: r.flag("durable", true)}
		if spec.Topic != "" {
			from.shared, from.consumer.Queue = &spec, spec.Queue()
		} else if r.query.Has("exchange") || r.query.Has("durable") {
			r.fail("topic", errors.New(`"exchange" and "durable" need it`))
		}
	case exchange != "":
		from.consumer.Queue = "http-subscription-" + rand.Text()
		from.binding = &routing.BindingSpec{Source: exchange, Target: from.consumer.Queue, Key: cmp.Or(r.pattern("key"), "#"), Where: r.selector()}
		from.retained = r.flag("retained", false)
	default:
		from.consumer.Selector = r.selector()
		offset, given := r.lookUp("offset")
		// A browser that reconnects says where it was.
		if last, ok := arguments.Number(r.Header.Get("Last-Event-ID")).(int64); ok {
			from.consumer.Start = &queue.Start{Offset: new(last + 1)}
		} else if given {
			r.fail("offset", arguments.Consumer(&from.consumer, props.Table{arguments.StreamOffset(offset)}))
		}
	}
	return from
}

func (from *source) consume(l *lease, prefetch int) error {
	if from.shared != nil {
		if _, err := l.client.Subscribe(*from.shared); err != nil {
			return conflict(err)
		}
	}
	if from.binding != nil {
		if _, err := l.client.DeclareQueue(routing.QueueSpec{Name: from.consumer.Queue, Exclusive: true}, false); err != nil {
			return err
		}
		if err := l.client.Bind(*from.binding); err != nil {
			return err
		}
	}
	if from.retained {
		if err := new(broker.RetainedFeed).Follow(l.ctx, l.client, *from.binding); err != nil {
			return err
		}
	}
	l.session.SetPrefetch(prefetch, false)
	return l.session.Consume(from.consumer)
}
