// Package remote lets the admins of one site operate another. A request for /sites/NAME/PATH crosses the links as a private
// call, and the far site serves it as a request for PATH, so each operation is written once.
//
// The near site vouches only that the caller is one of its admins. The far site decides by its own topology whether the
// near one manages it, allows only the routes in allowed.go, and logs the request.
package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/admin"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/httpapi"
)

const (
	prefix = "/sites/"
	topic  = "manage"

	maxRequestBytes = 256 << 10
	// callTimeout ends a call before the commands' own minute does, so that they can show why.
	callTimeout = 55 * time.Second
)

// request is what crosses the links.
type request struct {
	User        string `json:"user"`
	Method      string `json:"method"`
	Target      string `json:"target"` // the escaped path and the query
	ContentType string `json:"content_type,omitempty"`
	Body        []byte `json:"body,omitempty"`
}

// head comes back as a line of JSON, ahead of the body.
type head struct {
	Status   int  `json:"status"`
	Download bool `json:"download,omitempty"` // the body is a message's, and not JSON
}

// Handler serves /sites/, and leaves all else to routes. From now on, the sites that manage this one reach routes too.
func Handler(site *admin.Site, routes http.Handler) http.Handler {
	n := near{site: site, local: onlyAllowed(routes)}
	if member := site.Member; member != nil {
		manages := func(manager string) bool { return member.Current().Topology.Manages(manager, site.Name()) }
		member.AnswerPrivately(topic, newFar(site.Name(), manages, n.local, site.Log).answer)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.EscapedPath(), prefix) {
			routes.ServeHTTP(w, r)
		} else if err := n.serve(w, r); err != nil {
			httpapi.WriteError(w, err)
		}
	})
}

// near is the side that the admin has called.
type near struct {
	site  *admin.Site
	local http.Handler
}

func (n near) serve(w http.ResponseWriter, r *http.Request) error {
	who, err := httpapi.Admit(n.site.Gate, auth.Admin, r)
	if err != nil {
		httpapi.Challenge(w, r, err)
		return err
	}
	escapedName, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), prefix), "/")
	name, _ := url.PathUnescape(escapedName) // the server has checked the escapes
	target := url.URL{RawPath: "/" + rest, RawQuery: r.URL.RawQuery}
	target.Path, _ = url.PathUnescape(target.RawPath)
	if n.site.Member == nil {
		return admin.ErrStandalone
	}
	declared, found := n.site.Member.Current().Topology.Site(name)
	if !found {
		return httpapi.Refuse(http.StatusNotFound, "the topology has no site %q", name)
	}
	if declared.Name == n.site.Name() {
		r = httpapi.WithCaller(r, who)
		r.URL = &target
		n.local.ServeHTTP(w, r)
		return nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return httpapi.Refuse(http.StatusRequestEntityTooLarge, "a request for another site may take %d bytes", maxRequestBytes)
	} else if err != nil {
		return err
	}
	return n.pass(r.Context(), w, declared.Name, request{who.User, r.Method, target.RequestURI(), r.Header.Get("Content-Type"), body})
}

func (n near) pass(ctx context.Context, w http.ResponseWriter, site string, q request) error {
	question, err := json.Marshal(q)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	answer, err := n.site.Member.AskPrivately(ctx, site, topic, question)
	switch {
	case errors.As(err, new(federation.NotSentError)):
		return httpapi.Refuse(http.StatusServiceUnavailable, "cannot reach %s, so nothing was done there: %v", site, err)
	case err != nil && q.Method == http.MethodGet:
		return httpapi.Refuse(http.StatusGatewayTimeout, "the answer of %s did not arrive: %v", site, err)
	case err != nil:
		return httpapi.Refuse(http.StatusGatewayTimeout, "the answer of %s did not arrive, so this may or may not have been done there: %v", site, err)
	}
	return writeAnswer(w, site, answer)
}

// writeAnswer trusts the far site with no header, since a browser takes the answer for this site's own. Nor may it ask for a login.
func writeAnswer(w http.ResponseWriter, site string, answer []byte) error {
	var h head
	line, body, _ := bytes.Cut(answer, []byte("\n"))
	if json.Unmarshal(line, &h) != nil || h.Status < http.StatusOK || h.Status > 599 || h.Status == http.StatusUnauthorized {
		return httpapi.Refuse(http.StatusBadGateway, "the answer of %s cannot be read", site)
	}
	w.Header().Set("Cache-Control", "no-store")
	switch {
	case h.Download && h.Status == http.StatusOK:
		httpapi.WriteDownload(w, body)
	case h.Status == http.StatusNoContent:
		w.WriteHeader(h.Status)
	case json.Valid(body):
		httpapi.WriteJSON(w, h.Status, json.RawMessage(body))
	default:
		return httpapi.Refuse(max(h.Status, http.StatusBadRequest), "%s has no such route", site)
	}
	return nil
}
