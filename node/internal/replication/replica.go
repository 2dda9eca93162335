// Package replication is the life of one replica. As a follower it runs only a store, and passes its clients to the
// leader. When Raft elects it, it starts the site's service on that store, exactly as after a crash, and when it is
// deposed it drops the service and its clients. It also makes Raft's members follow the topology, and says when a
// site of one machine is to become a replica, or a replica the whole site.
//
// Raft itself is in store/replica, and the connections between replicas are the federation's.
package replication

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/gateway"
	"github.com/ferrymq/ferry/node/internal/socket"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/replica"
	"github.com/ferrymq/ferry/store/wake"
)

const (
	// topologyPoll is how often a follower looks for a new topology in its store.
	topologyPoll = time.Second
	// removalPause lets a leader answer the apply that removes it.
	removalPause = 500 * time.Millisecond
	// startPause keeps a replica that cannot start the service from spinning through elections.
	startPause = 500 * time.Millisecond
)

// Term is one period of leadership.
type Term struct {
	Number uint64
	Store  *store.Store
	// Links has the TCP connections that other sites make.
	Links net.Listener
	// Adopted is to be raised whenever the site adopts a topology.
	Adopted wake.Signal
}

// Service is the site at work.
type Service struct {
	Backend *gateway.Backend
	Member  *federation.Member
	Stop    func()
}

// Config is what a Replica needs.
type Config struct {
	Folder   Folder
	Endpoint *federation.ReplicaEndpoint
	Port     net.Listener // the TCP side of the link address; the replica closes it
	Gateway  *gateway.Gateway
	Logger   *slog.Logger
	// Lead starts the service.
	Lead func(Term) (Service, error)
}

// Replica is one running machine of a replicated site.
type Replica struct {
	config Config
	roster *federation.Roster
	name   string
	peers  *peers
	group  atomic.Pointer[replica.Group]
	opened chan struct{} // closed once group is set

	serving atomic.Pointer[gateway.Backend] // nil unless it leads
	links   atomic.Pointer[socket.Handoff]  // likewise
	routing sync.Mutex                      // keeps an older route from overtaking a newer one
	passers passers
	onsets  onsets
	alone   chan struct{}

	stop    context.CancelFunc
	running sync.WaitGroup
}

// New starts nothing.
func New(config Config) *Replica {
	roster := config.Endpoint.Roster
	return &Replica{
		config: config, roster: roster, name: roster.View().Self.Name,
		peers:  &peers{endpoint: config.Endpoint, accepted: make(chan *federation.ReplicaConn)},
		opened: make(chan struct{}), alone: make(chan struct{}),
	}
}

// Start opens the data and looks for the other replicas. It does not wait for them.
func (r *Replica) Start() error {
	c := r.config
	c.Endpoint.InGroup = func() bool {
		group := r.group.Load()
		return group != nil && group.Status().Term > 0
	}
	group, err := replica.Open(replica.Config{
		Dir: c.Folder.Data, Store: c.Folder.Store, Name: r.name, Members: r.roster.View().Members, Transport: r.peers, Lead: r.lead,
	})
	if err != nil {
		return errors.Join(err, c.Port.Close())
	}
	r.group.Store(group)
	close(r.opened)
	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	r.running.Go(func() {
		c.Endpoint.Serve(ctx, c.Port, func(conn *federation.ReplicaConn) { r.take(ctx, conn) }, r.takeLink)
	})
	r.running.Go(func() { r.followLeader(ctx) })
	r.running.Go(func() { r.followTopology(ctx) })
	return nil
}

// Close hands the leadership over first, if this replica has it.
func (r *Replica) Close() error {
	group := r.group.Load()
	err := errors.Join(group.Err(), group.Close())
	r.stop()
	r.running.Wait()
	return err
}

// Failed is closed once the replica cannot go on, as when its disk is gone.
func (r *Replica) Failed() <-chan struct{} { return r.group.Load().Failed() }

// Alone is closed once the site has shrunk to this machine. Close it then, and call Folder.Dissolve.
func (r *Replica) Alone() <-chan struct{} { return r.alone }

func (r *Replica) take(ctx context.Context, conn *federation.ReplicaConn) {
	switch conn.Purpose {
	case federation.ForClient:
		r.config.Gateway.ServePassed(r.passers.whileHeard(conn.Replica), conn)
		return
	case federation.ForRaft:
		select {
		case r.peers.accepted <- conn:
			return
		case <-ctx.Done():
		}
	}
	_ = conn.Close()
}

// takeLink hangs up at a follower. The other site is trying every replica.
func (r *Replica) takeLink(conn net.Conn) {
	if links := r.links.Load(); links != nil {
		links.Give(conn)
	} else {
		_ = conn.Close()
	}
}

