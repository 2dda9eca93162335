package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/store/internal/record"
)

const (
	maxMessageBytes  = 1 << 20
	maxInflightBytes = 16 << 20
	maxInflight      = 512
	// maxLogWrites bounds what waits behind a hung disk.
	maxLogWrites = 4096
	inboxItems   = 64
)

// member is one life of a replica, under one Raft id in one group. All but its first block of fields belongs to the loop.
type member struct {
	*Group
	logger            *slog.Logger
	id, boot          uint64
	group, generation uint64
	storage           *raft.MemoryStorage
	calls             *queue[func()]
	inbox             chan received
	ended             chan struct{}
	fail              context.CancelCauseFunc
	writer            *logWriter
	applier           *applier
	network           *network

	node      *raft.RawNode
	now       int // in ticks
	history   history
	lastIndex uint64
	// confIndex is the last change of membership in the log.
	confIndex uint64
	lead      uint64
	leadAt    int // when there last was a leader
	// held is a snapshot that waits until the store has been copied that far.
	held    *raftpb.Message
	heldEnd record.Position
	// waiting has the leader's appends while the store is behind.
	waiting      []*raftpb.Message
	waitingBytes int
	// unstoredBytes is the weight of the entries that the log writer has yet to sync.
	unstoredBytes int
	peers         peers
	leader        leader
	disk          diskWatch
	// change ends this member, and readies the folder for the next.
	change func() error
}

// raftStorage offers the latest state as the snapshot.
type raftStorage struct {
	*raft.MemoryStorage
	history *history
}

func (s raftStorage) Snapshot() (*raftpb.Snapshot, error) {
	return s.history.latest().raftSnapshot(), nil
}

func newMember(g *Group) (*member, error) {
	f, log := g.folder, g.folder.log
	base, err := readState(log.Snapshot)
	if err != nil {
		return nil, err
	} else if f.local.recovering {
		return nil, errors.New(`its recovery was interrupted; run "ferry recover" again, or wipe its data`)
	}
	m := &member{
		Group: g, logger: f.logger.With("replica", g.config.Name), id: log.ID, boot: randomID(), group: f.local.group, generation: f.local.generation,
		storage: raft.NewMemoryStorage(), calls: newQueue[func()](), inbox: make(chan received, inboxItems), ended: make(chan struct{}),
		lastIndex: base.index + uint64(len(log.Entries)),
	}
	m.writer = &logWriter{m: m, log: log, requests: newQueue[logWrite]()}
	m.applier, m.network, m.leader.m = newApplier(m), newNetwork(m), m
	m.peers = peers{m: m, byName: map[string]*peer{}, startWrites: log.Writes}
	m.applier.heard.Store(new(time.Now().Add(-f.idle())))
	m.reset(base)
	m.applier.sources.Store(new(m.peers.sources()))
	if base.index > 0 {
		err = m.storage.ApplySnapshot(base.raftSnapshot())
	}
	hard := &raftpb.HardState{Term: new(log.Term), Vote: new(log.Vote), Commit: new(min(max(log.Commit, base.index), m.lastIndex))}
	if err = errors.Join(err, m.storage.Append(log.Entries), m.storage.SetHardState(hard)); err != nil {
		return nil, err
	}
	m.node, err = raft.NewRawNode(&raft.Config{
		ID: m.id, ElectionTick: electionTicks, HeartbeatTick: heartbeatTicks, Applied: base.index,
		Storage: raftStorage{m.storage, &m.history}, AsyncStorageWrites: true, Logger: raftLogger{m.logger},
		MaxSizePerMsg: uint64(min(maxMessageBytes, f.fileBytes)), MaxCommittedSizePerReady: maxInflightBytes, MaxInflightMsgs: maxInflight, MaxInflightBytes: maxInflightBytes,
		CheckQuorum: true, PreVote: true, DisableProposalForwarding: true, StepDownOnRemoval: true,
	})
	return m, err
}

// reset starts again from a snapshot.
func (m *member) reset(s state) {
	m.history.reset(s)
	m.applier.feed.reset(s.end)
}

// run is the loop. It returns when the group stops, on a permanent error, or with the change that makes the next member.
func (m *member) run(parent context.Context) (change func() error, err error) {
	ctx, cancel := context.WithCancelCause(parent)
	m.fail = cancel
	var running sync.WaitGroup
	running.Go(func() { m.writer.run(ctx) })
	running.Go(func() { m.applier.run(ctx) })
	running.Go(func() { m.applier.watch(ctx) })
	running.Go(func() { m.applier.scrub(ctx) })
	m.network.start(ctx)
	ticker := time.NewTicker(m.config.Tick)
	defer ticker.Stop()
	for m.change == nil && ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-ticker.C:
			m.tick()
		case <-m.calls.wake:
		case item := <-m.inbox:
			m.receive(item)
		}
		// All that is waiting shares one round of writes and messages.
		for range len(m.inbox) {
			m.receive(<-m.inbox)
		}
		for _, call := range m.calls.take() {
			call()
		}
		if m.advance(); m.writer.long.Load() {
			m.trim()
		}
	}
	err = context.Cause(ctx)
	m.leader.depose()
	cancel(nil)
	close(m.ended)
	m.status.publish(Status{Name: m.config.Name, Members: m.wanted(), Problem: "this replica is stopping or starting again"})
	running.Wait()
	m.network.running.Wait()
	return m.change, err
}

