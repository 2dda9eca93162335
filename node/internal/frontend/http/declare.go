package http

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/node/internal/arguments"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/translate"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

// table is "arguments" in a request.
type table props.Table

func (t *table) UnmarshalJSON(text []byte) error {
	parsed, err := parseTable(json.RawMessage(text))
	if *t = table(parsed); err != nil {
		return fmt.Errorf("arguments: %w", err)
	}
	return nil
}

func queueAnswer(info vhosts.QueueInfo, err error) (any, error) {
	return map[string]any{"name": info.Name, "ready": info.Ready, "consumers": info.Consumers}, conflict(err)
}

func showQueue(r *request) (any, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	return queueAnswer(r.client.DeclareQueue(routing.QueueSpec{Name: r.PathValue("queue")}, true))
}

func declareQueue(r *request) (any, error) {
	body := struct {
		Durable    bool  `json:"durable"`
		AutoDelete bool  `json:"auto_delete"`
		Arguments  table `json:"arguments"`
	}{Durable: true}
	err := r.readSmall(&body)
	spec := routing.QueueSpec{Name: r.PathValue("queue"), Durable: body.Durable, AutoDelete: body.AutoDelete}
	if err := cmp.Or(err, arguments.Queue(&spec, r.client.QueueArguments(spec.Name, props.Table(body.Arguments)))); err != nil {
		return nil, err
	}
	return queueAnswer(r.client.DeclareQueue(spec, false))
}

func deleteQueue(r *request) (any, error) {
	ifUnused, ifEmpty := r.flag("if_unused", false), r.flag("if_empty", false)
	if err := r.checkNoBody(); err != nil {
		return nil, err
	}
	count, err := r.client.DeleteQueue(r.PathValue("queue"), ifUnused, ifEmpty)
	return map[string]int{"deleted": count}, conflict(err)
}

func declareExchange(r *request) (any, error) {
	body := struct {
		Type       string `json:"type"`
		Durable    bool   `json:"durable"`
		AutoDelete bool   `json:"auto_delete"`
		Internal   bool   `json:"internal"`
		Arguments  table  `json:"arguments"`
	}{Type: routing.Topic, Durable: true}
	err := r.readSmall(&body)
	spec := routing.ExchangeSpec{Name: r.PathValue("exchange"), Type: body.Type, Durable: body.Durable, AutoDelete: body.AutoDelete, Internal: body.Internal}
	if err := cmp.Or(err, arguments.Exchange(&spec, r.client.ExchangeArguments(spec.Name, props.Table(body.Arguments)))); err != nil {
		return nil, err
	}
	return done{}, conflict(r.client.DeclareExchange(spec, false))
}

func deleteExchange(r *request) (any, error) {
	ifUnused := r.flag("if_unused", false)
	if err := r.checkNoBody(); err != nil {
		return nil, err
	}
	return done{}, conflict(r.client.DeleteExchange(r.PathValue("exchange"), ifUnused))
}

func changeBinding(change func(*broker.Client, routing.BindingSpec) error) func(*request) (any, error) {
	return func(r *request) (any, error) {
		var body struct {
			Exchange   string `json:"exchange"`
			Key        string `json:"key"`
			Queue      string `json:"queue"`
			ToExchange string `json:"to_exchange"`
			Arguments  table  `json:"arguments"`
		}
		if err := cmp.Or(r.readSmall(&body), translate.CheckName("the key", body.Key)); err != nil {
			return nil, err
		}
		if body.Exchange == "" || (body.Queue == "") == (body.ToExchange == "") {
			return nil, errors.New(`give "exchange", and either "queue" or "to_exchange"`)
		}
		return done{}, change(r.client, routing.BindingSpec{
			Source: body.Exchange, Key: body.Key, Target: body.Queue + body.ToExchange, ToExchange: body.Queue == "", Arguments: props.Table(body.Arguments),
		})
	}
}

// subscribe makes only durable subscriptions, since any other would end with the request.
func subscribe(r *request) (any, error) {
	body := struct {
		Exchange  string  `json:"exchange"`
		Topic     *string `json:"topic"`
		Arguments table   `json:"arguments"`
	}{Exchange: topicExchange}
	err := r.readSmall(&body)
	options := routing.QueueSpec{Name: r.PathValue("name"), Durable: true}
	if err := cmp.Or(err, arguments.Queue(&options, props.Table(body.Arguments))); err != nil {
		return nil, err
	}
	if body.Topic == nil {
		return nil, errors.New(`give the subscription's "topic"`)
	}
	return queueAnswer(r.client.Subscribe(routing.SubscriptionSpec{Name: options.Name, Exchange: body.Exchange, Topic: *body.Topic, Durable: true, Options: options}))
}

func unsubscribe(r *request) (any, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	return done{}, conflict(r.client.Unsubscribe(r.PathValue("name")))
}
