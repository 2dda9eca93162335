package management

import (
	"cmp"
	"net/http"

	"github.com/ferrymq/ferry/node/internal/arguments"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/translate"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

const (
	defaultExchange = "amq.default" // stands in a path for the one with no name
	delayedType     = "x-delayed-message"
)

func exchangeRoutes() []route {
	all := func(r *request) (any, error) {
		return list(r, r.site.Broker.Inventory.Exchanges(r.scope()), defineExchange)
	}
	one := func(r *request) (any, error) {
		return first(r, r.site.Broker.Inventory.Exchanges(r.scope()), defineExchange)
	}
	return []route{
		{"GET exchanges", auth.Monitor, all},
		{"GET exchanges/{vhost}", auth.Monitor, all},
		{"GET exchanges/{vhost}/{exchange}", auth.Client, one},
		{"PUT exchanges/{vhost}/{exchange}", auth.Client, acting(declareExchange)},
		{"DELETE exchanges/{vhost}/{exchange}", auth.Client, acting(deleteExchange)},
	}
}

// exchange is the broker's name for the one in the path.
func (r *request) exchange() string {
	if name := r.names["exchange"]; name != defaultExchange {
		return name
	}
	return ""
}

func (r *request) hasExchange() bool { return len(r.site.Broker.Inventory.Exchanges(r.scope())) > 0 }

func defineExchange(e vhosts.ExchangeDetails) object {
	spec := e.Spec
	if spec.Delayed {
		spec.Type = delayedType
	}
	return object{
		"name": spec.Name, "vhost": e.Vhost, "type": spec.Type,
		"durable": spec.Durable, "auto_delete": spec.AutoDelete, "internal": spec.Internal, "arguments": translate.ToJSON(e.Arguments()),
	}
}

func (d declaration) exchange(client *broker.Client) (routing.ExchangeSpec, error) {
	spec := routing.ExchangeSpec{
		Name: d.Name, Type: cmp.Or(d.Type, routing.Direct), Durable: bool(d.Durable), AutoDelete: bool(d.AutoDelete), Internal: bool(d.Internal),
	}
	err := cmp.Or(d.checkName(), arguments.Exchange(&spec, client.ExchangeArguments(d.Name, props.Table(d.Arguments))))
	return spec, err
}

func declareExchange(r *request, client *broker.Client) (any, error) {
	var d declaration
	if err := r.read(smallBodyBytes, &d); err != nil {
		return nil, err
	}
	d.Name = r.names["exchange"]
	spec, err := d.exchange(client)
	if err != nil {
		return nil, err
	}
	status := declaredStatus(r.hasExchange())
	return status, client.DeclareExchange(spec, false)
}

func deleteExchange(r *request, client *broker.Client) (any, error) {
	ifUnused, err := r.flag("if-unused")
	if err != nil {
		return nil, err
	}
	if !r.hasExchange() {
		return nil, errNotFound
	}
	return http.StatusNoContent, client.DeleteExchange(r.exchange(), ifUnused)
}
