package management

import (
	"fmt"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/node/internal/translate"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/topology/match"
)

func siteRoutes() []route {
	none := func(r *request) (any, error) { return list(r, nil, identity) }
	table := []route{
		{"GET whoami", auth.Client, func(r *request) (any, error) {
			return object{"name": r.who.User, "tags": tags(r.who.Role.String())}, nil
		}},
		{"GET overview", auth.Monitor, overview},
		{"GET cluster-name", auth.Client, func(r *request) (any, error) { return object{"name": r.site.Name()}, nil }},
		{"GET nodes", auth.Monitor, func(r *request) (any, error) { return list(r, []status.Process{status.ReadProcess()}, r.renderNode) }},
		{"GET nodes/{node}", auth.Monitor, func(r *request) (any, error) {
			if r.names["node"] != r.site.Name() {
				return nil, errNotFound
			}
			return r.single(r.renderNode(status.ReadProcess()))
		}},
		{"GET vhosts", auth.Monitor, func(r *request) (any, error) { return list(r, r.site.Broker.Inventory.Vhosts(), r.renderVhost) }},
		{"GET vhosts/{vhost}", auth.Monitor, func(r *request) (any, error) { return r.single(r.renderVhost(r.names["vhost"])) }},
		{"GET health/checks/port-listener/{port}", auth.Client, checkPort},
		{"GET health/checks/protocol-listener/{protocols}", auth.Client, checkProtocols},
		{"GET aliveness-test/{vhost}", auth.Client, checkReady},
	}
	// Ferry has none of these, and a tool that surveys a broker stops at a 404.
	for _, path := range []string{
		"feature-flags", "deprecated-features", "deprecated-features/used", "policies", "policies/{vhost}",
		"operator-policies", "operator-policies/{vhost}", "parameters", "parameters/{component}", "parameters/{component}/{vhost}", "global-parameters",
	} {
		table = append(table, route{"GET " + path, auth.Monitor, none})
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
	queues, totals := r.site.Broker.Inventory.Queues(vhosts.Scope{}), r.site.Broker.Inventory.Totals()
	consumers := 0
	for _, q := range queues {
		consumers += q.Consumers
	}
	var types, listeners []object
	for _, name := range append(slices.Sorted(slices.Values(match.ExchangeTypes())), delayedType) {
		types = append(types, object{"name": name, "enabled": true})
	}
	for _, each := range r.listeners() {
		host, port := splitAddress(each.Address)
		listeners = append(listeners, object{"node": r.site.Name(), "protocol": each.Protocol, "ip_address": host, "port": port})
	}
	return r.single(object{
		"product_name": product, "product_version": r.site.Version, "management_version": r.site.Version,
		"cluster_name": r.site.Name(), "node": r.site.Name(), "rates_mode": "basic", "default_queue_type": classic,
		"exchange_types": types, "listeners": listeners,
		"message_stats": messageStats(totals.Published, totals.Traffic, r.site.Broker.Inventory.Rates()), "queue_totals": withDepth(object{}, queues...),
		"object_totals": object{
			"connections": len(r.connections()), "channels": len(r.channels()), "consumers": consumers,
			"queues": len(queues), "exchanges": len(r.site.Broker.Inventory.Exchanges(vhosts.Scope{})),
		},
	})
}

// listener is a bound address, with RabbitMQ's name for its protocol.
type listener struct{ Protocol, Address string }

func (s *server) listeners() []listener {
	l := s.site.Listeners
	return slices.DeleteFunc([]listener{
		{"amqp", l.AMQP}, {"amqp/ssl", l.AMQPS}, {"mqtt", l.MQTT}, {"mqtt/ssl", l.MQTTS},
		{"stomp", l.STOMP}, {"stomp/ssl", l.STOMPS}, {"http", l.HTTP}, {"https", l.HTTPS},
	}, func(each listener) bool { return each.Address == "" })
}

func (r *request) renderNode(process status.Process) object {
	fields := object{
		"name": r.site.Name(), "type": "disc", "running": true, "uptime": time.Since(r.started).Milliseconds(),
		"processors": runtime.NumCPU(), "disk_free_alarm": r.site.Store.Health().Full,
		"os_pid": strconv.Itoa(os.Getpid()), "rates_mode": "basic", "enabled_plugins": []string{}, "being_drained": false,
		// rabbitmqadmin needs these measures of Erlang's machine and its watermarks, which Ferry does not have.
		"run_queue": 0, "proc_total": 0, "fd_total": 0, "mem_limit": 0, "mem_alarm": false, "disk_free_limit": 0,
	}
	if process.ResidentBytes > 0 {
		fields["mem_used"] = process.ResidentBytes
	}
	if process.OpenFiles > 0 {
		fields["fd_used"] = process.OpenFiles
	}
	return fields
}

func (r *request) renderVhost(name string) object {
	fields := object{"name": name, "tracing": false, "default_queue_type": classic, "cluster_state": object{r.site.Name(): "running"}}
	return withDepth(fields, r.site.Broker.Inventory.Queues(vhosts.Scope{Vhost: name})...)
}

func unhealthy(reason string, details object) error {
	details["status"], details["reason"] = "failed", reason
	return &failure{http.StatusServiceUnavailable, details}
}

func checkReady(r *request) (any, error) {
	if err := r.site.CheckReady(); err != nil {
		return nil, unhealthy(err.Error(), object{})
	}
	return object{"status": "ok"}, nil
}

func checkPort(r *request) (any, error) {
	wanted, err := translate.Whole(r.names["port"], 0, 65535)
	if err != nil {
		return nil, fmt.Errorf("the port: %w", err)
	}
	var ports []int
	for _, each := range r.listeners() {
		_, port := splitAddress(each.Address)
		ports = append(ports, port)
	}
	if !slices.Contains(ports, int(wanted)) {
		return nil, unhealthy("No active listener", object{"missing": wanted, "ports": ports})
	}
	return object{"status": "ok", "port": wanted}, nil
}

var protocolAliases = map[string]string{
	"amqp091": "amqp", "amqp0-9-1": "amqp", "amqp10": "amqp", "amqp1.0": "amqp", "amqps": "amqp/ssl", "mqtts": "mqtt/ssl", "stomps": "stomp/ssl", "management": "http",
}

func checkProtocols(r *request) (any, error) {
	var active, absent []string
	for _, each := range r.listeners() {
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
