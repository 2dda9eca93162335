// Package api serves Ferry's own admin routes under /api/v1, and the health checks. A handler parses its request
// and calls package admin; it holds no state. A test checks the routes against httpapi/openapi.json.
package api

import (
	"fmt"
	"io"
	"net/http"

	"github.com/ferrymq/ferry/node/internal/admin"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

type handlers struct{ *admin.Site }

// Routes lists the routes, each with the least role that may use it.
func Routes(site *admin.Site) []httpapi.Route {
	h, route, answer := handlers{site}, httpapi.NewRoute, httpapi.JSON
	var operator *httpapi.OperatorAuth // for the routes that "ferry apply" needs
	if site.Member != nil {
		operator = httpapi.NewOperatorAuth(site.Member.CheckProof)
	}
	return []httpapi.Route{
		route("GET /healthz", auth.Public, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }),
		route("GET /readyz", auth.Public, h.getReady),
		route("GET /api/v1/listeners", auth.Client, answer(func(*http.Request) (any, error) { return site.Listeners, nil })),
		operator.Allow(route("GET /api/v1/status", auth.Monitor, answer(h.getStatus))),
		route("GET /api/v1/subscriptions", auth.Monitor, answer(h.getSubscriptions)),
		route("GET /api/v1/managed", auth.Monitor, answer(h.getManaged)),
		route("GET /api/v1/audit", auth.Monitor, answer(h.getAudit)),
		route("POST /api/v1/trace", auth.Admin, answer(h.postTrace)),
		route("GET /api/v1/log-level", auth.Monitor, answer(h.getLogLevel)),
		route("PUT /api/v1/log-level", auth.Admin, answer(h.putLogLevel)),

		operator.Allow(route("GET /api/v1/topology", auth.Admin, answer(h.getTopology))),
		operator.Allow(route("POST /api/v1/topology/plan", auth.Admin, answer(h.postPlan))),
		operator.Allow(route("POST /api/v1/topology", auth.Admin, answer(h.postTopology))),
		operator.Allow(route("GET /api/v1/topology/history", auth.Monitor, answer(h.getHistory))),
		operator.Allow(route("GET /api/v1/topology/history/{hash}", auth.Admin, answer(h.getVersion))),
		route("PUT /api/v1/limits", auth.Admin, answer(h.putLimit)),

		route("POST /api/v1/links/{site}/pause", auth.Admin, h.changeLink(h.postPause)),
		route("POST /api/v1/links/{site}/cap", auth.Admin, h.changeLink(h.postCap)),
		route("POST /api/v1/links/{site}/resume", auth.Admin, h.changeLink(h.postResume)),

		route("GET /api/v1/parked", auth.Admin, answer(h.getParked)),
		route("GET /api/v1/parked/messages/{id}", auth.Admin, answer(h.getParkedMessage)),
		route("GET /api/v1/parked/messages/{id}/body", auth.Admin, h.getParkedBody),
		route("POST /api/v1/parked/replay", auth.Admin, answer(postFilter(site.ReplayParked))),
		route("POST /api/v1/parked/discard", auth.Admin, answer(postFilter(site.DiscardParked))),

		route("GET /api/v1/backup", auth.Admin, httpapi.Deliberate(h.getBackup)),
	}
}

// parseQuantity reads a number with its unit, in the syntax of a topology.
func parseQuantity[T any](key, text string, read func(tomlfile.Value) (T, bool)) (quantity T, err error) {
	document := tomlfile.Decode(fmt.Appendf(nil, "%s = %.100q", key, text))
	quantity, _ = read(document.Root().Get(key))
	for _, problem := range document.Problems() {
		return quantity, fmt.Errorf("%s; %s", problem.Message, problem.Fix)
	}
	return quantity, nil
}
