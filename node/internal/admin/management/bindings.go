package management

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/translate"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/topology/match"
)

func bindingRoutes() []route {
	type filter func(*request, routing.BindingSpec) bool
	listing := func(wanted filter) func(*request) (any, error) {
		return func(r *request) (any, error) {
			return list(r, r.site.Broker.Inventory.Bindings(r.names["vhost"], func(b routing.BindingSpec) bool { return wanted(r, b) }), renderBinding)
		}
	}
	all := listing(func(*request, routing.BindingSpec) bool { return true })
	table := []route{
		{"GET bindings", auth.Monitor, all},
		{"GET bindings/{vhost}", auth.Monitor, all},
		{"GET queues/{vhost}/{queue}/bindings", auth.Monitor, listing(func(r *request, b routing.BindingSpec) bool {
			return !b.ToExchange && b.Target == r.names["queue"]
		})},
		{"GET exchanges/{vhost}/{exchange}/bindings/source", auth.Monitor, listing(func(r *request, b routing.BindingSpec) bool {
			return b.Source == r.exchange()
		})},
		{"GET exchanges/{vhost}/{exchange}/bindings/destination", auth.Monitor, listing(func(r *request, b routing.BindingSpec) bool {
			return b.ToExchange && b.Target == r.exchange()
		})},
	}
	for _, path := range []string{"bindings/{vhost}/e/{exchange}/q/{queue}", "bindings/{vhost}/e/{exchange}/e/{target}"} {
		table = append(table,
			route{"GET " + path, auth.Monitor, listing((*request).joins)},
			route{"POST " + path, auth.Client, acting(bind)},
			route{"GET " + path + "/{key}", auth.Monitor, func(r *request) (any, error) { return first(r, r.namedBindings(), renderBinding) }},
			route{"DELETE " + path + "/{key}", auth.Client, acting(unbind)},
		)
	}
	return table
}

func (r *request) target() (name string, isExchange bool) {
	return r.names["queue"] + r.names["target"], r.names["queue"] == ""
}

// joins reports whether a binding has the two ends in the path.
func (r *request) joins(b routing.BindingSpec) bool {
	target, isExchange := r.target()
	return b.Source == r.exchange() && b.Target == target && b.ToExchange == isExchange
}

// namedBindings also takes a key that a tool has escaped once too few.
func (r *request) namedBindings() []vhosts.BindingDetails {
	between, key := r.site.Broker.Inventory.Bindings(r.names["vhost"], r.joins), r.names["key"]
	at := slices.IndexFunc(between, func(b vhosts.BindingDetails) bool { return propertiesKey(b.Spec) == key })
	if at < 0 {
		at = slices.IndexFunc(between, func(b vhosts.BindingDetails) bool {
			plain, _ := url.QueryUnescape(propertiesKey(b.Spec)) // it was escaped just now
			return plain == key
		})
	}
	if at < 0 {
		return nil
	}
	return between[at : at+1]
}

// propertiesKey tells apart the bindings between two ends: the escaped key, then "~" and a digest of any arguments.
func propertiesKey(b routing.BindingSpec) string {
	key := strings.ReplaceAll(url.QueryEscape(b.Key), "~", "%7E")
	if len(b.Arguments) == 0 && b.Where == nil {
		return cmp.Or(key, "~")
	}
	text, _ := json.Marshal(defineBinding(vhosts.BindingDetails{Spec: b})) // it holds only what JSON can
	sum := sha256.Sum256(text)
	return key + "~" + base64.RawURLEncoding.EncodeToString(sum[:9])
}

func defineBinding(b vhosts.BindingDetails) object {
	fields := object{
		"source": b.Spec.Source, "vhost": b.Vhost, "destination": b.Spec.Target, "destination_type": "queue",
		"routing_key": b.Spec.Key, "arguments": translate.ToJSON(b.Spec.Arguments),
	}
	if b.Spec.ToExchange {
		fields["destination_type"] = "exchange"
	}
	if b.Spec.Where != nil {
		fields["where"] = b.Spec.Where.String()
	}
	return fields
}

func renderBinding(b vhosts.BindingDetails) object {
	fields := defineBinding(b)
	fields["properties_key"] = propertiesKey(b.Spec)
	return fields
}

// binding is one as a request or a file of definitions gives it.
type binding struct {
	Vhost           string `json:"vhost"`
	Source          string `json:"source"`
	Destination     string `json:"destination"`
	DestinationType string `json:"destination_type"`
	Key             string `json:"routing_key"`
	Arguments       table  `json:"arguments"`
	Where           string `json:"where"`
}

func (b binding) spec() (spec routing.BindingSpec, err error) {
	spec = routing.BindingSpec{
		Source: b.Source, Target: b.Destination, ToExchange: b.DestinationType == "exchange", Key: b.Key, Arguments: props.Table(b.Arguments),
	}
	if b.Where != "" {
		if spec.Where, err = match.ParseSelector(b.Where); err != nil {
			return spec, fmt.Errorf("where: %w", err)
		}
	}
	return spec, translate.CheckName("the routing key", b.Key)
}

func bind(r *request, client *broker.Client) (any, error) {
	var b binding
	if err := r.read(smallBodyBytes, &b); err != nil {
		return nil, err
	}
	spec, err := b.spec()
	if err != nil {
		return nil, err
	}
	spec.Source = r.exchange()
	spec.Target, spec.ToExchange = r.target()
	if err := client.Bind(spec); err != nil {
		return nil, err
	}
	r.w.Header().Set("Location", url.PathEscape(spec.Target)+"/"+url.QueryEscape(propertiesKey(spec)))
	return http.StatusCreated, nil
}

func unbind(r *request, client *broker.Client) (any, error) {
	found := r.namedBindings()
	if found == nil {
		return nil, errNotFound
	}
	return http.StatusNoContent, client.Unbind(found[0].Spec)
}
