package api

import (
	"errors"
	"net/http"
	"strings"

	"github.com/ferrymq/ferry/node/internal/admin"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/topology"
)

func (h handlers) getTopology(*http.Request) (any, error) {
	if h.Member == nil {
		return nil, admin.ErrStandalone
	}
	current, previous := h.Versions()
	return map[string]any{"current": current, "previous": previous, "admissions": h.Member.Admissions()}, nil
}

func (h handlers) postPlan(r *http.Request) (any, error) {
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
	return h.Plan(r.Context(), t)
}

func (h handlers) postTopology(r *http.Request) (any, error) {
	var request struct {
		Signed []byte `json:"signed"`
		Strand bool   `json:"strand"`
	}
	if err := httpapi.ReadJSON(r, &request); err != nil {
		return nil, err
	}
	plan, err := h.Apply(r.Context(), request.Signed, request.Strand)
	if errors.Is(err, admin.ErrStranded) {
		return nil, &httpapi.Refusal{Status: http.StatusConflict, Text: err.Error(), Plan: &plan}
	}
	return plan, err
}

func (h handlers) putLimit(r *http.Request) (any, error) {
	var request struct {
		Vhost string `json:"vhost"`
		Name  string `json:"name"`
		Value string `json:"value"`
	}
	if err := httpapi.ReadJSON(r, &request); err != nil {
		return nil, err
	}
	return struct{}{}, h.Limits.Set(r.Context(), request.Vhost, request.Name, request.Value)
}
