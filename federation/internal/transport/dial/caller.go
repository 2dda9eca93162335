package dial

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store/backoff"
)

const (
	lookupTimeout = 10 * time.Second
	// failedLookupLife bounds the wait to try again a name that has never resolved.
	failedLookupLife = 2 * time.Minute
	// maxResolved bounds the probes that one name can cause.
	maxResolved = 4

	dialTimeout    = 4 * time.Second
	maxDialTimeout = 16 * time.Second
)

// caller probes one site and decides which answers are worth a dial.
type caller struct {
	dialer *Dialer
	peer   string
	prober *transport.Prober

	// These belong to the goroutine that owns the caller.
	last    revisions
	settled bool // the last connection found nothing more to say
	retry   backoff.State
	timeout time.Duration
	metered bool
	// lookupLife is how long a lookup serves before it is repeated.
	lookupLife time.Duration

	mu      sync.Mutex
	lookups map[string]*lookup
}

// revisions is the state of both ends at a dial. Until it changes, a dial would end as the last did.
type revisions struct{ mine, theirs uint64 }

// lookup is the latest on one name.
type lookup struct {
	running bool
	began   time.Time
	found   []net.Addr
	err     error
}

func (dialer *Dialer) newCaller(peer string, answers chan<- transport.Answer) *caller {
	return &caller{dialer: dialer, peer: peer, prober: dialer.Endpoint.Prober(peer, answers), timeout: dialTimeout, lookups: map[string]*lookup{}}
}

// probe sends a probe to each address, without waiting.
func (c *caller) probe(ctx context.Context, names []string) {
	c.visit(ctx, names, func(address net.Addr) { _ = c.prober.Probe(address) }) // to the caller this is one more probe unanswered
}

// visit calls do for each address of each name: at once, or from another goroutine if the name is due a lookup.
// While a name does not resolve, its last known addresses serve.
func (c *caller) visit(ctx context.Context, names []string, do func(net.Addr)) {
	for _, address := range c.startLookups(ctx, names, do) {
		do(address)
	}
}

// startLookups returns the addresses of the names that need none.
func (c *caller) startLookups(ctx context.Context, names []string, do func(net.Addr)) (known []net.Addr) {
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
		life := c.lookupLife
		if l.err != nil && !c.metered {
			life = 0 // the name service may come back together with the path
		} else if len(l.found) == 0 {
			life = min(life, failedLookupLife)
		}
		if l.running || time.Since(l.began) < life {
			known = append(known, l.found...)
			continue
		}
		l.running, l.began = true, time.Now()
		c.dialer.Running.Go(func() {
			for _, address := range c.resolve(ctx, name, l) {
				do(address)
			}
		})
	}
	return known
}

func (c *caller) resolve(ctx context.Context, name string, l *lookup) []net.Addr {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, err := c.dialer.Resolve(ctx, name)
	c.mu.Lock()
	defer c.mu.Unlock()
	if l.running, l.err = false, err; err == nil {
		l.found = fewOfEachFamily(found)
	}
	return l.found
}

// fewOfEachFamily keeps the first few addresses, but never leaves out IPv4 or IPv6 altogether.
func fewOfEachFamily(found []net.Addr) []net.Addr {
	if len(found) <= maxResolved {
		return slices.Clone(found)
	}
	isIPv4 := func(address net.Addr) bool { return !strings.HasPrefix(address.String(), "[") }
	few := slices.Clone(found[:maxResolved])
	if other := slices.IndexFunc(found, func(address net.Addr) bool { return isIPv4(address) != isIPv4(found[0]) }); other >= len(few) {
		few[len(few)-1] = found[other]
	}
	return few
}

// resolved returns what the names last resolved to, and why one of them did not.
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
	return addresses, failure
}

// anyAddress picks one of the peer's addresses other than except, or nil.
func (c *caller) anyAddress(names []string, except net.Addr) net.Addr {
	addresses, _ := c.resolved(names)
	addresses = slices.DeleteFunc(addresses, func(address net.Addr) bool { return except != nil && address.String() == except.String() })
	if len(addresses) == 0 {
		return nil
	}
	return addresses[rand.N(len(addresses))]
}

// worthDialling reports whether a dial now could end otherwise than the last.
func (c *caller) worthDialling(revision uint64) (revisions, bool) {
	now := revisions{mine: c.dialer.Site.Peer(c.peer).Revision, theirs: revision}
	return now, now != c.last || !c.settled && !c.retry.Waiting()
}

// conclude learns from how a connection that lasted so long came to its end.
func (c *caller) conclude(at revisions, lasted time.Duration, err error, linked bool) {
	if at != c.last || lasted > maxRetryDelay {
		c.retry.Delay = 0
	}
	code := transport.CodeOf(err)
	c.last, c.settled = at, code == transport.InStep
	c.retry.Until = time.Time{}
	wasted := !linked && code != transport.InStep && code != transport.Replaced
	if code.IsRefusal() || c.metered && wasted {
		c.retry.Fail(retryPolicy(c.metered))
	} else if !linked {
		c.retry.Until = time.Now().Add(firstRetryDelay) // no failure may spin
	}
	if errors.Is(err, transport.ErrNoAnswer) || !linked && code == transport.Silent {
		c.timeout = backoff.Policy{Max: maxDialTimeout}.Next(c.timeout) // the path may just be very slow
	} else {
		c.timeout = dialTimeout
	}
}
