package replica

import (
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

// reconcile proposes the next single change towards the wanted members. A newcomer has caught up
// before the one that it replaces is removed, and a confirm never rests on fewer disks than it should.
func (l *leader) reconcile() {
	m, roster := l.m, l.m.history.roster
	if l.wanted != nil && !slices.Equal(l.wanted, roster.wanted) {
		l.change(raftpb.ConfChangeUpdateNode, raft.None, appendNames(nil, l.wanted))
		return
	}
	var ready []uint64
	progress, voters := l.progress(), roster.voters()
	for _, id := range roster.ids() {
		switch p := m.peers.live(id); {
		case roster.seats[id].voter:
		case l.obsolete(id):
			l.change(raftpb.ConfChangeRemoveNode, id, nil)
			return
		case p != nil && p.whole && l.caughtUp(progress[id]):
			ready = append(ready, id)
		}
	}
	for _, name := range roster.wanted {
		if p := m.peers.byName[name]; p != nil && m.peers.live(p.id) != nil && roster.seats[p.id] == (seat{}) {
			m.logger.Info("a replica joins as a learner", "name", name)
			l.change(raftpb.ConfChangeAddLearnerNode, p.id, []byte(name))
			return
		}
	}
	// One that is gone makes way first. An odd number of voters less one needs the same majority, while one more
	// would need a larger one, and the site could not lose a replica although all three are there.
	gone := func(id uint64) bool { return id != m.id && l.obsolete(id) && m.peers.live(id) == nil }
	makeWay := len(ready) > 0 && len(voters) == len(roster.wanted) && len(voters)%2 == 1 && slices.ContainsFunc(voters, gone)
	if (makeWay || len(voters) > len(roster.wanted)) && l.removeVoter(voters) {
		return
	}
	// Two voters fail twice as often as one, so a lone voter waits until it can go straight on to three.
	if len(ready) > 1 || len(ready) == 1 && (len(voters) > 1 || len(roster.wanted) < 3) {
		m.logger.Info("a replica has caught up, and becomes a voter", "name", roster.seats[ready[0]].name)
		l.change(raftpb.ConfChangeAddNode, ready[0], []byte(roster.seats[ready[0]].name))
	}
}

// obsolete reports whether a seat's replica is not wanted, or has taken another id.
func (l *leader) obsolete(id uint64) bool {
	roster := l.m.history.roster
	name := roster.seats[id].name
	p := l.m.peers.byName[name]
	return !slices.Contains(roster.wanted, name) || p != nil && p.id != id && p.group == l.m.group
}

// removeVoter takes out an obsolete voter, the unreachable ones first and this leader last, and reports whether it acted.
func (l *leader) removeVoter(voters []uint64) bool {
	m := l.m
	live := func(id uint64) bool { return id == m.id || m.peers.live(id) != nil }
	victim, others := raft.None, 0
	for _, id := range voters {
		if id != m.id && l.obsolete(id) && (victim == raft.None || !live(id)) {
			victim = id
		}
	}
	for _, id := range voters {
		if id != victim && live(id) {
			others++
		}
	}
	if victim != raft.None && others > (len(voters)-1)/2 {
		m.logger.Info("a replica is removed", "name", m.history.roster.seats[victim].name)
		l.change(raftpb.ConfChangeRemoveNode, victim, nil)
		return true
	}
	if victim == raft.None && l.obsolete(m.id) && m.now >= l.retryAt {
		l.handOver("", nil)
	}
	return l.transfer != nil
}

func (l *leader) change(kind raftpb.ConfChangeType, id uint64, context []byte) {
	_ = l.m.node.ProposeConfChange(&raftpb.ConfChange{Type: &kind, NodeId: &id, Context: context}) // the next tick tries again
}

// settled reports whether the voters are the wanted members and nobody else has a seat.
func (l *leader) settled() bool {
	roster := l.m.history.roster
	var names []string
	for id, seat := range roster.seats {
		if !seat.voter || l.obsolete(id) {
			return false
		}
		names = append(names, seat.name)
	}
	slices.Sort(names)
	return slices.Equal(names, roster.wanted) && (l.wanted == nil || slices.Equal(l.wanted, roster.wanted))
}