// lead runs the service for one term.
func (r *Replica) lead(ctx context.Context, number uint64, s *store.Store) {
	<-r.opened
	links := socket.NewHandoff(r.config.Port.Addr())
	defer links.Close()
	term := Term{Number: number, Store: s, Links: links, Adopted: wake.NewSignal()}
	service, err := r.config.Lead(term)
	if err != nil {
		if ctx.Err() == nil {
			r.config.Logger.Error("this replica was elected and cannot serve, so it steps down", "error", err)
		}
		wake.Sleep(ctx, startPause)
		return
	}
	r.links.Store(links)
	r.serving.Store(service.Backend)
	r.reroute()
	r.steer(ctx, term, service.Member)
	r.links.Store(nil)
	r.serving.Store(nil)
	r.reroute()
	service.Stop()
}

// steer keeps the site, the roster and Raft's members at one topology version, until the term ends.
func (r *Replica) steer(ctx context.Context, term Term, member *federation.Member) {
	for {
		current, _ := member.Versions()
		admissions, revised := member.OwnAdmissions()
		// The roster is saved and spreads outside Raft, so it must learn nothing that a majority lacks.
		if !awaitMajority(ctx, term.Store) {
			return
		}
		if now, _ := member.Versions(); !bytes.Equal(now, current) {
			continue
		}
		_ = r.roster.Learn(current) // the member has verified it
		r.roster.LearnAdmissions(admissions)
		changed, view := r.roster.Changed(), r.roster.View()
		if view.Number > 0 && view.Hash != member.Current().Hash {
			// The store is from a backup, or from a recovered replica that the version had not reached.
			if err := member.Apply(ctx, view.Signed); err != nil && ctx.Err() == nil {
				r.config.Logger.Warn("cannot adopt the topology that the replicas have", "error", err)
			}
		}
		if view.Hash == member.Current().Hash && len(view.Members) > 0 {
			r.group.Load().SetMembers(view.Members)
		}
		var removed <-chan time.Time
		if !view.Listed {
			removed = time.After(removalPause)
		}
		select {
		case <-removed:
			r.handOver(ctx, view.Members)
		case <-changed:
		case <-term.Adopted:
		case <-revised:
		case <-term.Store.Failed():
			return
		case <-ctx.Done():
			return
		}
	}
}

// awaitMajority reports whether all that the store holds was committed before the term ended.
func awaitMajority(ctx context.Context, s *store.Store) bool {
	committed := make(chan struct{})
	s.Update(func(tx *store.Tx) { tx.AfterSync(func(*store.Tx) { close(committed) }) })
	return wake.Wait(ctx, committed)
}

// handOver is for a leader that the topology has removed. Neither other sites nor new replicas accept its key any more.
func (r *Replica) handOver(ctx context.Context, members []string) {
	group := r.group.Load()
	for _, each := range group.Status().Replicas {
		if each.Role == replica.Follower && slices.Contains(members, each.Name) && group.HandOver(ctx, each.Name) == nil || ctx.Err() != nil {
			return
		}
	}
}

// reroute tells the gateway where the leader is.
func (r *Replica) reroute() {
	r.routing.Lock()
	defer r.routing.Unlock()
	if backend, now := r.serving.Load(), r.group.Load().Status(); backend != nil {
		r.config.Gateway.Lead(backend)
	} else if now.Leader == r.name {
		r.config.Gateway.Follow("", 0)
	} else {
		r.config.Gateway.Follow(now.Leader, now.Term)
	}
}

// followLeader has a goroutine of its own, so that it never waits for a disk.
func (r *Replica) followLeader(ctx context.Context) {
	for {
		changed := r.group.Load().Changed()
		r.onsets.note(r.group.Load().Status())
		r.passers.dropSilent(r.group.Load().Status().Replicas)
		if r.reroute(); !wake.Wait(ctx, changed) {
			return
		}
	}
}

// followTopology keeps the roster up to date and on disk, and notices the end of a change of members.
func (r *Replica) followTopology(ctx context.Context) {
	group := r.group.Load()
	var stored []byte
	var saved <-chan struct{} // closed when the roster is no longer as it was saved
	for {
		if signed, found := group.Get(federation.TopologyKey); found && !bytes.Equal(signed, stored) {
			stored = signed
			if err := r.roster.Learn(signed); err != nil {
				r.config.Logger.Warn("cannot read the site's topology", "error", err)
			}
		}
		regrouped, view, now := group.Changed(), r.roster.View(), group.Status()
		settled := now.Settled && slices.Equal(slices.Sorted(slices.Values(now.Members)), view.Members)
		if settled {
			r.roster.Settle()
		}
		changed := r.roster.Changed()
		if changed != saved {
			r.config.Endpoint.Review()
			if err := r.config.Folder.Save(r.roster); err == nil {
				saved = changed
			} else if ctx.Err() == nil {
				r.config.Logger.Warn("cannot save the list of replicas; trying on", "error", err)
			}
		}
		if settled && changed == saved && view.Listed && len(view.Site.Replicas) == 0 {
			close(r.alone)
			return
		}
		select {
		case <-changed:
		case <-regrouped:
		case <-time.After(topologyPoll):
		case <-ctx.Done():
			return
		}
	}
}
