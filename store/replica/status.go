package replica

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/store/internal/journal"
	"github.com/ferrymq/ferry/store/internal/osdisk"
)

// Role is what a replica does in its group.
type Role string

// The roles. A learner is catching up, and does not count towards the majority.
const (
	Leader      Role = "leader"
	Follower    Role = "follower"
	Learner     Role = "learner"
	Unreachable Role = "unreachable"
)

// Status is the state of a group. A follower passes on the leader's view.
type Status struct {
	// Name is this replica's. Leader is empty unless one is known and serves.
	Name, Leader string
	Term         uint64
	// Problem says why the site cannot confirm. It is empty if it can.
	Problem string
	// Members are the replicas that there should be. Settled is set while just those are the voters.
	Members  []string
	Settled  bool
	Replicas []ReplicaStatus
}

// ReplicaStatus is the state of one replica.
type ReplicaStatus struct {
	Name string
	Role Role
	// LagBytes is how much of the committed log it lacks. It is 0 while there is no leader, or that has never heard from it.
	LagBytes int64
	// Problem says what keeps it from leading, such as a full disk.
	Problem string
	// Start changes whenever another replica starts again. Only the leader is sure to know it.
	Start uint64
}

// statusBoard is where the loop leaves the status for everyone else.
type statusBoard struct {
	mu      sync.Mutex
	status  Status
	changed chan struct{}
}

func (b *statusBoard) get() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.status
}

func (b *statusBoard) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.changed == nil {
		b.changed = make(chan struct{})
	}
	return b.changed
}

// publish wakes the watchers if more than lag has changed.
func (b *statusBoard) publish(s Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	old := b.status
	changed := s.Leader != old.Leader || s.Term != old.Term || s.Problem != old.Problem || s.Settled != old.Settled || !slices.Equal(s.Members, old.Members) ||
		!slices.EqualFunc(s.Replicas, old.Replicas, func(a, b ReplicaStatus) bool {
			a.LagBytes = b.LagBytes
			return a == b
		})
	if b.status = s; changed && b.changed != nil {
		close(b.changed)
		b.changed = nil
	}
}

// slowestBytesPerMilli gives a large read or write the time that it needs before its disk counts as hung.
const slowestBytesPerMilli = 20 << 10

const diskFull = "its disk is full"

// diskWatch judges this replica's disk.
type diskWatch struct {
	problem string
	// stuck is set if writes do not get through, and full if the reserve is in use.
	stuck, full bool
	// roomy is set if it has been far from full for a while.
	roomy bool
	// starved is set if writes have found no space for a while.
	starved bool
	// The ticks at which it last had room, last had little, and last had enough to write.
	roomAt, tightAt, wroteAt int
	// A disk that has hung is distrusted for a while, or the leadership would go back and forth.
	hungUntil int
}

func (d *diskWatch) check(m *member) {
	var waiting time.Duration
	var failing error
	d.full = false
	tight, noSpace := false, false
	if st := m.applier.store.Load(); st != nil {
		health := st.Health()
		waiting, failing, d.full = health.Waiting-time.Duration(st.BusyBytes()/slowestBytesPerMilli)*time.Millisecond, health.Failing, st.Short()
		if took, bytes := st.Loading(); took > 0 {
			waiting = max(waiting, took-time.Duration(bytes/slowestBytesPerMilli)*time.Millisecond)
		}
		noSpace = st.NoSpace()
		tight = d.full || health.FreeBytes >= 0 && health.FreeBytes < 4*m.folder.fileBytes
	}
	if !d.full {
		d.roomAt = m.now
	}
	if tight {
		d.tightAt = m.now
	}
	d.roomy = d.tightAt == 0 || m.now-d.tightAt > 10*pauseTicks
	for _, since := range []*time.Time{m.writer.since.Load(), m.applier.lockedSince.Load()} {
		if since != nil {
			waiting = max(waiting, time.Since(*since))
		}
	}
	if fault := m.writer.fault.Load(); fault != nil {
		failing, noSpace = *fault, noSpace || osdisk.IsFull(*fault)
	}
	if !noSpace {
		d.wroteAt = m.now
	}
	d.starved = m.now-d.wroteAt > 2*hungTicks
	hung := waiting >= m.ticks(hungTicks)
	if d.stuck = hung || failing != nil; hung {
		d.hungUntil = m.now + 5*hungTicks
	}
	switch {
	case failing != nil:
		d.problem = "its disk cannot be written: " + failing.Error()
	case m.now < d.hungUntil:
		d.problem = "its disk hangs"
	case m.now-d.roomAt > pauseTicks:
		d.problem = diskFull
	default:
		d.problem = ""
	}
}

// trouble says what keeps this replica from being a good leader, if anything.
func (m *member) trouble() string {
	if m.disk.problem != "" {
		return m.disk.problem
	}
	if m.closing.Load() {
		return "it is stopping"
	}
	return *m.applier.problem.Load()
}

