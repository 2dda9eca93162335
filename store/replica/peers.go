package replica

import (
	"cmp"
	"maps"
	"slices"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/ferrymq/ferry/store/internal/record"
)

// forgetTicks is how long a replica that is neither wanted nor seated is still dialled after it was last heard.
const forgetTicks = 200

// peer is another replica, as of its last report.
type peer struct {
	report
	name    string
	link    *link
	heardAt int
	// earlier is its previous start, whose last words may still arrive.
	earlier uint64
	// staleID came back with fewer writes than it had reported. It is never listened to again.
	staleID uint64
	// The last entry that it was sent, and the tick at which that was.
	sentIndex uint64
	sentAt    int
}

// repeats reports whether a message would only tell the peer that what it has just been sent is committed.
// The next entries or the next heartbeat do that too, without two more packets for each batch.
func (p *peer) repeats(message *raftpb.Message, now int) bool {
	if message.GetType() != raftpb.MsgApp {
		return false
	}
	if count := uint64(len(message.Entries)); count > 0 {
		p.sentIndex, p.sentAt = message.GetIndex()+count, now
		return false
	}
	return p.sentAt == now && p.sentIndex == message.GetIndex()
}

// peers is the loop's knowledge of the other replicas. It decides which group this one belongs to.
type peers struct {
	m           *member
	byName      map[string]*peer
	startWrites uint64
}

func (ps *peers) get(name string) *peer {
	p := ps.byName[name]
	if p == nil {
		p = &peer{name: name, link: ps.m.network.connect(name), heardAt: -forgetTicks}
		ps.byName[name] = p
	}
	return p
}

func (ps *peers) sorted() []*peer {
	return slices.SortedFunc(maps.Values(ps.byName), func(a, b *peer) int { return cmp.Compare(a.name, b.name) })
}

func (ps *peers) reachable(p *peer) bool { return p != nil && ps.m.now-p.heardAt < silentTicks }

// withID returns the member of this group that has an id, or nil.
func (ps *peers) withID(id uint64) *peer {
	for _, p := range ps.byName {
		if p.id == id && p.group == ps.m.group && p.group != 0 && p.staleID != id {
			return p
		}
	}
	return nil
}

// live is withID for one that is reachable.
func (ps *peers) live(id uint64) *peer {
	if p := ps.withID(id); ps.reachable(p) {
		return p
	}
	return nil
}

// trusts reports whether a Raft message comes from the present start of a member of this group.
func (ps *peers) trusts(item received) bool {
	p := ps.withID(item.message.GetFrom())
	return p != nil && p.name == item.from && p.boot == item.boot
}

func (ps *peers) hear(item received) {
	m, r := ps.m, item.report
	if item.from == m.config.Name {
		return
	}
	p := ps.get(item.from)
	if r.boot == p.earlier || r.boot == p.boot && r.serial <= p.serial {
		return
	}
	news := r.boot != p.boot || !ps.reachable(p)
	if news {
		p.link.redial(p.boot != 0 && r.boot != p.boot)
	}
	news = news || r.status.Leader != p.status.Leader
	if r.boot != p.boot {
		if p.earlier = p.boot; r.id == p.id && r.startWrites < p.writes {
			p.staleID = r.id
		}
	}
	p.report, p.heardAt = *r, m.now
	// A report that has waited gives too low an age. So each takes only a little off, which is enough for a clock that runs fast.
	if r.age > 0 && r.group == m.group && r.id == m.lead {
		m.applier.setAge(max(r.age, m.applier.age()-m.config.Tick/50))
	}
	if r.stale == m.id && m.change == nil {
		m.rejoin("replica " + p.name + " has seen it further on")
	}
	if news {
		ps.chooseGroup()
		m.publish()
	}
}

// expected returns the other replicas that are wanted or seated. The configured ones count too, since a roster may be old.
func (ps *peers) expected() []string {
	m := ps.m
	names := slices.Concat(m.wanted(), *m.members.Load())
	for _, seat := range m.history.roster.seats {
		names = append(names, seat.name)
	}
	return slices.DeleteFunc(*sortedNames(names), func(name string) bool { return name == m.config.Name })
}

