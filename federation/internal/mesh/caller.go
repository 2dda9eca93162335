package mesh

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/internal/peering"
)

const (
	lookupTimeout = 10 * time.Second
	// maxResolved bounds the knocks that one name can cause.
	maxResolved = 4

	dialPatience    = 4 * time.Second
	maxDialPatience = 16 * time.Second

	firstPenalty = 250 * time.Millisecond
	maxPenalty   = 30 * time.Second
)

// caller knocks at one site and decides which answers are worth a dial.
type caller struct {
	mesh *Mesh
	peer string
	door *peering.Door

	// These belong to the goroutine that owns the caller.
	last     occasion
	settled  bool // the last connection found nothing more to say
	penalty  time.Duration
	heldTill time.Time
	patience time.Duration

	mu      sync.Mutex
	lookups map[string]*lookup
}

// occasion is the state of both ends at a dial. Until it changes, a dial would end as the last did.
type occasion struct{ mine, theirs uint64 }

// lookup is the latest on one name.
type lookup struct {
	running bool
	found   []net.Addr
	err     error
}

func (m *Mesh) newCaller(peer string, answers chan<- peering.Answer) *caller {
	return &caller{mesh: m, peer: peer, door: m.endpoint.Door(peer, answers), patience: dialPatience, lookups: map[string]*lookup{}}
}

// knock resolves each name and knocks there, without waiting. While a name
// does not resolve, its last known addresses serve.
func (c *caller) knock(ctx context.Context, names []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name := range c.lookups {
		if !slices.Contains(names, name) {
			delete(c.lookups, name)
		}
	}
	for _, name := range names {
		l := c.lookups[name]
		if l == nil {
			l = &lookup{}
			c.lookups[name] = l
		}
		found, slow := l.found, l.running
		l.running = true
		c.mesh.running.Go(func() {
			if !slow {
				found = c.resolve(ctx, name, l)
			}
			for _, address := range found {
				_ = c.door.Knock(address) // to the caller this is one more knock unanswered
			}
		})
	}
}

func (c *caller) resolve(ctx context.Context, name string, l *lookup) []net.Addr {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, err := c.mesh.config.Resolve(ctx, name)
	c.mu.Lock()
	defer c.mu.Unlock()
	if l.running, l.err = false, err; err == nil {
		l.found = found[:min(len(found), maxResolved)]
	}
	return l.found
}

// resolved returns what the names last resolved to, and why no knock was answered.
func (c *caller) resolved(names []string) (addresses []net.Addr, failure error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		if l := c.lookups[name]; l != nil {
			addresses = append(addresses, l.found...)
			if l.err != nil && failure == nil {
				failure = fmt.Errorf("look up %s: %w", name, l.err)
			}
		}
	}
	if failure == nil {
		failure = fmt.Errorf("no answer from %s over UDP", names[0])
	}
	return addresses, failure
}

// worthDialling reports whether a dial now could end otherwise than the last.
func (c *caller) worthDialling(news uint64) (occasion, bool) {
	c.mesh.mu.Lock()
	now := occasion{mine: c.mesh.news, theirs: news}
	c.mesh.mu.Unlock()
	return now, now != c.last || !c.settled && !time.Now().Before(c.heldTill)
}

// conclude learns from how a connection that lasted so long came to its end.
func (c *caller) conclude(at occasion, lasted time.Duration, err error) {
	if at != c.last || lasted > maxPenalty {
		c.penalty = 0
	}
	code := peering.CodeOf(err)
	c.last, c.settled = at, code == peering.InStep
	switch code {
	case peering.Failed, peering.Refused:
		c.penalty = min(max(2*c.penalty, firstPenalty), maxPenalty)
		c.heldTill = time.Now().Add(c.penalty)
	default:
		c.heldTill = time.Time{}
	}
	if errors.Is(err, peering.ErrNoAnswer) {
		c.patience = min(2*c.patience, maxDialPatience) // the path may just be very slow
	} else {
		c.patience = dialPatience
	}
}

// call dials, and returns when the dial fails or the connection ends.
func (m *Mesh) call(ctx context.Context, peer string, address net.Addr, patience time.Duration) error {
	conn, err := m.endpoint.Dial(ctx, peer, address, patience)
	if err != nil {
		return err
	}
	return m.serve(conn)
}
