package management

import (
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/translate"
)

func siteRoutes() []route {
	none := func(r *request) (any, error) { return list(r, nil, asItIs) }
	table := []route{
		{"GET whoami", auth.Client, func(r *request) (any, error) {
			return object{"name": r.who.User, "tags": tags(r.who.Role.String())}, nil
		}},
		{"GET overview", auth.Monitor, overview},
		{"GET cluster-name", auth.Client, func(r *request) (any, error) { return object{"name": r.Node}, nil }},
		{"GET nodes", auth.Monitor, func(r *request) (any, error) { return list(r, []Site{r.Site()}, r.spellNode) }},
		{"GET nodes/{node}", auth.Monitor, func(r *request) (any, error) {
			if r.names["node"] != r.Node {
				return nil, errNotFound
			}
			return r.single(r.spellNode(r.Site()))
		}},
		{"GET vhosts", auth.Monitor, func(r *request) (any, error) { return list(r, r.Core.Vhosts(), r.spellVhost) }},
		{"GET vhosts/{vhost}", auth.Monitor, func(r *request) (any, error) { return r.single(r.spellVhost(r.names["vhost"])) }},
		{"GET policies", auth.Monitor, none},
		{"GET policies/{vhost}", auth.Monitor, none},
		{"GET health/checks/port-listener/{port}", auth.Client, checkPort},
		{"GET health/checks/protocol-listener/{protocols}", auth.Client, checkProtocols},
		{"GET aliveness-test/{vhost}", auth.Client, checkReady},
	}
	for _, name := range []string{"alarms", "local-alarms", "virtual-hosts", "is-in-service", "ready-to-serve-clients"} {
		table = append(table, route{"GET health/checks/" + name, auth.Client, checkReady})
	}
	return table
}

func tags(role string) []string {
	switch role {
	case auth.Admin.String():
		return []string{"administrator"}
	case auth.Monitor.String():
		return []string{"monitoring"}
	}
	return []string{}
}

func overview(r *request) (any, error) {
	site, queues, totals := r.Site(), r.Core.ListQueues(broker.Scope{}), r.Core.Totals()
	consumers := 0
	for _, q := range queues {
		consumers += q.Consumers
	}
	var types, listeners []object
	for _, name := range []string{broker.Direct, broker.Fanout, broker.Headers, broker.Topic, delayedType} {
		types = append(types, object{"name": name, "enabled": true})
	}
	for _, each := range site.Listeners {
		host, port := splitAddress(each.Address)
		listeners = append(listeners, object{"node": r.Node, "protocol": each.Protocol, "ip_address": host, "port": port})
	}
	return r.single(object{
		"product_name": product, "product_version": site.Version, "management_version": site.Version,
		"cluster_name": r.Node, "node": r.Node, "rates_mode": "basic", "default_queue_type": classic,
		"exchange_types": types, "listeners": listeners,
		"message_stats": messageStats(totals.Published, totals.Traffic, r.Core.Rates()), "queue_totals": withDepth(object{}, queues...),
		"object_totals": object{
			"connections": len(r.connections()), "channels": len(r.channels()), "consumers": consumers,
			"queues": len(queues), "exchanges": len(r.Core.ListExchanges(broker.Scope{})),
		},
	})
}

func (r *request) spellNode(site Site) object {
	spelt := object{
		"name": r.Node, "type": "disc", "running": true, "uptime": site.UptimeMillis,
		"processors": runtime.NumCPU(), "disk_free_alarm": site.DiskFull,
	}
	if site.ResidentBytes > 0 {
		spelt["mem_used"] = site.ResidentBytes
	}
	if site.OpenFiles > 0 {
		spelt["fd_used"] = site.OpenFiles
	}
	return spelt
}

func (r *request) spellVhost(name string) object {
	spelt := object{"name": name, "tracing": false, "default_queue_type": classic, "cluster_state": object{r.Node: "running"}}
	return withDepth(spelt, r.Core.ListQueues(broker.Scope{Vhost: name})...)
}

func unhealthy(reason string, details object) error {
	details["status"], details["reason"] = "failed", reason
	return &failure{http.StatusServiceUnavailable, details}
}

func checkReady(r *request) (any, error) {
	if reason := r.Site().NotReady; reason != "" {
		return nil, unhealthy(reason, object{})
	}
	return object{"status": "ok"}, nil
}

func checkPort(r *request) (any, error) {
	wanted, err := translate.Whole(r.names["port"], 0, 65535)
	if err != nil {
		return nil, fmt.Errorf("the port: %w", err)
	}
	var ports []int
	for _, each := range r.Site().Listeners {
		_, port := splitAddress(each.Address)
		ports = append(ports, port)
	}
	if !slices.Contains(ports, int(wanted)) {
		return nil, unhealthy("No active listener", object{"missing": wanted, "ports": ports})
	}
	return object{"status": "ok", "port": wanted}, nil
}

var protocolAliases = map[string]string{
	"amqp091": "amqp", "amqp0-9-1": "amqp", "amqps": "amqp/ssl", "mqtts": "mqtt/ssl", "stomps": "stomp/ssl", "management": "http",
}

func checkProtocols(r *request) (any, error) {
	var active, absent []string
	for _, each := range r.Site().Listeners {
		active = append(active, each.Protocol)
	}
	for name := range strings.SplitSeq(strings.ToLower(r.names["protocols"]), ",") {
		if !slices.Contains(active, name) && !slices.Contains(active, protocolAliases[name]) {
			absent = append(absent, name)
		}
	}
	if absent != nil {
		return nil, unhealthy("No active listener", object{"missing": absent, "protocols": active})
	}
	return object{"status": "ok", "protocols": active}, nil
}
