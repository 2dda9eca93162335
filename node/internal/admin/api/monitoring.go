package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/admin"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const (
	auditTimeout     = 50 * time.Second
	defaultTraceWait = "10s"
)

func (h handlers) getReady(w http.ResponseWriter, _ *http.Request) {
	if err := h.CheckReady(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok\n") // the caller has gone
}

func (h handlers) getStatus(r *http.Request) (any, error) {
	query := r.URL.Query()
	site := query.Get("site")
	switch scope := query.Get("scope"); {
	case scope == "local" && site == "":
		return h.Status(), nil
	case scope != "" && scope != "network":
		return nil, errors.New(`the scope must be "network", or else "local" with no site`)
	case site != "" && h.Member == nil:
		return nil, admin.ErrStandalone
	case site != "" && !h.Declares(site):
		return nil, httpapi.Refuse(http.StatusNotFound, "the topology has no site %q", site)
	}
	return h.Survey(r.Context(), site), nil
}

func (h handlers) getSubscriptions(*http.Request) (any, error) {
	return map[string]any{"subscriptions": h.Status().Subscriptions}, nil
}

func (h handlers) getAudit(r *http.Request) (any, error) {
	ctx, cancel := context.WithTimeout(r.Context(), auditTimeout)
	defer cancel()
	return h.Audit(ctx)
}

func (h handlers) postTrace(r *http.Request) (any, error) {
	var request struct {
		admin.Probe
		Headers json.RawMessage `json:"headers"`
		Wait    string          `json:"wait"`
	}
	if err := httpapi.ReadJSON(r, &request); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(request.Headers))
	if decoder.UseNumber(); len(request.Headers) > 0 && decoder.Decode(&request.Probe.Headers) != nil {
		return nil, errors.New(`"headers" must be an object`)
	}
	wait, err := parseQuantity("wait", cmp.Or(request.Wait, defaultTraceWait), tomlfile.Value.Duration)
	if err != nil {
		return nil, err
	}
	if wait > admin.MaxTraceWait {
		return nil, fmt.Errorf("a trace waits at most %s", admin.MaxTraceWait)
	}
	ctx, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	return h.Trace(ctx, request.Probe)
}

type logLevel struct {
	Level string `json:"level"`
}

func (h handlers) getLogLevel(*http.Request) (any, error) {
	return logLevel{strings.ToLower(h.Log.Level().String())}, nil
}

func (h handlers) putLogLevel(r *http.Request) (any, error) {
	var request logLevel
	if err := httpapi.ReadJSON(r, &request); err != nil {
		return nil, err
	}
	for _, level := range []slog.Level{slog.LevelDebug, slog.LevelInfo, slog.LevelWarn, slog.LevelError} {
		if strings.EqualFold(request.Level, level.String()) {
			h.Log.SetLevel(level)
			return h.getLogLevel(r)
		}
	}
	return nil, fmt.Errorf("the level is debug, info, warn or error, not %.40q", request.Level)
}
