package node

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/topology"
)

const (
	maxRequestBytes    = 32 << 20 // a signed topology, in base64
	defaultParkedLimit = 100
	maxParkedLimit     = 10000
)

// refusal is an error with an HTTP status of its own.
type refusal struct {
	status int
	Text   string `json:"error"`
	Plan   *Plan  `json:"plan,omitempty"`
}

func (r *refusal) Error() string { return r.Text }

func refuse(status int, format string, args ...any) error {
	return &refusal{status: status, Text: fmt.Sprintf(format, args...)}
}

func (n *Node) serveHTTP() error {
	listener, err := n.listen("http", cmp.Or(n.config.HTTP, defaultHTTP), &n.listeners.HTTP)
	if listener == nil {
		return err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	routes.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/api/v1/status", http.StatusFound) })
	for pattern, handler := range map[string]func(*http.Request) (any, error){
		"GET /api/v1/status":          func(*http.Request) (any, error) { return n.Status(), nil },
		"GET /api/v1/topology":        n.getTopology,
		"POST /api/v1/topology/plan":  n.postPlan,
		"POST /api/v1/topology":       n.postTopology,
		"GET /api/v1/parked":          localOnly(n.getParked),
		"POST /api/v1/parked/replay":  localOnly(postFilter(n.ReplayParked)),
		"POST /api/v1/parked/discard": localOnly(postFilter(n.DiscardParked)),
	} {
		routes.HandleFunc(pattern, answer(handler))
	}
	server := &http.Server{
		Handler: routes, ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(n.config.Logger.Handler(), slog.LevelDebug),
	}
	go func() { _ = server.Serve(listener) }() // it ends with Close
	n.closers = append(n.closers, server.Close)
	return nil
}

func answer(handler func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxRequestBytes)
		result, err := handler(r)
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if err != nil {
			refused, ok := errors.AsType[*refusal](err)
			if !ok {
				refused = &refusal{status: http.StatusBadRequest, Text: err.Error()}
			}
			w.WriteHeader(refused.status)
			result = refused
		}
		_ = json.NewEncoder(w).Encode(result) // the caller has gone
	}
}

// localOnly guards what needs no signature. It checks the name that was dialled
// too, so that a web page cannot reach the node by pointing its own name at loopback.
func localOnly(handler func(*http.Request) (any, error)) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) {
		caller, _, _ := net.SplitHostPort(r.RemoteAddr)
		dialled, _, err := net.SplitHostPort(r.Host)
		if err != nil {
			dialled = strings.Trim(r.Host, "[]")
		}
		if !isLoopback(caller) || !isLoopback(dialled) {
			return nil, refuse(http.StatusForbidden, "parked messages are managed from the node's own machine, through a loopback address")
		}
		return handler(r)
	}
}

// readJSON insists on the JSON content type, which a web page of another origin cannot send unasked.
func readJSON(r *http.Request, into any) error {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return refuse(http.StatusUnsupportedMediaType, "send the request with Content-Type: application/json")
	}
	body, err := io.ReadAll(r.Body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return refuse(http.StatusRequestEntityTooLarge, "the request passes the limit of %d bytes", maxRequestBytes)
	}
	if err == nil {
		err = decodeObject(bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff"))), into)
	}
	if err != nil {
		return fmt.Errorf("read the request as UTF-8 JSON: %w", err)
	}
	return nil
}

// decodeObject is strict, because a filter that is misspelt or null would choose everything.
func decodeObject(text []byte, into any) error {
	if !bytes.HasPrefix(text, []byte("{")) {
		return errors.New("it is not an object")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if decoder.InputOffset() < int64(len(text)) {
		return errors.New("there is more after the first value")
	}
	return nil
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
	if err := readJSON(r, &request); err != nil {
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
	if err := readJSON(r, &request); err != nil {
		return nil, err
	}
	plan, err := n.Apply(r.Context(), request.Signed, request.Strand)
	if errors.Is(err, ErrStranded) {
		return nil, &refusal{status: http.StatusConflict, Text: err.Error(), Plan: &plan}
	}
	return plan, err
}

func (n *Node) getParked(r *http.Request) (any, error) {
	query := r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultParkedLimit)))
	if err != nil || limit < 0 || limit > maxParkedLimit {
		return nil, fmt.Errorf("the limit must be a whole number from 0 to %d", maxParkedLimit)
	}
	messages, total := n.Parked(ParkedFilter{Queue: query.Get("queue"), Lane: query.Get("lane")}, limit)
	return map[string]any{"total": total, "messages": messages}, nil
}

func postFilter(act func(context.Context, ParkedFilter) (ParkedResult, error)) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) {
		var filter ParkedFilter
		if err := readJSON(r, &filter); err != nil {
			return nil, err
		}
		if filter.IDs != nil && len(filter.IDs) == 0 {
			return nil, errors.New(`"ids" is empty; name some messages, or leave it out to choose all`)
		}
		return act(r.Context(), filter)
	}
}