func (m *member) tick() {
	m.now++
	m.node.Tick()
	if m.lead != raft.None {
		m.leadAt = m.now
	} else if state := m.node.BasicStatus().RaftState; state == raft.StateFollower && m.unopposed() ||
		state != raft.StateCandidate && m.lastIndex == 1 && m.now%retryTicks == 0 {
		_ = m.node.Campaign() // a lone voter, or the founder of a new group, has nobody to wait for
	}
	m.disk.check(m)
	m.leader.tick()
	m.trim()
	if m.now%reportTicks == 1 {
		m.peers.tick()
		m.peers.relieve()
		m.publish()
	}
}

// unopposed reports whether this is a lone voter that need not first listen for others. They may know its folder for an old copy.
func (m *member) unopposed() bool {
	return len(m.history.roster.voters()) == 1 && (m.lastIndex == 1 || len(m.peers.expected()) == 0)
}

// advance does all that Raft has for it to do.
func (m *member) advance() {
	if m.held != nil && m.applier.durable() >= m.heldEnd {
		_ = m.node.Step(m.held)
		m.hold(nil, state{})
	}
	// Raft's requests come first, so that all that it has been given is counted.
	for m.handleReady(); m.stepWaiting(); {
		m.handleReady()
	}
}

func (m *member) handleReady() {
	for m.leader.advance(); m.node.HasReady(); m.leader.advance() {
		ready := m.node.Ready()
		if ready.SoftState != nil {
			m.lead = ready.Lead
			m.hold(nil, state{})
		}
		m.leader.checkTerm()
		m.route(ready.Messages)
		if ready.SoftState != nil {
			m.publish()
		}
	}
}

func (m *member) hold(snapshot *raftpb.Message, s state) {
	m.held, m.heldEnd = snapshot, s.end
	m.applier.feed.want(s.end)
}

func (m *member) route(messages []*raftpb.Message) {
	for _, message := range messages {
		switch to := message.GetTo(); to {
		case raft.LocalAppendThread:
			m.append(message)
		case raft.LocalApplyThread:
			for _, entry := range message.Entries {
				m.apply(entry)
			}
			m.route(message.Responses)
		case m.id:
			_ = m.node.Step(message)
		default:
			// A replica that could not serve leaves the first chances to the others.
			if message.GetType() == raftpb.MsgPreVote && m.trouble() != "" && m.now-m.leadAt < 4*electionTicks {
				continue
			}
			p := m.peers.withID(to)
			// A change of members is announced at once, since a replica that it removes gets no more heartbeats.
			if p != nil && p.repeats(message, m.now) && m.confIndex <= m.history.index {
				continue
			}
			if p == nil || !p.link.send(message) {
				m.node.ReportUnreachable(to)
			}
		}
	}
}

func (m *member) append(message *raftpb.Message) {
	if !raft.IsEmptySnap(message.Snapshot) {
		s, _ := readState(walSnapshot(message.Snapshot)) // it was checked on arrival
		m.reset(s)
		m.lastIndex, m.confIndex = s.index, 0
	}
	for _, entry := range message.Entries {
		if m.lastIndex = entry.GetIndex(); entry.GetType() != raftpb.EntryNormal {
			m.confIndex = m.lastIndex
		}
	}
	m.confIndex = min(m.confIndex, m.lastIndex)
	m.unstoredBytes += weight(message.Entries)
	m.writer.requests.put(logWrite{message: message})
}

// apply takes in a committed entry.
func (m *member) apply(entry *raftpb.Entry) {
	h := &m.history
	h.begin(entry)
	var err error
	switch {
	case entry.GetType() == raftpb.EntryConfChange:
		change := &raftpb.ConfChange{}
		if err = proto.Unmarshal(entry.Data, change); err == nil {
			m.node.ApplyConfChange(change)
			h.roster = h.roster.with(change)
		}
	case len(entry.Data) > 0:
		var chunk record.Chunk
		if chunk, err = record.ReadChunk(entry.Data); err == nil {
			if h.partial = !chunk.Last(); chunk.Last() {
				h.end = chunk.End()
			}
			m.applier.feed.add(entry.GetIndex(), chunk, m.leader.commit(chunk))
		}
	}
	if err != nil {
		m.fail(fmt.Errorf("entry %d of Raft's log: %w", entry.GetIndex(), err))
	}
	h.finish()
}

