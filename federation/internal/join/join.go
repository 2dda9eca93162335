// Package join is the new machine's side of an invitation. It finds a member among the token's addresses, is admitted
// by it, and completes the site's folder. The mesh is the member's side, and identity has the keys and the records.
//
// Only one member is asked at a time, and its refusal is final: another that is cut off from it might not know why.
package join

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store/backoff"
	"github.com/ferrymq/ferry/store/wake"
)

const (
	dialTimeout = 10 * time.Second
	// Each address starts a little after the one before it, and TCP after QUIC, so that one dial is usually all.
	addressDelay = 500 * time.Millisecond
	tcpDelay     = time.Second
	maxResolved  = 4
)

var retryPolicy = backoff.Policy{First: time.Second, Max: time.Minute}

// Config says how to join. DialTCP, Wait and OnFailure may be left out.
type Config struct {
	Token *identity.Token
	Dir   string
	// Addresses are tried in place of the token's, if there are any.
	Addresses []string

	Conn    net.PacketConn
	Resolve func(ctx context.Context, hostPort string) ([]net.Addr, error)
	DialTCP func(ctx context.Context, address string) (net.Conn, error)

	// Wait is how long to look for a member that answers. Zero is for ever.
	Wait time.Duration
	// OnFailure hears why each round of dials has failed.
	OnFailure func(err error)
}

type joiner struct {
	Config
	applicant *identity.Applicant
	endpoint  *transport.Endpoint

	mu       sync.Mutex
	failures map[string]error // by address and transport
}

// Run returns the site once its folder is complete. If it was already, Run dials nobody.
func Run(ctx context.Context, config Config) (*identity.Site, error) {
	if site := config.Token.Joined(config.Dir); site != nil {
		return site, nil
	}
	if len(config.Addresses) == 0 {
		config.Addresses = config.Token.Addresses
	}
	j := &joiner{Config: config, failures: map[string]error{}}
	var err error
	if j.applicant, err = identity.NewApplicant(config.Token, config.Dir); err != nil {
		return nil, err
	}
	guest, err := j.applicant.Guest()
	if err != nil {
		return nil, err
	}
	if j.endpoint, err = transport.Listen(guest, config.Conn); err != nil {
		return nil, err
	}
	defer j.endpoint.Close()
	search, cancel := ctx, context.CancelFunc(func() {})
	if config.Wait > 0 {
		search, cancel = context.WithTimeout(ctx, config.Wait)
	}
	defer cancel()
	var retries backoff.State
	for {
		if install, err := j.round(ctx, search); err != nil {
			return nil, err
		} else if install != nil {
			return install()
		}
		if config.OnFailure != nil && search.Err() == nil {
			config.OnFailure(j.failure())
		}
		if retries.Fail(retryPolicy); !wake.Sleep(search, time.Until(retries.Until)) {
			return nil, j.failure()
		}
	}
}

// round dials every address until search ends, and asks those that answer. It returns nothing if none has decided.
func (j *joiner) round(ctx, search context.Context) (install func() (*identity.Site, error), err error) {
	search, cancel := context.WithCancel(search)
	defer cancel()
	var dialling sync.WaitGroup
	answered := make(chan *transport.Conn)
	for i, address := range j.Addresses {
		dialling.Go(func() {
			if wake.Sleep(search, time.Duration(i)*addressDelay) {
				j.dial(search, address, answered)
			}
		})
	}
	go func() {
		dialling.Wait()
		close(answered)
	}()
	for conn := range answered {
		if install != nil || err != nil {
			conn.Close(transport.InStep, "another member has answered")
		} else if install, err = j.ask(ctx, conn); install != nil || err != nil {
			cancel()
		}
	}
	return install, err
}

func (j *joiner) ask(ctx context.Context, conn *transport.Conn) (install func() (*identity.Site, error), err error) {
	defer context.AfterFunc(ctx, func() { conn.Close(transport.Leaving, "the applicant has given up") })()
	admission, version, err := mesh.AskToJoin(conn)
	if err == nil {
		install, err = j.applicant.Accept(admission, version)
	}
	if _, refused := errors.AsType[*mesh.RefusalError](err); err == nil || refused {
		return install, err
	}
	j.note(conn.Peer, err)
	return nil, nil
}

func (j *joiner) dial(ctx context.Context, address string, answered chan<- *transport.Conn) {
	resolved, err := j.Resolve(ctx, address)
	if err != nil {
		j.note(address, err)
		return
	}
	var dialling sync.WaitGroup
	defer dialling.Wait()
	try := func(name string, delay time.Duration, dial func() (*transport.Conn, error)) {
		dialling.Go(func() {
			if !wake.Sleep(ctx, delay) {
				return
			}
			if conn, err := dial(); err != nil {
				j.note(address+" over "+name, err)
			} else {
				answered <- conn
			}
		})
	}
	for _, remote := range resolved[:min(len(resolved), maxResolved)] {
		try("UDP", 0, func() (*transport.Conn, error) { return j.endpoint.Dial(ctx, transport.AnyMember, remote, dialTimeout) })
		if j.DialTCP != nil {
			try("TCP", tcpDelay, func() (*transport.Conn, error) { return j.dialTCP(ctx, remote) })
		}
	}
}

func (j *joiner) dialTCP(ctx context.Context, remote net.Addr) (*transport.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*dialTimeout)
	defer cancel()
	socket, err := j.DialTCP(ctx, remote.String())
	if err != nil {
		return nil, err
	}
	return j.endpoint.DialTCP(ctx, transport.AnyMember, socket, dialTimeout)
}

// note does not let a dial that was cut short hide why an earlier one failed.
func (j *joiner) note(where string, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, context.Canceled) {
		j.failures[where] = err
	} else if j.failures[where] == nil {
		j.failures[where] = transport.ErrNoAnswer
	}
}

func (j *joiner) failure() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	var lines []string
	for _, where := range slices.Sorted(maps.Keys(j.failures)) {
		lines = append(lines, fmt.Sprintf("%s: %v", where, j.failures[where]))
	}
	return fmt.Errorf("no member has answered (%s)", strings.Join(lines, "; "))
}
