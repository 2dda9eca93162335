// Package gateway serves the client listeners of a replica. At the leader it hands each connection to a front end.
// At a follower it ends the client's TLS and passes the bytes to the leader, with the client's address and
// certificate, so that the leader judges the client as if it had dialled there. During an election a connection
// waits. If no leader comes, it goes to front ends that say why.
//
// A connection is passed on at most once, and it ends when the leadership moves.
package gateway

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/ferrymq/ferry/node/internal/socket"
	"github.com/ferrymq/ferry/store/wake"
)

const (
	// leaderWait is how long a site may lack a leader before its clients are refused.
	leaderWait = 5 * time.Second
	// goodbyeGrace lets the last words of a leader that has stepped down reach its clients.
	goodbyeGrace = 2 * time.Second
	retryPause   = 50 * time.Millisecond
)

// Backend serves clients in this process.
type Backend struct {
	Protocols map[string]func(net.Conn) // each takes the connection over
	HTTP      http.Handler
}

// Config is what a Gateway needs.
type Config struct {
	// Dial opens an authenticated connection to a replica, where it is given to ServePassed.
	Dial func(ctx context.Context, replica string) (net.Conn, error)
	// Standby serves the clients that no leader takes.
	Standby *Backend
	// Listeners is the answer to GET /api/v1/listeners, which is about the machine that was called.
	Listeners any
}

// route is where clients go for a while: to a backend here, to the named replica, or nowhere.
type route struct {
	local  *Backend
	leader string
	term   uint64

	since    time.Time
	replaced chan struct{}
	ctx      context.Context // its connections end with it
	end      context.CancelFunc
}

// Gateway is safe for concurrent use.
type Gateway struct {
	config  Config
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	// passedHTTP brings the HTTP connections that followers pass on to the server of this machine's own.
	passedHTTP *socket.Handoff

	mu           sync.Mutex
	route, prior *route
	grace        *time.Timer // ends prior
}

// New returns a gateway that knows no leader yet.
func New(config Config) *Gateway {
	g := &Gateway{config: config, passedHTTP: socket.NewHandoff(nil)}
	g.ctx, g.stop = context.WithCancel(context.Background())
	g.route = g.begin(&route{})
	return g
}

// Close ends every connection that was passed on, and closes the listeners that Serve was given.
func (g *Gateway) Close() {
	g.stop()
	_ = g.passedHTTP.Close()
	g.running.Wait()
}

// Lead sends clients to a backend in this process.
func (g *Gateway) Lead(backend *Backend) { g.set(&route{local: backend}) }

// Follow sends clients to another replica, or holds them if leader is empty.
func (g *Gateway) Follow(leader string, term uint64) {
	if leader == "" {
		term = 0
	}
	g.set(&route{leader: leader, term: term})
}

func (g *Gateway) begin(r *route) *route {
	if r.since, r.replaced = time.Now(), make(chan struct{}); r.ctx == nil {
		r.ctx, r.end = context.WithCancel(g.ctx)
	}
	return r
}

func (g *Gateway) set(next *route) {
	g.mu.Lock()
	defer g.mu.Unlock()
	old := g.route
	if old.same(next) {
		return
	}
	switch {
	case g.prior == nil:
	case g.grace.Stop() && g.prior.same(next):
		// The leader was only out of touch for a moment, and may still hold what it has sent to those clients.
		next.ctx, next.end = g.prior.ctx, g.prior.end
	default:
		g.prior.end() // a frozen leader must not keep its clients from the new one
	}
	g.route, g.prior = g.begin(next), nil
	close(old.replaced)
	if old.leader == "" || next.leads() {
		old.end()
		return
	}
	grace := time.AfterFunc(goodbyeGrace, old.end)
	context.AfterFunc(old.ctx, func() { grace.Stop() })
	g.prior, g.grace = old, grace
}

func (r *route) same(other *route) bool {
	return r.local == other.local && r.leader == other.leader && r.term == other.term
}

func (r *route) leads() bool { return r.local != nil || r.leader != "" }

func (g *Gateway) current() *route {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.route
}

// find waits for a leader to take a client. It returns a local route, or a remote one with the connection that
// leads there, or else nil. With no dial, it finds only a local route.
func (g *Gateway) find(ctx context.Context, wait time.Duration, dial func(context.Context, *route) (net.Conn, error)) (*route, net.Conn) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for {
		r, pause := g.current(), retryPause
		switch {
		case r.local != nil:
			return r, nil
		case r.leader == "":
			if pause = wait - time.Since(r.since); pause <= 0 {
				return nil, nil
			}
		case dial == nil:
			return nil, nil
		default:
			if upstream, err := dial(ctx, r); err == nil {
				return r, upstream
			}
		}
		select {
		case <-r.replaced:
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, nil
		case <-g.ctx.Done():
			return nil, nil
		}
	}
}

// Serve accepts the clients of one protocol in the background. It takes over the listener.
func (g *Gateway) Serve(protocol string, listener net.Listener) {
	waiting := socket.NewWaitingRoom(socket.LoginGrace)
	g.running.Go(func() {
		<-g.ctx.Done()
		_ = listener.Close()
	})
	g.running.Go(func() {
		for {
			client, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) || err != nil && !wake.Sleep(g.ctx, retryPause) {
				return
			} else if err != nil {
				continue // most likely the process is out of descriptors for now
			}
			if r := g.current(); r.local != nil {
				r.local.Protocols[protocol](client)
				continue
			}
			waiting.Enter(client)
			g.running.Go(func() { g.serve(protocol, client, func() { waiting.Leave(client) }) })
		}
	})
}

func (g *Gateway) serve(protocol string, client net.Conn, placed func()) {
	who, err := describe(g.ctx, protocol, client)
	if err != nil {
		placed()
		hangUp(client)
		return
	}
	r, upstream := g.find(g.ctx, leaderWait, g.passer(who))
	switch placed(); {
	case r == nil:
		g.config.Standby.Protocols[protocol](client)
	case r.local != nil:
		r.local.Protocols[protocol](client)
	default:
		splice(r.ctx, client, upstream)
	}
}
