// Package metrics serves a node's state to Prometheus. It keeps nothing of
// its own: each scrape reads a snapshot.
package metrics

import (
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ferrymq/ferry/node/internal/admin"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/status"
)

const maxScrapes = 4 // at once

// snapshot is a node at one moment.
type snapshot struct {
	status.Status
	version         string
	ready, diskFull bool
	standby         bool // it is of a replica with no leader
	queues          []broker.QueueDetails
	totals          broker.Totals
	connections     []auth.Connection
}

// Route serves /metrics.
func Route(site *admin.Site) httpapi.Route {
	return httpapi.NewRoute("GET /metrics", auth.Monitor, handler(func() snapshot {
		return snapshot{
			Status: site.Status(), version: site.Version, ready: site.CheckReady() == nil, diskFull: site.Store.Health().Full,
			queues: site.Broker.Inventory.Queues(broker.Scope{}), totals: site.Broker.Inventory.Totals(), connections: site.Gate.Connections(),
		}
	}))
}

// handler builds nothing until the first scrape, since most small nodes never have one.
func handler(take func() snapshot) http.HandlerFunc {
	build := sync.OnceValue(func() http.Handler {
		registry := prometheus.NewRegistry()
		registry.MustRegister(collector(take), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
	})
	return func(w http.ResponseWriter, r *http.Request) { build().ServeHTTP(w, r) }
}

// collector describes nothing ahead, which makes it what the library calls unchecked.
type collector func() snapshot

func (collector) Describe(chan<- *prometheus.Desc) {}

func (take collector) Collect(out chan<- prometheus.Metric) {
	s := take()
	s.writeHealth(out)
	if s.writeReplicas(out); !s.standby {
		s.writeNode(out)
		s.writeQueues(out)
		s.writeTransforms(out)
		s.writeNetwork(out)
	}
}

// family writes one series of a metric.
type family func(value float64, labels ...string)

type writer chan<- prometheus.Metric

func (out writer) family(kind prometheus.ValueType, name, help string, labelNames []string) family {
	description := prometheus.NewDesc("ferry_"+name, help, labelNames, nil)
	return func(value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(description, kind, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(description, err)
		}
		out <- metric
	}
}

func (out writer) gauge(name, help string, labelNames ...string) family {
	return out.family(prometheus.GaugeValue, name, help, labelNames)
}

func (out writer) counter(name, help string, labelNames ...string) family {
	return out.family(prometheus.CounterValue, name+"_total", help, labelNames)
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func (s *snapshot) writeNode(out writer) {
	out.gauge("disk_bytes", "The size of the data folder.")(float64(s.DiskBytes))
	out.gauge("disk_full", "1 while the disk is full or failing.")(oneIf(s.diskFull))
	out.gauge("parked_messages", "Messages that could not be placed, and wait for an operator.")(float64(s.Parked))
	out.counter("parked_dropped", "Parked messages that were dropped because their space was full.")(float64(s.ParkedDropped))
	out.gauge("retained_values", "Values that the exchanges keep.")(float64(s.Retained))
	connections := out.gauge("connections", "Clients that are connected.", "protocol")
	byProtocol := map[string]float64{"amqp": 0, "amqp10": 0, "mqtt": 0, "stomp": 0, "http": 0}
	for _, c := range s.connections {
		byProtocol[c.Protocol]++
	}
	for protocol, count := range byProtocol {
		connections(count, protocol)
	}
	limits := out.gauge("limit_used_ratio", "The greatest share of a limit that the node or any vhost uses.", "limit")
	greatest := map[string]float64{}
	for _, each := range s.Limits {
		if each.Limit > 0 {
			greatest[each.Name] = max(greatest[each.Name], each.Used/each.Limit)
		}
	}
	for name, used := range greatest {
		limits(used, name)
	}
}

func (s *snapshot) writeHealth(out writer) {
	out.gauge("info", "Always 1. Its labels say which site this is.", "site", "network", "version")(1, s.Site, s.Network, s.version)
	out.gauge("ready", "1 while the node takes messages.")(oneIf(s.ready))
	counts := map[[2]string]float64{}
	for _, p := range s.Problems {
		counts[[2]string{string(p.Code), p.Severity}]++
	}
	problems := out.gauge("problems", "Problems that this site has found.", "code", "severity")
	for labels, count := range counts {
		problems(count, labels[:]...)
	}
}
