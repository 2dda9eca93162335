// Package management answers the part of RabbitMQ's management API that tools
// rely on. A field for which Ferry has no true value is left out, or is zero if a tool cannot do without it.
package management

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/admin"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/httpapi"
)

const (
	prefix    = "/api/"
	ownPrefix = "/api/v1/" // Ferry's own API
	product   = "Ferry"
)

type server struct {
	site    *admin.Site
	started time.Time
}

type object = map[string]any

// route is a method and a path, in which {name} takes any one segment.
type route struct {
	pattern string
	role    auth.Role
	handler func(*request) (any, error)
}

func routes() []route {
	return slices.Concat(siteRoutes(), queueRoutes(), exchangeRoutes(), bindingRoutes(), connectionRoutes(), messageRoutes(), definitionRoutes(), userRoutes())
}

// Handler serves /api/, and leaves all else to next. It does its own routing
// because http.ServeMux matches no wildcard to %2F, the default vhost.
func Handler(site *admin.Site, next http.Handler) http.Handler {
	s, table := &server{site, time.Now()}, routes()
	return http.HandlerFunc(func(w http.ResponseWriter, plain *http.Request) {
		path, ours := strings.CutPrefix(plain.URL.EscapedPath(), prefix)
		if !ours || strings.HasPrefix(plain.URL.Path, ownPrefix) {
			next.ServeHTTP(w, plain)
			return
		}
		r := &request{Request: plain, server: s, w: w}
		w.Header().Set("Cache-Control", "no-cache")
		result, err := r.serve(table, path)
		if status, bare := result.(int); err != nil {
			writeError(w, err)
		} else if bare {
			w.WriteHeader(status)
		} else if items, long := result.(stream); long {
			items.write(w)
		} else {
			httpapi.WriteJSON(w, http.StatusOK, result)
		}
	})
}

func (r *request) serve(table []route, path string) (_ any, err error) {
	segments := strings.Split(strings.TrimSuffix(path, "/"), "/")
	var allowed []string
	for _, each := range table {
		method, pattern, _ := strings.Cut(each.pattern, " ")
		if r.names = namesIn(pattern, segments); r.names == nil {
			continue
		}
		if method != r.Method && (method != http.MethodGet || r.Method != http.MethodHead) {
			allowed = append(allowed, method)
			continue
		}
		if r.who, err = httpapi.Admit(r.site.Gate, each.role, r.Request); err != nil {
			return nil, err
		}
		if err := r.prepare(); err != nil {
			return nil, err
		}
		defer r.closeClients()
		return each.handler(r)
	}
	if err := r.refuseTopologyWrite(segments[0]); err != nil {
		return nil, err
	}
	if allowed == nil {
		return nil, errNotFound
	}
	r.w.Header().Set("Allow", strings.Join(allowed, ", "))
	return http.StatusMethodNotAllowed, nil
}

// namesIn returns the decoded names in a path, or nil if it does not fit the pattern.
func namesIn(pattern string, segments []string) map[string]string {
	if strings.Count(pattern, "/")+1 != len(segments) {
		return nil
	}
	names := map[string]string{}
	for i, part := range strings.Split(pattern, "/") {
		text, err := url.PathUnescape(segments[i])
		name, wild := strings.CutPrefix(strings.TrimSuffix(part, "}"), "{")
		if wild && text == "" && name == "exchange" {
			text = defaultExchange
		}
		if err != nil || text == "" || !wild && text != part {
			return nil
		}
		if wild {
			names[name] = text
		}
	}
	return names
}
