package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/logs"
)

const (
	maxRunning = 8
	// workTimeout leaves the answer time to return before its call ends.
	workTimeout    = 25 * time.Second
	maxAnswerBytes = federation.MaxPrivateAnswerBytes - 1<<10 // the rest is for the head
)

// far is the side that does the work.
type far struct {
	name      string
	managedBy func(site string) bool
	routes    http.Handler
	log       *logs.Log
	running   chan struct{}
}

func newFar(name string, managedBy func(string) bool, routes http.Handler, log *logs.Log) *far {
	return &far{name, managedBy, routes, log, make(chan struct{}, maxRunning)}
}

func (f *far) answer(ctx context.Context, from string, question []byte) (_ []byte, err error) {
	// The handlers were written for a server that survives their panics.
	defer func() {
		if cause := recover(); cause != nil {
			f.log.Logger().Error("a request from another site has failed", "peer", from, "error", cause)
			err = fmt.Errorf("%s failed while it served the request", f.name)
		}
	}()
	var q request
	if err := json.Unmarshal(question, &q); err != nil {
		return nil, err
	}
	w := newRecorder()
	about := []any{"peer", from, "user", fmt.Sprintf("%.255s", q.User), "request", fmt.Sprintf("%.10s %.1000s", q.Method, q.Target)}
	if !f.managedBy(from) {
		f.log.Logger().Warn("refused a request from a site that does not manage this one", about...)
		httpapi.WriteError(w, httpapi.Refuse(http.StatusForbidden, "%s does not manage %s; add it to `manages` under [site.%[1]s] in the topology", from, f.name))
		return w.encode(), nil
	}
	if err := f.serve(ctx, w, from, q); err != nil {
		w = newRecorder()
		httpapi.WriteError(w, err)
	}
	if about = append(about, "status", w.status); len(q.Body) > 0 {
		about = append(about, "body", fmt.Sprintf("%.1000s", q.Body))
	}
	if isRoutine(q) {
		f.log.Logger().Info("an admin of another site looked at this one", about...)
	} else {
		f.log.Record("an admin of another site acted here", about...)
	}
	return w.encode(), nil
}

// isRoutine reports whether a request changes nothing and reads no message. A console repeats those every few seconds.
func isRoutine(q request) bool {
	path, _, _ := strings.Cut(q.Target, "?")
	plain := !strings.Contains(path, "%") // or an escape could hide one of the words
	return q.Method == http.MethodGet && plain && !strings.Contains(path, "/messages") && !strings.Contains(path, "/parked")
}

func (f *far) serve(ctx context.Context, w *recorder, from string, q request) error {
	ctx, cancel := context.WithTimeout(ctx, workTimeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, q.Method, q.Target, bytes.NewReader(q.Body))
	if err != nil {
		return err
	}
	r.RemoteAddr = from
	r.Header.Set("Content-Type", q.ContentType)
	select {
	case f.running <- struct{}{}:
		defer func() { <-f.running }()
	case <-ctx.Done():
		return httpapi.Refuse(http.StatusServiceUnavailable, "%s is busy with other requests, so nothing was done there", f.name)
	}
	if f.routes.ServeHTTP(w, httpapi.WithCaller(r, auth.Manager(q.User, from))); w.overflowed {
		return httpapi.Refuse(http.StatusBadGateway, "the answer is over %d MiB, which is too long to send to another site", federation.MaxPrivateAnswerBytes>>20)
	}
	return nil
}

// recorder is an http.ResponseWriter that keeps a bounded answer.
type recorder struct {
	header     http.Header
	status     int
	body       []byte
	overflowed bool
}

func newRecorder() *recorder { return &recorder{header: http.Header{}, status: http.StatusOK} }

func (w *recorder) Header() http.Header    { return w.header }
func (w *recorder) WriteHeader(status int) { w.status = status }

func (w *recorder) Write(data []byte) (int, error) {
	if w.overflowed = w.overflowed || len(w.body)+len(data) > maxAnswerBytes; w.overflowed {
		return 0, http.ErrContentLength
	}
	w.body = append(w.body, data...)
	return len(data), nil
}

func (w *recorder) encode() []byte {
	line, _ := json.Marshal(head{Status: w.status, Download: w.header.Get("Content-Disposition") != ""}) // plain values cannot fail
	return append(append(line, '\n'), w.body...)
}
