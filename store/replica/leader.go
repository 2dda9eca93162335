package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/internal/record"
)

const (
	// stopTicks is how long a hand-over waits for Lead to return.
	stopTicks = 100
	// pauseTicks pass between a leader's tries at something that has failed.
	pauseTicks = 20
)

var errNoSuccessor = errors.New("no other replica can take over")

// session is one turn of the owner on the leader's store.
type session struct {
	term uint64
	// end is where the log must stand before the store may lead.
	end record.Position
	// ctx ends when the owner should stop, and deposed when the store must.
	ctx, deposed context.Context
	stop, depose context.CancelFunc
	// store is set, by the loop, once it leads.
	store *store.Replica
}

// transfer is a hand-over under way.
type transfer struct {
	to       uint64
	deadline int
	begun    bool
	waiters  []chan<- error
}

// leader is what the loop does for as long as Raft has elected this member.
type leader struct {
	m           *member
	session     *session
	transfer    *transfer
	wanted      []string // what the session's owner has asked for
	pausedUntil int
	retryAt     int // when a hand-over may next start by itself
	// progressAt is when the log was last all committed, or the commit index moved.
	progressAt    int
	progressIndex uint64
}

func (l *leader) elected() bool { return l.m.lead == l.m.id }

func (l *leader) serving() bool {
	return l.session != nil && l.session.store != nil && l.session.ctx.Err() == nil
}

// current reports whether this leader has applied all that earlier ones left.
func (l *leader) current() bool {
	return l.elected() && l.m.history.term == l.m.node.BasicStatus().GetTerm()
}

// checkTerm must come before the entries of each Ready are applied, so that a store never takes another leader's for its own.
func (l *leader) checkTerm() {
	if s := l.session; s != nil && (!l.elected() || l.m.node.BasicStatus().GetTerm() != s.term) {
		l.m.logger.Warn("this replica has lost the leadership", "term", s.term)
		l.depose()
	}
}

func (l *leader) depose() {
	if s := l.session; s != nil {
		if s.store != nil {
			s.store.Depose()
		}
		s.depose()
		l.session, l.wanted = nil, nil
	}
}

// advance starts a session or the next stage of a hand-over, if it is time.
func (l *leader) advance() {
	m := l.m
	switch t := l.transfer; {
	case t != nil && m.lead != m.id && m.lead != raft.None:
		l.endTransfer(nil)
	case l.session != nil:
	case t != nil && t.to == raft.None:
		l.endTransfer(errNoSuccessor)
	case t != nil && !t.begun:
		t.begun, t.deadline = true, m.now+2*electionTicks
		m.node.TransferLeader(t.to)
	case t == nil && l.elected() && m.now >= l.pausedUntil && !m.closing.Load() && m.applier.whole() != nil &&
		l.current() && m.history.index == m.lastIndex && !m.node.HasReady():
		s := &session{term: m.history.term, end: m.history.end}
		s.deposed, s.depose = context.WithCancel(context.Background())
		s.ctx, s.stop = context.WithCancel(s.deposed)
		l.session = s
		m.applier.offer(s)
	}
}

// started is the applier's word that the session's store leads.
func (l *leader) started(s *session, st *store.Replica) {
	if l.session == s {
		s.store = st
		l.m.logger.Info("this replica leads its site", "term", s.term)
		l.m.publish()
	}
}

// ended is the applier's word that the session is over.
func (l *leader) ended(s *session) {
	if l.session != s {
		return
	}
	gaveUp := s.store != nil && s.ctx.Err() == nil
	s.depose()
	if l.session, l.wanted = nil, nil; gaveUp {
		l.pausedUntil = l.m.now + retryTicks
		l.handOver("", nil)
	}
	l.m.publish()
}

func (l *leader) propose(s *session, chunk []byte) {
	// Raft may have changed terms since its last Ready.
	if l.session == s && (l.m.node.BasicStatus().GetTerm() != s.term || l.m.node.Propose(chunk) != nil) {
		l.depose()
	}
}

// commit reports whether the chunk came from this replica's open store, which it then tells.
func (l *leader) commit(chunk record.Chunk) bool {
	if l.session == nil || l.session.store == nil {
		return false
	}
	l.session.store.Commit(chunk)
	return true
}

