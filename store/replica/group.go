// Package replica puts a store under Raft, so that a site survives losing a machine.
//
// The store's state follows from its log, so what is replicated is that log: each Raft entry
// is a chunk of it, and every replica has the same records at the same positions. Followers
// apply them as they are committed. The leader's owner runs a broker on its store, whose
// AfterSync then means that a majority has synced the record.
//
// A member is one life of a replica under one Raft id in one group. Its loop owns the Raft
// node, and never waits for a disk, a connection or the store's lock. The log writer syncs
// Raft's state; the applier owns the store, and repairs it; the network has goroutines for
// each connection.
//
// These must stay true: segments get only committed records; Raft's log keeps each record
// until this replica's segments have it synced; a replica that may have forgotten a vote or an
// entry takes a new id; and an empty group forms only when every member is there and empty.
package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/store"
)

// Times are in ticks. From a frozen leader to the next takes one election timeout, of 12 to 24.
const (
	defaultTick    = 50 * time.Millisecond
	heartbeatTicks = 2
	electionTicks  = 12
	reportTicks    = 4
	// A peer that has been silent for silentTicks is unreachable, and after deadTicks its connections are replaced.
	silentTicks = 24
	deadTicks   = 80
	retryTicks  = 4
	// A disk that takes hungTicks over one write counts as hung.
	hungTicks = 40
)

// ErrNotLeader is returned by HandOver on a replica that does not lead.
var ErrNotLeader = errors.New("this replica is not the leader")

// Transport gives authenticated connections between the replicas of one site, by their names. Their deadlines must work.
type Transport interface {
	Dial(ctx context.Context, name string) (net.Conn, error)
	// Accept returns an error only once ctx has ended or the transport is closed.
	Accept(ctx context.Context) (conn net.Conn, name string, err error)
}

// Config is the settings of Open.
type Config struct {
	// Dir and Store are as for store.Open.
	Dir   string
	Store store.Options
	Name  string
	// Members are the replicas to form a group with. A group that exists keeps its own list: see SetMembers.
	Members   []string
	Transport Transport
	// Tick scales every timeout. Zero means 50 ms.
	Tick time.Duration
	// Lead runs while this replica leads, and must return soon after ctx ends. On a hand-over the store
	// commits until then; otherwise it has already failed, which harms only this turn as leader.
	// Returning early gives the leadership up. The group closes the store. No later call, on any replica, has a lower term.
	Lead func(ctx context.Context, term uint64, st *store.Store)
}

// Group is one replica's part in its site's group. It is safe for concurrent use.
type Group struct {
	config   Config
	folder   *folder
	accepted chan incoming
	member   atomic.Pointer[member]
	members  atomic.Pointer[[]string]
	status   statusBoard

	stop     context.CancelFunc
	running  sync.WaitGroup
	failed   chan struct{}
	err      error // set before failed is closed
	closing  atomic.Bool
	closed   chan struct{}
	closeErr error
}

// Open starts a replica. It does not wait for the others.
func Open(config Config) (*Group, error) {
	if config.Name == "" || config.Transport == nil || config.Lead == nil || config.Tick < 0 {
		return nil, errors.New("a replica needs a name, a transport and a function that leads")
	}
	config.Tick = cmp.Or(config.Tick, defaultTick)
	f, err := openFolder(config.Dir, config.Store)
	if err != nil {
		return nil, err
	}
	g := &Group{config: config, folder: f, accepted: make(chan incoming), failed: make(chan struct{}), closed: make(chan struct{})}
	g.members.Store(sortedNames(config.Members))
	g.status.publish(Status{Name: config.Name, Members: *g.members.Load(), Problem: "this replica is starting"})
	m, err := newMember(g)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open replica %s: %w", config.Dir, err), f.close())
	}
	g.member.Store(m)
	ctx, stop := context.WithCancel(context.Background())
	g.stop = stop
	g.running.Go(func() { g.accept(ctx) })
	g.running.Go(func() { g.run(ctx, m) })
	return g, nil
}

func sortedNames(names []string) *[]string {
	return new(slices.Compact(slices.Sorted(slices.Values(names))))
}

func (g *Group) ticks(count int) time.Duration { return time.Duration(count) * g.config.Tick }

func (g *Group) accept(ctx context.Context) {
	for {
		conn, name, err := g.config.Transport.Accept(ctx)
		if err != nil {
			return
		}
		select {
		case g.accepted <- incoming{conn, name}:
		case <-ctx.Done():
			_ = conn.Close()
			return
		}
	}
}

// run starts one member after another, since a change of id or of group starts afresh.
func (g *Group) run(ctx context.Context, m *member) {
	for {
		change, err := m.run(ctx)
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			err = change()
		}
		if err == nil {
			m, err = newMember(g)
		}
		if err != nil {
			g.folder.logger.Error("this replica has stopped; check its disk, then restart it", "error", err)
			g.err = fmt.Errorf("replica %s has stopped: %w", g.config.Name, err)
			g.status.publish(Status{Name: g.config.Name, Problem: g.err.Error()})
			close(g.failed)
			g.stop()
			return
		}
		g.member.Store(m)
	}
}

// Failed is closed once this replica cannot go on, as when its disk is gone.
func (g *Group) Failed() <-chan struct{} { return g.failed }

// Err returns why it has failed, or nil.
func (g *Group) Err() error {
	select {
	case <-g.failed:
		return g.err
	default:
		return nil
	}
}

// Status returns the group as this replica sees it. The result must not be changed.
func (g *Group) Status() Status { return g.status.get() }

// Changed is closed at the next change of the status, other than of lag.
func (g *Group) Changed() <-chan struct{} { return g.status.next() }

// SetMembers says which replicas there should be. If this one leads, it adds, promotes and
// removes them one at a time while it serves. A follower goes by the leader's list.
func (g *Group) SetMembers(names []string) {
	if len(names) == 0 {
		return
	}
	sorted := sortedNames(names)
	g.members.Store(sorted)
	m := g.member.Load()
	m.calls.put(func() {
		if m.leader.session != nil {
			m.leader.wanted = *sorted
		}
	})
}

// HandOver moves the leadership to another replica, or to the best one if to is empty, with no election timeout.
func (g *Group) HandOver(ctx context.Context, to string) error {
	m, done := g.member.Load(), make(chan error, 1)
	m.calls.put(func() { m.leader.handOver(to, done) })
	select {
	case err := <-done:
		return err
	case <-m.ended:
		return ErrNotLeader
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Get returns a committed value of this replica's store. It finds none while the store is being copied
// or repaired, or while a leader's has changes that wait for the majority.
func (g *Group) Get(key string) ([]byte, bool) {
	if st := g.member.Load().applier.whole(); st != nil {
		return st.Committed(key)
	}
	return nil, false
}

// Close hands the leadership over if this replica has it, and releases the folder. It must not be called from Lead.
func (g *Group) Close() error {
	if !g.closing.Swap(true) {
		_ = g.HandOver(context.Background(), "") // the others can still hold an election
		g.stop()
		g.running.Wait()
		g.closeErr = g.folder.close()
		close(g.closed)
	}
	<-g.closed
	return g.closeErr
}
