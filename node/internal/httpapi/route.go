// Package httpapi is what every HTTP route shares: logins, roles, and JSON in and out.
package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/socket"
)

// Route is one pattern of http.ServeMux, and the least role that may use it.
type Route struct {
	Pattern string
	Role    auth.Role
	Handler http.HandlerFunc

	operator *OperatorAuth
}

// NewRoute returns a Route, so that a table of them fits on a line each.
func NewRoute(pattern string, role auth.Role, handler http.HandlerFunc) Route {
	return Route{Pattern: pattern, Role: role, Handler: handler}
}

// Handler serves the routes behind the gate.
func Handler(gate *auth.Gate, routes []Route) http.Handler {
	mux := http.NewServeMux()
	for _, route := range routes {
		mux.Handle(route.Pattern, guard(gate, route))
	}
	return mux
}

type callerKey struct{}

// Caller is who sent a request, or nil on a public route. With Attempt, it is what Gate.Open takes.
func Caller(r *http.Request) *auth.Identity {
	who, _ := r.Context().Value(callerKey{}).(*auth.Identity)
	return who
}

// WithCaller returns a copy of a request whose sender is known, so that it need not log in.
func WithCaller(r *http.Request, who *auth.Identity) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), callerKey{}, who))
}

func guard(gate *auth.Gate, route Route) http.HandlerFunc {
	if route.Role == auth.Public {
		return func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(socket.StallTimeout)) // an upgrade clears it
			route.Handler(w, r)
		}
	}
	return func(w http.ResponseWriter, r *http.Request) {
		if route.operator != nil && route.operator.admits(r) {
			route.Handler(w, r)
			return
		}
		who, err := Admit(gate, route.Role, r)
		if err != nil {
			Challenge(w, r, err)
			if route.operator != nil {
				w.Header().Add("WWW-Authenticate", operatorScheme+`challenge="`+route.operator.challenge()+`"`)
			}
			WriteError(w, err)
			return
		}
		route.Handler(w, WithCaller(r, who))
	}
}

// Challenge says how to log in, if that is why Admit has refused a request.
func Challenge(w http.ResponseWriter, r *http.Request, refusal error) {
	if errors.Is(refusal, auth.ErrCredentials) {
		if r.Header.Get("X-Requested-With") == "" { // or a browser would put its own password box over the console's
			w.Header().Add("WWW-Authenticate", `Basic realm="Ferry", charset="UTF-8"`)
		}
		w.Header().Add("WWW-Authenticate", `Bearer realm="Ferry"`)
	}
}

// Admit logs a request in, and checks its role.
func Admit(gate *auth.Gate, least auth.Role, r *http.Request) (*auth.Identity, error) {
	if who := Caller(r); who != nil && who.Role >= least {
		return who, nil
	}
	if CrossOrigin(r) && !hasBearer(r) {
		// A browser lends any page its place on loopback, a remembered password and a certificate.
		return nil, Refuse(http.StatusForbidden, "a web page of another origin must send a bearer token")
	}
	who, err := gate.Login(r.Context(), Attempt(r))
	if err == nil && who.Role < least {
		return nil, Refuse(http.StatusForbidden, "this needs the role %s, and user %q has the role %s", least, who.User, who.Role)
	}
	return who, err
}

// Attempt returns the credentials of a request and where it came from.
func Attempt(r *http.Request) auth.Attempt {
	attempt := auth.Attempt{Protocol: "http", Remote: peer(r.RemoteAddr), TLS: r.TLS, Foreign: CrossOrigin(r) || !direct(r)}
	header := r.Header.Get("Authorization")
	var basic bool
	if attempt.User, attempt.Password, basic = r.BasicAuth(); !basic && header != "" {
		// Anything that is not understood is taken for a token, and so refused. It must not pass for anonymous.
		attempt.Password = header
		if hasBearer(r) {
			attempt.Password = cmp.Or(strings.TrimSpace(header[len(bearer):]), header)
		}
	}
	return attempt
}

const bearer = "bearer "

func hasBearer(r *http.Request) bool {
	header := r.Header.Get("Authorization")
	return len(header) > len(bearer) && strings.EqualFold(header[:len(bearer)], bearer)
}

// CrossOrigin reports whether a browser sent the request for a page that this listener did not serve.
func CrossOrigin(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		page, err := url.Parse(origin)
		return err != nil || !strings.EqualFold(page.Host, r.Host)
	}
	site := r.Header.Get("Sec-Fetch-Site")
	// Following a link shows the answer to the person, and not to the page.
	followsLink := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
	return (site == "cross-site" || site == "same-site") && !followsLink
}

// direct reports whether the caller dialled a loopback name, and not through a proxy. A web page
// can point its own name at loopback, and a proxy makes every caller seem local.
func direct(r *http.Request) bool {
	host, _, err := net.SplitHostPort(r.Host)
	if err != nil {
		host = strings.Trim(r.Host, "[]")
	}
	address, _ := netip.ParseAddr(host)
	proxied := r.Header.Get("Forwarded")+r.Header.Get("X-Forwarded-For")+r.Header.Get("X-Real-Ip") != ""
	return !proxied && (strings.EqualFold(host, "localhost") || address.IsLoopback() || address.IsUnspecified())
}

type peer string

func (peer) Network() string  { return "tcp" }
func (p peer) String() string { return string(p) }
