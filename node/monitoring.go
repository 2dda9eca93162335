package node

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"

	"github.com/ferrymq/ferry/node/internal/admin/metrics"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/logs"
)

func (n *Node) openLog() error {
	n.log = logs.New(n.config.Logger.Handler())
	n.config.Logger = n.log.Logger()
	n.onClose(n.log.Close)
	return nil
}

// LogLevel is the least level that the node logs.
func (n *Node) LogLevel() slog.Level { return n.log.Level() }

// SetLogLevel overrides the level of Config.Logger until the node stops.
func (n *Node) SetLogLevel(level slog.Level) { n.log.SetLevel(level) }

func (n *Node) monitoringRoutes() []httpapi.Route {
	return []httpapi.Route{
		httpapi.NewRoute("GET /readyz", auth.Public, n.getReady),
		httpapi.NewRoute("GET /metrics", auth.Monitor, metrics.Handler(n.snapshot)),
		httpapi.NewRoute("GET /api/v1/log-level", auth.Monitor, httpapi.JSON(n.getLogLevel)),
		httpapi.NewRoute("PUT /api/v1/log-level", auth.Admin, httpapi.JSON(n.putLogLevel)),
	}
}

type logLevel struct {
	Level string `json:"level"`
}

func (n *Node) getLogLevel(*http.Request) (any, error) {
	return logLevel{strings.ToLower(n.LogLevel().String())}, nil
}

func (n *Node) putLogLevel(r *http.Request) (any, error) {
	var request logLevel
	if err := httpapi.ReadJSON(r, &request); err != nil {
		return nil, err
	}
	for _, level := range []slog.Level{slog.LevelDebug, slog.LevelInfo, slog.LevelWarn, slog.LevelError} {
		if strings.EqualFold(request.Level, level.String()) {
			n.SetLogLevel(level)
			return n.getLogLevel(r)
		}
	}
	return nil, fmt.Errorf("the level is debug, info, warn or error, not %.40q", request.Level)
}

// readiness says why the node cannot take messages. Links do not count, since every site works alone.
// Anyone may read the answer, so it names no path or cause.
func (n *Node) readiness() error {
	select {
	case <-n.started:
	default:
		return errors.New("the node is starting")
	}
	switch health := n.store.Health(); {
	case health.Err != nil || health.Failing != nil:
		return errors.New("the disk is failing")
	case health.Waiting > diskStalledAfter:
		return errors.New("the disk does not answer")
	case health.Full:
		return errors.New("the disk is full")
	case n.broker.AtDiskLimit():
		return errors.New("the node has reached its disk limit")
	}
	return nil
}

func (n *Node) getReady(w http.ResponseWriter, _ *http.Request) {
	if err := n.readiness(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n") // the caller has gone
}

func (n *Node) snapshot() metrics.Snapshot {
	status, connections := n.Status(), map[string]int{}
	for _, c := range n.gate.Connections() {
		connections[c.Protocol]++
	}
	limits := map[string]float64{}
	for _, each := range status.Limits {
		if each.Limit > 0 {
			limits[each.Name] = max(limits[each.Name], each.Used/each.Limit)
		}
	}
	return metrics.Snapshot{
		Site: status.Site, Network: status.Network, Version: Version, Ready: n.readiness() == nil, Federation: status.Status,
		Queues: n.broker.ListQueues(broker.Scope{}), Totals: n.broker.Totals(), Connections: connections, Limits: limits,
		Parked: status.Parked, ParkedDropped: status.ParkedDropped, Retained: status.Retained, DiskBytes: status.DiskBytes, DiskFull: n.store.Health().Full,
	}
}
