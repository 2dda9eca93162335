// Package metrics serves a node's state to Prometheus at /metrics, and that of the whole network at /metrics/fleet.
// It keeps nothing of its own: each scrape reads a snapshot. What the two have in common is written from a site's report.
package metrics

import (
	"context"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/admin"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/status"
)

const maxScrapes = 4 // at once

// snapshot is a node at one moment.
type snapshot struct {
	status.Status
	admin.Figures
	standby bool // it is of a replica with no leader
}

// Routes serves /metrics and /metrics/fleet.
func Routes(site *admin.Site) []httpapi.Route {
	take := func(now status.Status) snapshot { return snapshot{Status: now, Figures: site.Figures(&now)} }
	return routes(func() snapshot { return take(site.Status()) }, func() snapshot { return take(site.Watch(context.Background())) })
}

// StandbyRoutes is Routes for a replica that has no leader. It leaves out what only a broker knows, and the other sites.
func StandbyRoutes(read func() status.Status, version string) []httpapi.Route {
	take := func() snapshot {
		now := read()
		return snapshot{Status: now, Figures: admin.Figures{Report: now.Report(version)}, standby: true}
	}
	return routes(take, take)
}

func routes(own, fleet func() snapshot) []httpapi.Route {
	return []httpapi.Route{
		httpapi.NewRoute("GET /metrics", auth.Monitor, handler(func() []prometheus.Collector {
			return []prometheus.Collector{
				collector(func(out writer) { own().writeOwn(out) }), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
			}
		})),
		httpapi.NewRoute("GET /metrics/fleet", auth.Monitor, handler(func() []prometheus.Collector {
			return []prometheus.Collector{collector(func(out writer) { fleet().writeFleet(out) })}
		})),
	}
}

// handler builds nothing until the first scrape, since most small nodes never have one.
func handler(all func() []prometheus.Collector) http.HandlerFunc {
	build := sync.OnceValue(func() http.Handler {
		registry := prometheus.NewRegistry()
		registry.MustRegister(all()...)
		// One site's faulty report, such as a row given twice, must not hide the others.
		return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, ErrorHandling: promhttp.ContinueOnError})
	})
	return func(w http.ResponseWriter, r *http.Request) { build().ServeHTTP(w, r) }
}

// collector describes nothing ahead, which makes it what the library calls unchecked.
type collector func(writer)

func (collector) Describe(chan<- *prometheus.Desc) {}

func (write collector) Collect(out chan<- prometheus.Metric) { write(writer{metrics: out}) }

// family writes one series of a metric.
type family func(value float64, labels ...string)

type writer struct {
	metrics chan<- prometheus.Metric
	labels  prometheus.Labels // of every series
}

func (out writer) family(kind prometheus.ValueType, name, help string, labelNames []string) family {
	description := prometheus.NewDesc("ferry_"+name, help, labelNames, out.labels)
	return func(value float64, labels ...string) {
		metric, err := prometheus.NewConstMetric(description, kind, value, labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(description, err)
		}
		out.metrics <- metric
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

// writeOwn writes the site's report, and what no other site is told.
func (s snapshot) writeOwn(out writer) {
	writeInfo(out.at(s.Site), s.Network, s.Figures.Report.Release)
	writeProblems(out, s.Problems)
	if s.writeOwnReport(out); s.standby {
		return
	}
	out.gauge("topology_version", versionHelp)(float64(s.Topology.Version))
	out.gauge("retained_values", "Values that the exchanges keep.")(float64(s.Retained))
	s.writeTraffic(out)
	s.writeTransforms(out)
	s.writeSites(out)
}

func (s snapshot) writeOwnReport(out writer) {
	if s.standby {
		out.gauge("ready", readyHelp)(0)
		writeReplicas(out, s.Figures.Report.Totals)
	} else {
		writeReport(out, s.Figures.Report)
	}
}

func (out writer) at(site string) writer {
	return writer{out.metrics, prometheus.Labels{"site": site}}
}

const (
	readyHelp   = "1 while the node takes messages."
	versionHelp = "The topology version in force."
)

func writeInfo(out writer, network, release string) {
	out.gauge("info", "Always 1. Its labels say which site this is.", "network", "version")(1, network, release)
}

func writeProblems(out writer, problems []federation.Problem) {
	counts := map[[2]string]float64{}
	for _, p := range problems {
		counts[[2]string{string(p.Code), p.Severity}] += float64(1 + p.More)
	}
	write := out.gauge("problems", "Problems, as ferry status lists them.", "code", "severity")
	for labels, count := range counts {
		write(count, labels[:]...)
	}
}
