package node

import (
	"io"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/admin/console"
	"github.com/ferrymq/ferry/node/internal/admin/metrics"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/frontend/websocket"
	"github.com/ferrymq/ferry/node/internal/gateway"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/topology"
)

// startStandby starts front ends that have no broker. They tell each client, in its own protocol, why the replica
// cannot serve it, and they show operators the status.
func (r *replicaNode) startStandby() (*gateway.Backend, error) {
	unavailable := func() error { return errs.Newf(errs.Unavailable, "%s", r.life.Status().Unavailable()) }
	refuse := func(w http.ResponseWriter, _ *http.Request) { httpapi.WriteError(w, unavailable()) }
	current := func() *topology.Topology { return r.roster.View().Topology }
	s := r.newService()
	s.gate, s.sessions, r.standby = auth.NewStandby(unavailable), new(broker.Sessions), s
	if err := s.startIssuer(); err != nil {
		return nil, err
	}
	s.gate.Configure(s.config.Logger, s.issuer)
	backend := s.startFrontEnds(nil, func(sockets websocket.Protocols) http.Handler {
		return httpapi.Handler(s.gate, slices.Concat(socketRoutes(sockets), console.StandbyRoutes(current, refuse), metrics.StandbyRoutes(r.localStatus, Version), []httpapi.Route{
			httpapi.NewRoute("GET /healthz", auth.Public, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }),
			httpapi.NewRoute("GET /readyz", auth.Public, func(w http.ResponseWriter, _ *http.Request) {
				http.Error(w, unavailable().Error(), http.StatusServiceUnavailable)
			}),
			httpapi.NewRoute("GET /api/v1/listeners", auth.Client, httpapi.JSON(func(*http.Request) (any, error) { return r.listeners, nil })),
			httpapi.NewRoute("GET /api/v1/status", auth.Monitor, httpapi.JSON(func(*http.Request) (any, error) { return r.localStatus(), nil })),
			httpapi.NewRoute("/", auth.Public, refuse),
		}))
	})
	var usersOf atomic.Value // the hash of the version whose users the gate has
	routes := backend.HTTP
	backend.HTTP = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if view := r.roster.View(); usersOf.Load() != view.Hash {
			if err := s.gate.SetUsers(nil, r.roster.Users()); err != nil && request.URL.Path != "/healthz" {
				httpapi.WriteError(w, unavailable())
				return
			} else if err == nil {
				usersOf.Store(view.Hash)
			}
		}
		routes.ServeHTTP(w, request)
	})
	return backend, nil
}

// localStatus is what a replica knows without a broker.
func (r *replicaNode) localStatus() Status {
	view := r.roster.View()
	now := status.Empty(view.Site.Name, view.Topology.Network())
	now.Topology = federation.TopologyStatus{Version: view.Number, Hash: view.Hash}
	now.Listeners, now.Process = r.listeners, status.ReadProcess()
	now.AddReplication(r.life.Status(), false)
	now.Assess()
	return now
}
