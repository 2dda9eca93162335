package gateway

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"
	"time"

	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/socket"
)

const (
	httpProtocol = "http"
	// readyWait is short, because a load balancer wants an answer more than it wants a yes.
	readyWait = time.Second
	// idleUpstream is shorter than the leader's own timeout, so that the leader never closes a connection that is being reused.
	idleUpstream = 30 * time.Second
)

// ServeHTTP runs a server, which has no handler yet, on the listeners and on the connections that are passed to this
// replica. HTTP is passed on request by request, since a replica answers for its own health and outlasts its leaders.
func (g *Gateway) ServeHTTP(server *http.Server, listeners []net.Listener) {
	var clients sync.Map // of *httpClient, by connection
	connContext, connState := server.ConnContext, server.ConnState
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		c := &httpClient{gateway: g, conn: conn, errors: server.ErrorLog}
		clients.Store(conn, c)
		return context.WithValue(connContext(ctx, conn), clientKey{}, c)
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if connState(conn, state); state == http.StateClosed || state == http.StateHijacked {
			if c, ok := clients.LoadAndDelete(conn); ok {
				c.(*httpClient).release()
			}
		}
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Context().Value(clientKey{}).(*httpClient).serve(w, r)
	})
	for _, listener := range append(listeners, g.passedHTTP) {
		g.running.Go(func() { _ = server.Serve(listener) }) // it ends with Close
	}
	g.running.Go(func() {
		<-g.ctx.Done()
		_ = server.Close()
	})
}

type clientKey struct{}

// httpClient is one client's connection. Its requests come one at a time, and share a connection to the leader.
type httpClient struct {
	gateway *Gateway
	conn    net.Conn
	errors  *log.Logger

	route     *route
	transport *http.Transport
	unused    chan net.Conn // holds the connection that found the route, until the transport takes it
}

func (c *httpClient) serve(w http.ResponseWriter, r *http.Request) {
	g, wait := c.gateway, leaderWait
	switch r.URL.Path {
	case "/healthz":
		g.config.Standby.HTTP.ServeHTTP(w, r)
		return
	case "/readyz":
		wait = readyWait
	}
	to := g.current()
	if passed, ok := c.conn.(*passedConn); ok {
		if r.TLS = passed.tls; to.local == nil {
			panic(http.ErrAbortHandler) // hanging up makes the follower look for the new leader
		}
	} else if to.local == nil && to != c.route {
		to = c.find(r.Context(), wait)
	}
	if to == nil {
		g.config.Standby.HTTP.ServeHTTP(w, r)
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(to.ctx, cancel)()
	if r = r.WithContext(ctx); to.local != nil {
		to.local.HTTP.ServeHTTP(w, r)
	} else {
		c.pass(w, r)
	}
}

func (c *httpClient) find(ctx context.Context, wait time.Duration) *route {
	c.release()
	who, err := describe(ctx, httpProtocol, c.conn)
	if err != nil {
		return nil
	}
	dial := c.gateway.passer(who)
	to, upstream := c.gateway.find(ctx, wait, dial)
	if upstream == nil {
		return to
	}
	unused := make(chan net.Conn, 1)
	unused <- upstream
	c.route, c.unused = to, unused
	c.transport = &http.Transport{
		DisableCompression: true, IdleConnTimeout: idleUpstream,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			select {
			case upstream := <-unused:
				return upstream, nil
			default:
				return dial(ctx, to)
			}
		},
	}
	return to
}

func (c *httpClient) release() {
	if c.transport != nil {
		c.transport.CloseIdleConnections()
	}
	select {
	case upstream := <-c.unused:
		_ = upstream.Close()
	default:
	}
	c.route, c.transport = nil, nil
}

func (c *httpClient) pass(w http.ResponseWriter, r *http.Request) {
	proxy := httputil.ReverseProxy{
		Transport: c.transport, FlushInterval: -1, ErrorLog: c.errors, ModifyResponse: c.showOwnListeners,
		Rewrite: func(p *httputil.ProxyRequest) {
			// The leader must see the headers as they came, since those of a proxy in front keep its callers from being guest.
			p.Out.Header = p.In.Header.Clone()
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "http", "leader", p.In.URL.RawQuery
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			c.release()
			httpapi.WriteError(w, httpapi.Refuse(http.StatusServiceUnavailable, "the site's leader went away, and may or may not have carried out this request"))
		},
	}
	if r.ContentLength != 0 {
		r.Body = patientBody{r.Body, http.NewResponseController(w)}
	}
	proxy.ServeHTTP(patientWriter{httpapi.Timed{ResponseWriter: w}}, r)
}

// showOwnListeners lets the leader judge the login, and then answers for this machine.
func (c *httpClient) showOwnListeners(answer *http.Response) error {
	if answer.StatusCode != http.StatusOK || answer.Request.URL.Path != "/api/v1/listeners" {
		return nil
	}
	body, err := json.Marshal(c.gateway.config.Listeners)
	_ = answer.Body.Close()
	answer.Header.Del("Content-Length")
	answer.Body, answer.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return err
}

// patientBody leaves it to the leader to say how long a whole upload may take.
type patientBody struct {
	io.ReadCloser
	controller *http.ResponseController
}

func (b patientBody) Read(into []byte) (int, error) {
	_ = b.controller.SetReadDeadline(time.Now().Add(socket.StallTimeout)) // if it is closed, the read says so
	n, err := b.ReadCloser.Read(into)
	if err == io.EOF {
		_ = b.controller.SetReadDeadline(time.Time{}) // or a long answer would be cut off
	}
	return n, err
}

// patientWriter gives up on a client that does not read, before or after an upgrade.
type patientWriter struct{ httpapi.Timed }

func (w patientWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w patientWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	return patientConn{conn}, buffered, err
}