// receive handles what a peer has sent.
func (m *member) receive(item received) {
	if item.message == nil {
		m.peers.hear(item)
		return
	}
	message := item.message
	if !m.peers.trusts(item) || message.GetTo() != m.id || m.change != nil {
		return
	}
	switch message.GetType() {
	case raftpb.MsgHeartbeat:
		if message.GetCommit() > m.lastIndex {
			m.rejoin("the leader knows of entries that it has lost")
			return
		}
	case raftpb.MsgApp:
		// What does not fit, the leader sends again once the disk has caught up, or a snapshot in its place.
		if size := weight(message.Entries) + entryOverheadBytes; m.waitingBytes+size <= 2*maxInflightBytes {
			m.waiting, m.waitingBytes = append(m.waiting, message), m.waitingBytes+size
		}
		return
	case raftpb.MsgSnap:
		s, err := readState(walSnapshot(message.Snapshot))
		if err != nil || s.index == 0 || message.GetTerm() < m.node.BasicStatus().GetTerm() {
			return
		}
		if m.applier.durable() < s.end {
			if m.held == nil || m.held.GetTerm() != message.GetTerm() {
				m.hold(message, s)
			}
			return
		}
	}
	_ = m.node.Step(message) // it refuses only what comes from a removed replica
}

// stepWaiting gives Raft the leader's entries while the disk and the store keep up, and reports whether it gave any.
// That bounds Raft's log, and keeps a follower from needing much more space than its leader did: the store takes
// nothing more while it is short of room and has a segment to free.
func (m *member) stepWaiting() (stepped bool) {
	room := int(min(maxInflightBytes, 2*m.folder.fileBytes)) - m.unstoredBytes
	for len(m.waiting) > 0 && m.writer.requests.len() <= maxLogWrites && m.applier.feed.within(room) {
		message := m.waiting[0]
		bytes := weight(message.Entries)
		m.waiting[0], m.waiting, m.waitingBytes = nil, m.waiting[1:], m.waitingBytes-bytes-entryOverheadBytes
		room, stepped = room-bytes, true
		_ = m.node.Step(message)
	}
	return stepped
}

// weight is about the memory that entries take.
func weight(entries []*raftpb.Entry) (bytes int) {
	for _, entry := range entries {
		bytes += len(entry.Data) + entryOverheadBytes
	}
	return bytes
}

// rejoin ends this member, because it must not vote or be counted with what it has forgotten.
func (m *member) rejoin(reason string) {
	m.logger.Warn("this replica's folder is older than it was, so it joins again as a learner", "reason", reason)
	m.change = func() error {
		// An old copy of a lone voter can elect itself, and commit records that are not the group's.
		if roster := m.history.roster; len(roster.voters()) == 1 && roster.seats[m.id].voter {
			m.folder.join(m.group, m.generation)
			return nil
		}
		m.folder.forget()
		return nil
	}
}

// trim forgets the entries that the store has synced, but keeps some for replicas that are behind.
func (m *member) trim() {
	base, ok := m.history.through(m.applier.durable())
	if !ok {
		return
	}
	if base.index > m.history.trimmed {
		m.history.trimmed = base.index
		m.applier.feed.trim(base.index, base.end)
		m.writer.trim.Store(&base)
	}
	_, index := m.history.keeping(m.folder.fileBytes / 16)
	if m.lead == m.id {
		limit, _ := m.history.keeping(2 * m.folder.fileBytes)
		index = max(min(index, m.leader.slowest()), limit)
	}
	if index, ok = m.history.forget(min(index, base.index)); ok {
		_ = m.storage.Compact(index)
	}
}

// wanted returns the replicas that there should be.
func (m *member) wanted() []string {
	if m.history.index == 0 {
		return *m.members.Load()
	}
	return m.history.roster.wanted
}

// raftLogger keeps Raft's own account, which is in its ids and terms, for debugging.
type raftLogger struct{ logger *slog.Logger }

func (l raftLogger) Debug(...any)          {}
func (l raftLogger) Debugf(string, ...any) {}
func (l raftLogger) Info(v ...any)         { l.Infof("%s", fmt.Sprint(v...)) }
func (l raftLogger) Infof(format string, v ...any) {
	if l.logger.Enabled(context.Background(), slog.LevelDebug) {
		l.logger.Debug("raft: " + fmt.Sprintf(format, v...))
	}
}
func (l raftLogger) Warning(v ...any)                 { l.Info(v...) }
func (l raftLogger) Warningf(format string, v ...any) { l.Infof(format, v...) }
func (l raftLogger) Error(v ...any)                   { l.Info(v...) }
func (l raftLogger) Errorf(format string, v ...any)   { l.Infof(format, v...) }
func (l raftLogger) Fatal(v ...any)                   { l.Panic(v...) }
func (l raftLogger) Fatalf(format string, v ...any)   { l.Panicf(format, v...) }
func (l raftLogger) Panic(v ...any)                   { panic(fmt.Sprint(v...)) }
func (l raftLogger) Panicf(format string, v ...any)   { panic(fmt.Sprintf(format, v...)) }
