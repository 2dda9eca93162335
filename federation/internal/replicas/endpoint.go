package replicas

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/waitroom"
	"github.com/ferrymq/ferry/store/wake"
)

const (
	maxHandshakes  = 512
	handshakeGrace = time.Second // a follower may pass on thousands of clients at once
	connectTimeout = time.Second // for each address of a name
	acceptPause    = 100 * time.Millisecond
)

// Endpoint makes and takes one machine's connections to the other replicas.
type Endpoint struct {
	Roster  *Roster
	Resolve func(ctx context.Context, hostPort string) ([]net.Addr, error)
	DialTCP func(ctx context.Context, address string) (net.Conn, error)
	// InGroup reports whether this machine is a member of a Raft group. Nil means that it is not.
	InGroup func() bool

	mu   sync.Mutex
	open map[*Conn]bool
}

// Dial connects to the named replica.
func (e *Endpoint) Dial(ctx context.Context, replica string, purpose Purpose) (*Conn, error) {
	address := e.Roster.peer(replica).Address
	if address == "" {
		return nil, fmt.Errorf("the topology has no replica %q", replica)
	}
	socket, err := e.connect(ctx, address)
	if err != nil {
		return nil, err
	}
	c, err := e.handshake(ctx, socket, purpose)
	if err != nil {
		return nil, fmt.Errorf("greet %s: %w", address, err)
	}
	if c.Replica != replica {
		_ = c.Close()
		return nil, fmt.Errorf("replica %s answers at %s, not %s", c.Replica, address, replica)
	}
	return e.track(c), nil
}

func (e *Endpoint) connect(ctx context.Context, address string) (socket net.Conn, err error) {
	resolved, err := e.Resolve(ctx, address)
	if err == nil && len(resolved) == 0 {
		err = fmt.Errorf("%s has no address", address)
	}
	for _, each := range resolved {
		attempt, cancel := context.WithTimeout(ctx, connectTimeout)
		socket, err = e.DialTCP(attempt, each.String())
		if cancel(); err == nil {
			break
		}
	}
	return socket, err
}

func (e *Endpoint) track(c *Conn) *Conn {
	c.release = func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.open, c)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.open == nil {
		e.open = map[*Conn]bool{}
	}
	e.open[c] = true
	return c
}

// Review closes the connections of replicas that the roster no longer has.
func (e *Endpoint) Review() {
	var barred []*Conn
	e.mu.Lock()
	for c := range e.open {
		if e.Roster.name(c.key) != c.Replica {
			barred = append(barred, c)
		}
	}
	e.mu.Unlock()
	for _, c := range barred {
		_ = c.Close()
	}
}

// Serve sorts the connections to a link port until ctx ends, and then closes the listener. Those of replicas go to
// replica, and all others to site. Each is called in a goroutine of its own, and takes the connection over.
func (e *Endpoint) Serve(ctx context.Context, listener net.Listener, replica func(*Conn), site func(net.Conn)) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		<-ctx.Done()
		_ = listener.Close()
	})
	waiting := waitroom.New(maxHandshakes, handshakeGrace, func(socket net.Conn) { _ = socket.Close() })
	for {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) || err != nil && !wake.Sleep(ctx, acceptPause) {
			return
		} else if err != nil {
			continue // most likely the process is out of descriptors for now
		}
		waiting.Enter(socket)
		running.Go(func() {
			first, err := readFirst(ctx, socket)
			var c *Conn
			if err == nil && first == preamble {
				c, err = e.handshake(ctx, socket, "")
			}
			switch waiting.Leave(socket); {
			case err != nil:
				_ = socket.Close()
			case c != nil:
				replica(e.track(c))
			default:
				site(&peeked{Conn: socket, first: []byte{first}})
			}
		})
	}
}

// firstByteTimeout leaves room for another site behind a slow, lossy link.
const firstByteTimeout = 15 * time.Second

func readFirst(ctx context.Context, socket net.Conn) (byte, error) {
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	_ = socket.SetReadDeadline(time.Now().Add(firstByteTimeout)) // if it is closed, the read says so
	var first [1]byte
	_, err := io.ReadFull(socket, first[:])
	return first[0], errors.Join(err, socket.SetReadDeadline(time.Time{}))
}

// peeked gives back the byte that was read to sort a connection.
type peeked struct {
	net.Conn
	first []byte
}

func (p *peeked) Read(into []byte) (int, error) {
	if len(p.first) == 0 {
		return p.Conn.Read(into)
	}
	n := copy(into, p.first)
	p.first = p.first[n:]
	return n, nil
}

// NetConn lets the transport set the socket's options.
func (p *peeked) NetConn() net.Conn { return p.Conn }

// Overhear wraps the link port of a site that is one machine. A replica that dials it gets no further than the
// handshake, but that tells a machine which has lost its data that the site has grown. Only then is endpoint called,
// and it may return nil.
func Overhear(listener net.Listener, endpoint func() *Endpoint) net.Listener {
	return overhearing{listener, endpoint}
}

type overhearing struct {
	net.Listener
	endpoint func() *Endpoint
}

func (l overhearing) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &overheard{peeked{Conn: socket}, l.endpoint}, nil
}

// overheard sorts its connection at the first read, which the transport bounds in time and number.
type overheard struct {
	peeked
	endpoint func() *Endpoint // nil after that read
}

func (o *overheard) Read(into []byte) (int, error) {
	if endpoint := o.endpoint; endpoint != nil {
		o.endpoint, o.first = nil, make([]byte, 1)
		if _, err := io.ReadFull(o.Conn, o.first); err != nil {
			return 0, err
		}
		if o.first[0] == preamble {
			if e := endpoint(); e != nil {
				_, _ = e.handshake(context.Background(), o.Conn, "") // the roster has learned what there was to learn
			}
			_ = o.Close() // before the transport resets it, which could lose the last answer
			return 0, io.EOF
		}
	}
	return o.peeked.Read(into)
}
