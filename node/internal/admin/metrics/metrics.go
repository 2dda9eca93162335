// Package metrics serves a node's state to Prometheus. It keeps nothing of
// its own: each scrape reads a snapshot.
package metrics

import (
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
)

const maxScrapes = 4 // at once

// Snapshot is a node at one moment.
type Snapshot struct {
	Site, Network, Version string
	Ready                  bool
	Federation             federation.Status
	Queues                 []broker.QueueDetails
	Totals                 broker.Totals
	Connections            map[string]int     // by protocol
	Limits                 map[string]float64 // the greatest share of each that the node or a vhost uses
	Parked, Retained       int64
	ParkedDropped          int64
	DiskBytes              int64
	DiskFull               bool
}

// Handler builds nothing until the first scrape, since most small nodes never have one.
func Handler(take func() Snapshot) http.HandlerFunc {
	handler := sync.OnceValue(func() http.Handler {
		registry := prometheus.NewRegistry()
		registry.MustRegister(collector(take), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
	})
	return func(w http.ResponseWriter, r *http.Request) { handler().ServeHTTP(w, r) }
}

// collector describes nothing ahead, which makes it what the library calls unchecked.
type collector func() Snapshot

func (collector) Describe(chan<- *prometheus.Desc) {}

func (take collector) Collect(out chan<- prometheus.Metric) {
	snapshot := take()
	snapshot.writeNode(out)
	snapshot.writeQueues(out)
	snapshot.writeNetwork(out)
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

func (s *Snapshot) writeNode(out writer) {
	out.gauge("info", "Always 1. Its labels say which site this is.", "site", "network", "version")(1, s.Site, s.Network, s.Version)
	out.gauge("ready", "1 while the node takes messages.")(oneIf(s.Ready))
	out.gauge("disk_bytes", "The size of the data folder.")(float64(s.DiskBytes))
	out.gauge("disk_full", "1 while the disk is full or failing.")(oneIf(s.DiskFull))
	out.gauge("parked_messages", "Messages that could not be placed, and wait for an operator.")(float64(s.Parked))
	out.counter("parked_dropped", "Parked messages that were dropped because their space was full.")(float64(s.ParkedDropped))
	out.gauge("retained_values", "Values that the exchanges keep.")(float64(s.Retained))
	connections := out.gauge("connections", "Clients that are connected.", "protocol")
	for _, protocol := range []string{"amqp", "mqtt", "stomp", "http"} {
		connections(float64(s.Connections[protocol]), protocol)
	}
	limits := out.gauge("limit_used_ratio", "The greatest share of a limit that the node or any vhost uses.", "limit")
	for name, used := range s.Limits {
		limits(used, name)
	}
	counts := map[[2]string]float64{}
	for _, p := range s.Federation.Problems {
		counts[[2]string{p.Code, p.Severity}]++
	}
	problems := out.gauge("problems", "Problems that this site has found.", "code", "severity")
	for labels, count := range counts {
		problems(count, labels[:]...)
	}
}
