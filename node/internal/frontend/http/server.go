// Package http is the HTTP front end: publishing, consuming, browsing and
// declaring, for scripts and browsers. The messages stay in the broker;
// all that it keeps itself is who holds which lease.
package http

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/httpapi"
)

// Server answers the routes for messages.
type Server struct {
	Logger    *slog.Logger // never nil
	gate      *auth.Gate
	maxLeases int

	mutex   sync.Mutex
	leases  map[string]*lease
	byVhost map[string]int // how many of them
	closed  bool
}

// New returns a server whose Routes the caller serves.
func New(gate *auth.Gate) *Server {
	return &Server{Logger: slog.New(slog.DiscardHandler), gate: gate, maxLeases: maxLeases, leases: map[string]*lease{}, byVhost: map[string]int{}}
}

// Routes lists what the server answers. The OpenAPI file describes each.
func (s *Server) Routes() []httpapi.Route {
	route := func(pattern string, handler http.HandlerFunc) httpapi.Route {
		return httpapi.NewRoute(pattern, auth.Client, handler)
	}
	return []httpapi.Route{
		route("POST /api/v1/publish", s.call(publishJSON)),
		route("POST /api/v1/exchanges/{exchange}/messages", s.call(publishRaw)),
		route("POST /api/v1/queues/{queue}/messages", s.call(publishRaw)),

		route("POST /api/v1/queues/{queue}/poll", httpapi.JSON(s.poll)),
		route("POST /api/v1/subscriptions/{name}/poll", httpapi.JSON(s.poll)),
		route("GET /api/v1/queues/{queue}/events", httpapi.Deliberate(s.stream)),
		route("GET /api/v1/subscriptions/{name}/events", httpapi.Deliberate(s.stream)),
		route("GET /api/v1/exchanges/{exchange}/events", httpapi.Deliberate(s.stream)),
		route("POST /api/v1/ack", s.settle(false)),
		route("POST /api/v1/nack", s.settle(true)),

		route("GET /api/v1/queues/{queue}/messages", s.call(browse)),
		route("GET /api/v1/queues/{queue}/messages/{id}", s.call(fetch)),
		route("GET /api/v1/queues/{queue}/messages/{id}/body", s.fetchBody),
		route("DELETE /api/v1/queues/{queue}/messages/{id}", s.call(deleteMessage)),
		route("POST /api/v1/queues/{queue}/messages/{id}/replay", s.call(replayMessage)),
		route("POST /api/v1/queues/{queue}/replay", s.call(replayQueue)),

		route("GET /api/v1/queues/{queue}", s.call(showQueue)),
		route("PUT /api/v1/queues/{queue}", s.call(declareQueue)),
		route("DELETE /api/v1/queues/{queue}", s.call(deleteQueue)),
		route("PUT /api/v1/exchanges/{exchange}", s.call(declareExchange)),
		route("DELETE /api/v1/exchanges/{exchange}", s.call(deleteExchange)),
		route("POST /api/v1/bind", s.call(changeBinding((*broker.Client).Bind))),
		route("POST /api/v1/unbind", s.call(changeBinding((*broker.Client).Unbind))),
		route("PUT /api/v1/subscriptions/{name}", s.call(subscribe)),
		route("DELETE /api/v1/subscriptions/{name}", s.call(unsubscribe)),
	}
}

// call gives a handler a client of the broker for the length of one request.
func (s *Server) call(handler func(*request) (any, error)) http.HandlerFunc {
	return httpapi.JSON(func(r *http.Request) (any, error) { return s.withClient(r, handler) })
}

func (s *Server) withClient(plain *http.Request, handler func(*request) (any, error)) (any, error) {
	r := newRequest(plain)
	if err := s.open(r, nil); err != nil {
		return nil, err
	}
	defer r.client.Close()
	return handler(r)
}

func (s *Server) open(r *request, end context.CancelCauseFunc) (err error) {
	attempt := httpapi.Attempt(r.Request)
	attempt.Vhost = cmp.Or(r.text("vhost"), broker.DefaultVhost)
	if end != nil {
		attempt.Close = func(reason string) { end(httpapi.Refuse(http.StatusServiceUnavailable, "%s", reason)) }
	}
	if r.err != nil {
		return r.err
	}
	r.vhost = attempt.Vhost
	r.client, err = s.gate.Open(httpapi.Caller(r.Request), attempt)
	return err
}

// consume starts the consumer of a poll or a stream, and logs a refusal.
func (s *Server) consume(r *request, from *source, l *lease, prefetch int) error {
	err := from.consume(l, prefetch)
	if err != nil {
		s.Logger.Warn("refused an HTTP consumer", "client", r.RemoteAddr, "queue", from.consumer.Queue, "reason", err)
	}
	return err
}

// conflict is for a sound request that the state of the broker forbids.
func conflict(err error) error {
	if refused, ok := errors.AsType[*errs.Error](err); ok && refused.Kind == errs.PreconditionFailed {
		return httpapi.Refuse(http.StatusConflict, "%v", err)
	}
	return err
}

// done is the answer that has nothing to tell.
type done struct{}