func (l *leader) tick() {
	m := l.m
	if t := l.transfer; t != nil && m.now >= t.deadline {
		if t.begun {
			l.endTransfer(errors.New("the other replica did not take over in time"))
		}
		l.depose()
	}
	if !l.elected() || m.history.index == m.lastIndex || m.history.index != l.progressIndex {
		l.progressAt, l.progressIndex = m.now, m.history.index
	}
	if !l.elected() || l.transfer != nil {
		return
	}
	if trouble := m.trouble(); trouble != "" && m.now >= l.retryAt && l.successor("") != raft.None {
		m.logger.Warn("handing the leadership over", "reason", trouble)
		if l.handOver("", nil); m.disk.stuck {
			l.depose()
		}
		return
	}
	if m.now%pauseTicks == 0 {
		// Nothing says whether a snapshot has arrived, and another costs little.
		for id, progress := range l.progress() {
			if progress.State == tracker.StateSnapshot {
				m.node.ReportSnapshot(id, raft.SnapshotFailure)
			}
		}
	}
	if l.serving() {
		l.session.store.SetQuorumFull(l.quorumFull())
	}
	if l.current() && m.history.index >= m.confIndex {
		l.reconcile()
	}
}

func (l *leader) progress() map[uint64]tracker.Progress {
	all := map[uint64]tracker.Progress{}
	l.m.node.WithProgress(func(id uint64, _ raft.ProgressType, progress tracker.Progress) { all[id] = progress })
	return all
}

// slowest returns the index after which the reachable replicas have all that they need.
func (l *leader) slowest() uint64 {
	index := l.m.lastIndex
	for id, progress := range l.progress() {
		if l.m.peers.live(id) != nil {
			index = min(index, progress.Match)
		}
	}
	return index
}

// quorumFull reports whether new messages would use up the reserve of a disk that the quorum cannot do without.
func (l *leader) quorumFull() bool {
	voters := l.m.history.roster.voters()
	roomy, full := 1, false
	for _, id := range voters {
		if p := l.m.peers.live(id); p != nil && p.full {
			full = true
		} else if p != nil {
			roomy++
		}
	}
	return full && roomy <= len(voters)/2
}

// successor returns the best voter to take over, among those with that name if one is given.
func (l *leader) successor(name string) (best uint64) {
	all, roster := l.progress(), l.m.history.roster
	// Equal disks fill together, and then a hand-over would only drop the clients that could drain them.
	wantRoom := name == "" && l.m.trouble() == diskFull && !l.m.closing.Load()
	for _, id := range roster.voters() {
		p := l.m.peers.live(id)
		if p == nil || p.trouble != "" || wantRoom && !p.roomy || !l.caughtUp(all[id]) || name != "" && p.name != name || !slices.Contains(roster.wanted, p.name) {
			continue
		}
		if best == raft.None || all[id].Match > all[best].Match {
			best = id
		}
	}
	return best
}

func (l *leader) caughtUp(progress tracker.Progress) bool {
	lag, recent := l.m.history.bytesAfter(progress.Match)
	return progress.State == tracker.StateReplicate && recent && lag <= maxInflightBytes
}

// handOver stops the session, and then has Raft transfer the leadership. It tells done, unless that is nil, how it went.
func (l *leader) handOver(name string, done chan<- error) {
	var err error
	switch to := l.successor(name); {
	case l.transfer != nil:
	case !l.elected():
		err = ErrNotLeader
	case name == l.m.config.Name:
	case to == raft.None && name != "":
		err = fmt.Errorf("replica %s cannot take over: it is not a voter, or is unreachable, behind or in trouble", name)
	case to == raft.None && (l.session == nil || !l.m.closing.Load()):
		err = errNoSuccessor
	default:
		// With no successor, this still lets a closing leader's owner finish.
		l.transfer = &transfer{to: to, deadline: l.m.now + stopTicks}
		if l.session != nil && l.session.store != nil {
			l.session.stop()
		} else {
			l.depose()
		}
		l.m.publish()
	}
	if done != nil && l.transfer != nil {
		l.transfer.waiters = append(l.transfer.waiters, done)
	} else if done != nil {
		done <- err
	}
}

func (l *leader) endTransfer(err error) {
	for _, done := range l.transfer.waiters {
		done <- err
	}
	if l.transfer = nil; err != nil {
		l.retryAt = l.m.now + 5*pauseTicks
	}
}
