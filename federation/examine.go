package federation

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/federation/internal/transport/dial"
	"github.com/ferrymq/ferry/topology"
)

const (
	// examinePatience covers a handshake over a satellite, with a packet or two lost.
	examinePatience = 4 * time.Second
	knockEvery      = 400 * time.Millisecond
	// A neighbour that will not have this site says so within two round trips of the handshake, and this long.
	refusalPatience = 100 * time.Millisecond
	maxExamined     = 64 // neighbours at once
	maxTried        = 4  // addresses of one name, as in a dial
)

// Examiner looks at a site from outside its node, whether or not that runs.
type Examiner struct {
	site      *identity.Site
	version   *identity.Version
	addresses map[string][]string
}

// NewExaminer reads a site's folder. It goes by the topology that the folder was made with until it is told of a newer one.
func NewExaminer(dir string) (*Examiner, error) {
	site, err := identity.LoadSite(dir)
	if err != nil {
		return nil, err
	}
	return &Examiner{site: site, version: site.Initial()}, nil
}

// ReadStore takes the topology and the learned addresses from a data folder. It fails as store.Peek does.
func (e *Examiner) ReadStore(dir string) error {
	signed, addresses, err := mesh.Peek(dir)
	if err != nil {
		return err
	}
	return e.Learn(signed, addresses)
}

// Learn takes a signed topology, if it is given one that is newer, and where some sites are now dialled.
func (e *Examiner) Learn(signed []byte, addresses map[string][]string) error {
	if e.addresses = addresses; signed == nil {
		return nil
	}
	v, err := e.site.Verify(signed)
	if err == nil && v.Ref().Compare(e.version.Ref()) > 0 {
		e.version = v
	}
	return err
}

// Site is the site as its topology declares it.
func (e *Examiner) Site() topology.Site {
	site, _ := e.version.Topology.Site(e.site.Name)
	return site
}

// Reach is how one neighbour answers. A nil error means that the step worked, or that the link's transport rules it out.
type Reach struct {
	Link    topology.Link
	Address string // empty if it only dials in, and was not tried
	Remote  net.Addr
	RTT     time.Duration

	Lookup  error
	Probe   error // small UDP packets, there and back
	QUIC    error // a handshake, whose packets are as large as a link's
	TCP     error
	Refusal error // one end does not accept the other's certificate
}

// Reach tries each declared neighbour from a port of its own. No connection gets as far
// as a hello, so the neighbour neither replaces a link nor suspects a clone.
func (e *Examiner) Reach(ctx context.Context) ([]Reach, error) {
	links := e.version.Topology.Links(e.site.Name)
	all, turns := make([]Reach, len(links)), make(chan struct{}, maxExamined)
	socket, err := net.ListenPacket("udp", ":0")
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	endpoint, err := transport.Listen(e.site, socket)
	if err != nil {
		return nil, err
	}
	var running sync.WaitGroup
	for i, link := range links {
		declared, _ := e.version.Topology.Site(link.Peer)
		all[i] = Reach{Link: link, Address: cmp.Or(append(e.addresses[link.Peer], declared.Address)...)}
		if all[i].Address != "" {
			turns <- struct{}{}
			running.Go(func() {
				all[i].tryEach(ctx, endpoint, declared.Replicas)
				<-turns
			})
		}
	}
	running.Wait()
	return all, endpoint.Close()
}

// tryEach goes on to a site's other replicas if it must, since only their leader answers.
func (r *Reach) tryEach(ctx context.Context, endpoint *transport.Endpoint, replicas []topology.Replica) {
	r.tryName(ctx, endpoint)
	first := r.Address
	for _, replica := range replicas {
		if other := (Reach{Link: r.Link, Address: replica.Address}); replica.Address != first && (r.Lookup != nil || r.failures() > 0) {
			if other.tryName(ctx, endpoint); other.Lookup == nil && (r.Lookup != nil || other.failures() < r.failures()) {
				*r = other
			}
		}
	}
}

// tryName keeps the outcome of the address that does best.
func (r *Reach) tryName(ctx context.Context, endpoint *transport.Endpoint) {
	lookup, cancel := context.WithTimeout(ctx, examinePatience)
	defer cancel()
	addresses, err := dial.Resolve(lookup, r.Address)
	if r.Lookup = err; err != nil {
		return
	}
	tries := make([]Reach, min(len(addresses), maxTried))
	var running sync.WaitGroup
	for i := range tries {
		tries[i] = Reach{Link: r.Link, Address: r.Address, Remote: addresses[i]}
		running.Go(func() { tries[i].try(ctx, endpoint) })
	}
	running.Wait()
	for i, try := range tries {
		if i == 0 || try.failures() < r.failures() {
			*r = try
		}
	}
}

func (r *Reach) failures() (count int) {
	for _, err := range []error{r.Probe, r.QUIC, r.TCP, r.Refusal} {
		if err != nil {
			count++
		}
	}
	return count
}

func (r *Reach) try(ctx context.Context, endpoint *transport.Endpoint) {
	ctx, cancel := context.WithTimeout(ctx, examinePatience)
	defer cancel()
	var running sync.WaitGroup
	if r.Link.Transport != "tcp" {
		running.Go(func() { r.RTT, r.Probe = probe(ctx, endpoint, r.Link.Peer, r.Remote) })
		running.Go(func() { r.QUIC = hangUp(endpoint.Dial(ctx, r.Link.Peer, r.Remote, examinePatience)) })
	}
	if r.Link.Transport != "quic" {
		var socket net.Conn
		if socket, r.TCP = new(net.Dialer).DialContext(ctx, "tcp", r.Remote.String()); r.TCP == nil {
			r.TCP = hangUp(endpoint.DialTCP(ctx, r.Link.Peer, socket, examinePatience))
		}
	}
	running.Wait()
	for _, err := range []*error{&r.QUIC, &r.TCP} {
		switch {
		case transport.CodeOf(*err) == transport.Refused:
			r.Refusal, *err = *err, nil // the path itself works
		case errors.Is(*err, context.DeadlineExceeded):
			*err = transport.ErrNoAnswer
		}
	}
}

func probe(ctx context.Context, endpoint *transport.Endpoint, peer string, address net.Addr) (time.Duration, error) {
	answers, sentAt := make(chan transport.Answer, 1), time.Now()
	prober := endpoint.Prober(peer, answers)
	defer prober.Close()
	for first := true; ; first = false {
		if err := prober.Probe(address); err != nil {
			return 0, err
		}
		select {
		case <-answers:
			if !first {
				return 0, nil // there is no telling which probe it answers
			}
			return time.Since(sentAt), nil
		case <-time.After(knockEvery):
		case <-ctx.Done():
			return 0, transport.ErrNoAnswer
		}
	}
}

// hangUp ends a connection once the neighbour has had time to refuse it.
func hangUp(conn *transport.Conn, err error) error {
	if err != nil {
		return err
	}
	select {
	case <-conn.Context().Done():
		return conn.Err()
	case <-time.After(2*conn.Stats().RTT + refusalPatience):
		conn.Close(transport.InStep, "this was only a check")
		return nil
	}
}
