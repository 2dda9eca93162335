package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/topology"
)

const (
	defaultParkedLimit = 100
	maxParkedLimit     = 10000
)

func (n *Node) apiRoutes() []httpapi.Route {
	route, answer := httpapi.NewRoute, httpapi.JSON
	var operator *httpapi.OperatorDoor // to what "ferry apply" needs
	if n.member != nil {
		operator = httpapi.NewOperatorDoor(n.member.CheckProof)
	}
	return []httpapi.Route{
		route("GET /healthz", auth.Public, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }),
		route("GET /api/v1/listeners", auth.Client, answer(func(*http.Request) (any, error) { return n.listeners, nil })),
		operator.Open(route("GET /api/v1/status", auth.Monitor, answer(n.getStatus))),
		n.auditRoute(),
		operator.Open(route("GET /api/v1/topology", auth.Admin, answer(n.getTopology))),
		route("POST /api/v1/topology/plan", auth.Admin, answer(n.postPlan)),
		operator.Open(route("POST /api/v1/topology", auth.Admin, answer(n.postTopology))),
		route("GET /api/v1/parked", auth.Admin, answer(n.getParked)),
		route("POST /api/v1/parked/replay", auth.Admin, answer(postFilter(n.ReplayParked))),
		route("POST /api/v1/parked/discard", auth.Admin, answer(postFilter(n.DiscardParked))),
	}
}

func (n *Node) getTopology(*http.Request) (any, error) {
	if n.member == nil {
		return nil, errStandalone
	}
	current, previous := n.Versions()
	return map[string][]byte{"current": current, "previous": previous}, nil
}

func (n *Node) postPlan(r *http.Request) (any, error) {
	var request struct {
		Source string `json:"source"`
	}
	if err := httpapi.ReadJSON(r, &request); err != nil {
		return nil, err
	}
	t, problems := topology.Parse("topology", []byte(request.Source))
	if t == nil {
		lines := make([]string, len(problems))
		for i, problem := range problems {
			lines[i] = problem.String()
		}
		return nil, errors.New(strings.Join(lines, "\n"))
	}
	return n.Plan(t)
}

func (n *Node) postTopology(r *http.Request) (any, error) {
	var request struct {
		Signed []byte `json:"signed"`
		Strand bool   `json:"strand"`
	}
	if err := httpapi.ReadJSON(r, &request); err != nil {
		return nil, err
	}
	plan, err := n.Apply(r.Context(), request.Signed, request.Strand)
	if errors.Is(err, ErrStranded) {
		return nil, &httpapi.Refusal{Status: http.StatusConflict, Text: err.Error(), Plan: &plan}
	}
	return plan, err
}

func (n *Node) getParked(r *http.Request) (any, error) {
	query := r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultParkedLimit)))
	if err != nil || limit < 0 || limit > maxParkedLimit {
		return nil, fmt.Errorf("the limit must be a whole number from 0 to %d", maxParkedLimit)
	}
	messages, total := n.Parked(ParkedFilter{Queue: query.Get("queue"), Lane: query.Get("lane"), Exchange: query.Get("exchange")}, limit)
	return map[string]any{"total": total, "messages": messages}, nil
}

func postFilter(act func(context.Context, ParkedFilter) (ParkedResult, error)) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) {
		var filter ParkedFilter
		if err := httpapi.ReadJSON(r, &filter); err != nil {
			return nil, err
		}
		if filter.IDs != nil && len(filter.IDs) == 0 {
			return nil, errors.New(`"ids" is empty; name some messages, or leave it out to choose all`)
		}
		return act(r.Context(), filter)
	}
}