// publish renews the status, and sends the peers a report.
func (m *member) publish() {
	status := m.describe()
	m.applier.sources.Store(new(m.peers.sources()))
	m.applier.led.Store(m.leader.elected() || m.peers.live(m.lead) != nil)
	m.status.publish(status)
	m.report(status)
}

func (m *member) report(status Status) {
	r := report{
		id: m.id, boot: m.boot, group: m.group, generation: m.generation, startWrites: m.peers.startWrites, writes: m.writer.writes.Load(),
		established: m.history.index > 0, origin: m.applier.origin(), end: m.applier.position(), full: m.disk.full, roomy: m.disk.roomy,
		starved: m.disk.starved, trouble: m.trouble(),
	}
	if r.writes == 0 {
		return // nobody may rely on an id or a group that a crash could take back
	}
	if st := m.applier.whole(); st != nil {
		r.whole, r.first = true, st.Segments()[0].Number
	}
	if m.leader.elected() {
		r.status, r.age = status, m.applier.age()
	}
	m.network.serial++
	r.serial = m.network.serial
	for _, p := range m.peers.byName {
		r.stale = p.staleID
		p.link.report(r.encode())
	}
}

func (m *member) describe() Status {
	s := Status{Name: m.config.Name, Term: m.node.BasicStatus().GetTerm(), Members: m.wanted()}
	for _, p := range m.peers.byName {
		// A replica that has been removed hears from no leader through Raft.
		if theirs := p.status; theirs.Leader == p.name && m.peers.live(p.id) != nil && !m.leader.elected() &&
			(p.id == m.lead && theirs.Term == s.Term || !slices.Contains(theirs.Members, s.Name) && theirs.Term >= s.Term) {
			theirs.Name = s.Name
			return theirs
		}
	}
	names := slices.Clone(s.Members)
	for _, seat := range m.history.roster.seats {
		names = append(names, seat.name)
	}
	for _, name := range *sortedNames(names) {
		s.Replicas = append(s.Replicas, m.describeReplica(name))
	}
	if m.leader.serving() {
		s.Leader, s.Settled = s.Name, m.leader.settled()
	}
	s.Problem = m.problem(s.Replicas)
	return s
}

func (m *member) describeReplica(name string) ReplicaStatus {
	r, id, p := ReplicaStatus{Name: name, Role: Learner}, m.id, m.peers.byName[name]
	switch {
	case name == m.config.Name:
		r.Problem = m.trouble()
	case p == nil:
		return ReplicaStatus{Name: name, Role: Unreachable}
	default:
		id, r.Problem, r.Start = p.id, p.trouble, p.boot
		if p.established && p.group != m.group && m.group != 0 {
			r.Problem = "it belongs to another group of replicas; wipe it, or recover from the one to keep"
		}
		if m.leader.elected() {
			r.LagBytes = m.lag(p)
		}
	}
	switch {
	case id != m.id && !m.peers.reachable(p):
		r.Role, r.Problem = Unreachable, ""
	case id == m.lead:
		r.Role = Leader
	case m.history.roster.seats[id].voter:
		r.Role = Follower
	}
	return r
}

func (m *member) lag(p *peer) int64 {
	if bytes, recent := m.history.bytesAfter(m.leader.progress()[p.id].Match); recent {
		return bytes
	}
	st := m.applier.store.Load()
	switch {
	case st == nil, p.id == 0:
		return 0
	case p.origin != groupData || p.group != m.group:
		return journal.BytesAfter(st.Segments(), 0)
	}
	return journal.BytesAfter(st.Segments(), p.end)
}

// problem says why the site cannot confirm.
func (m *member) problem(replicas []ReplicaStatus) string {
	var away, troubles []string
	present := 0
	for _, r := range replicas {
		if r.Role == Unreachable {
			away = append(away, r.Name)
		} else if r.Role != Learner {
			present++
		}
		if r.Problem != "" {
			troubles = append(troubles, fmt.Sprintf("; replica %s: %s", r.Name, r.Problem))
		}
	}
	details, voters := strings.Join(troubles, ""), len(m.history.roster.voters())
	if len(away) > 0 {
		details = "; unreachable: " + strings.Join(away, ", ") + details
	}
	switch {
	case m.leader.serving() && m.now-m.leader.progressAt < hungTicks:
		return ""
	case m.leader.serving():
		return "a majority of the replicas is not storing what the leader sends" + details
	case m.history.index == 0 && m.group == 0 && len(away) > 0:
		return "every replica must be there for the site's first start" + details
	case m.history.index == 0:
		return "this replica is waiting for a leader to take it in" + details
	case present <= voters/2:
		return fmt.Sprintf("no majority: %d of %d voting replicas are there with their data%s", present, voters, details)
	}
	return "the replicas are choosing a leader" + details
}