// sources returns the replicas that may have the group's data, the leader first.
func (ps *peers) sources() (all []source) {
	if h := &ps.m.history; len(h.roster.seats) == 1 && h.index == ps.m.lastIndex {
		return nil // nobody else has ever been given it
	}
	names := ps.expected()
	if p := ps.withID(ps.m.lead); p != nil {
		names = slices.Insert(slices.DeleteFunc(names, func(name string) bool { return name == p.name }), 0, p.name)
	}
	for _, name := range names {
		s := source{name: name}
		if p := ps.byName[name]; ps.reachable(p) && p.group == ps.m.group {
			s.reachable, s.whole, s.first = true, p.whole, p.first
		}
		all = append(all, s)
	}
	return all
}

func (ps *peers) tick() {
	m, names := ps.m, ps.expected()
	for _, name := range names {
		ps.get(name)
	}
	for name, p := range ps.byName {
		if m.now-p.heardAt > forgetTicks && !slices.Contains(names, name) {
			p.link.close()
			delete(ps.byName, name)
		}
	}
	ps.chooseGroup()
}

// relieve has a starved follower replace its store with a copy of the leader's, once that is smaller. It cannot get
// there by the records between, since compaction takes space before it returns any. Followers do
// this one at a time, in the order of their names, and only while a majority has the data without them.
func (ps *peers) relieve() {
	m, leader, st := ps.m, ps.live(ps.m.lead), ps.m.applier.whole()
	if !m.disk.starved || leader == nil || !leader.whole || st == nil {
		return
	}
	needsCopy := func(first uint32, end record.Position) bool {
		return end < leader.end && end.Segment()-first > leader.end.Segment()-leader.first+1
	}
	whole, voters := 0, m.history.roster.voters()
	for _, id := range voters {
		if p := ps.live(id); p != nil && p.whole {
			if whole++; p.name < m.config.Name && p.starved && needsCopy(p.first, p.end) {
				return
			}
		}
	}
	if whole > len(voters)/2 && needsCopy(st.Segments()[0].Number, st.Synced()) {
		m.logger.Warn("the disk is too full to catch up, so this replica drops its data and copies the leader's, which is smaller")
		m.disk.wroteAt = m.now
		m.applier.replace.Store(st)
		m.applier.feed.wake.Raise()
	}
}

// superseded reports whether a peer's data is from before this replica's plain store, as when a site has shrunk and grows again.
func (ps *peers) superseded(p *peer) bool {
	return ps.m.applier.origin() == plainData && p.generation < ps.m.generation && (p.group != 0 || p.origin != foreignData)
}

// chooseGroup joins a group that exists, or else forms one.
func (ps *peers) chooseGroup() {
	m := ps.m
	if m.change != nil || m.writer.writes.Load() == 0 {
		return
	}
	var best *peer
	established := m.history.index > 0
	for _, p := range ps.sorted() {
		if ps.reachable(p) && p.established && !ps.superseded(p) {
			if established = established || p.group == m.group; best == nil || p.generation > best.generation {
				best = p
			}
		}
	}
	switch {
	case best == nil && !established:
		ps.form()
	case best == nil || best.group == m.group:
	case best.generation > m.generation || !established && m.applier.origin() != groupData:
		m.logger.Info("joining the group of another replica", "name", best.name, "generation", best.generation)
		group, generation := best.group, best.generation
		m.change = func() error {
			m.folder.join(group, generation)
			return nil
		}
	}
}

// form founds a group if every member is there, none has had a group's data, and this one has the most. A
// majority would not do: two wiped replicas cannot tell a new site from one whose third replica has the data.
func (ps *peers) form() {
	m := ps.m
	members, origin := m.wanted(), m.applier.origin()
	if !slices.Contains(members, m.config.Name) || origin != noData && origin != plainData {
		return
	}
	seats := map[uint64]seat{}
	for _, name := range members {
		switch p := ps.byName[name]; {
		case name == m.config.Name:
		case !ps.reachable(p):
			return
		case ps.superseded(p):
		case p.origin != noData && p.origin != plainData, p.origin == plainData && p.generation > m.generation:
			return
		case cmp.Or(cmp.Compare(p.end, m.applier.position()), cmp.Compare(m.config.Name, name)) > 0:
			return
		case origin == noData && p.group == 0:
			seats[p.id] = seat{name: name, voter: true}
		}
	}
	m.logger.Info("forming the site's group of replicas", "members", members)
	m.change = func() error { return m.folder.found(m.config.Name, members, seats, 1) }
}
