package mesh

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/linkstate"
	"github.com/ferrymq/ferry/federation/internal/membership"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/federation/internal/transport/pace"
	"github.com/ferrymq/ferry/store/wake"
)

// exchangeTimeout bounds a connection that is no link and only exchanges versions.
const exchangeTimeout = 5 * time.Minute

var errUndeclared = errors.New("the topology no longer declares this link")

// session is one connection to a peer. Every session exchanges versions; it
// also becomes a link if the versions at both ends declare one.
type session struct {
	mesh *Mesh
	conn *transport.Conn
	in   *bufio.Reader
	wake wake.Signal   // wakes writeControl
	done chan struct{} // closed once the peer is free for another
	// listed is set while the topology lists the peer's key. Without that, a peer may only exchange versions.
	listed atomic.Bool
	// striped is set before there is a link, if the peer has offered to stripe.
	striped bool
	// compact is too, if the peer reads predicted and split frames.
	compact bool
	// reconciles is set likewise, if the peer has offered to reconcile the directory.
	reconciles bool

	// tried is set before the hello, if the connection has passed a trial.
	tried bool

	// These belong to writeControl. The control stream outranks messages, so a directory that is slow to cross takes only half of the time.
	sendingDirectory bool
	directoryAfter   time.Time

	// The rest is guarded by the mesh's mutex.
	peer     *peer
	id, boot uint64
	term     uint64 // Raft's, if the peer is the leader of a replicated site
	view     *linkstate.PeerView
	exchange *membership.Exchange
	theirs   announcement
	progress chan struct{} // closed and replaced whenever theirs changes
	// heardAddress is the peer's own address, as it was last taken in.
	heardAddress string

	challenges            challenges
	conflict              conflict
	toldClock, theirClock clockOffset

	greeted   bool
	announced uint64       // the revision last sent
	offered   identity.Ref // the version last sent

	// On a metered link, lastAnnouncement is kept so that it is not repeated.
	lastAnnouncement []byte
	budget           pace.Budget

	outbox []byte // frames of questions and answers, yet to be written

	link       *Link
	linkedAt   time.Time
	handedOver bool // the link has come from a connection over TCP
	// spent is set once the link has ended; its streams cannot carry another.
	spent      bool
	recognised bool // the peer may be shown the topology
	joined     bool // gossip knows of the link
	dismissed  bool
	overdue    *time.Timer
}

func (m *Mesh) newSession(conn *transport.Conn) *session {
	return &session{mesh: m, conn: conn, wake: wake.NewSignal(), done: make(chan struct{}), progress: make(chan struct{}), exchange: membership.NewExchange(m.directory.Records)}
}

func (s *session) readControl() error {
	for {
		kind, body, err := readFrame(s.in)
		if err != nil {
			return err
		}
		switch kind {
		case announcementFrame:
			err = s.receiveAnnouncement(body)
		case versionFrame:
			err = s.mesh.receiveVersion(body)
		case recordFrame, patchFrame:
			err = s.receiveRecord(body, kind == patchFrame)
		case callFrame:
			err = s.receiveCall(body)
		case challengeFrame, responseFrame:
			err = s.receiveChallenge(body, kind == responseFrame)
		case admittedFrame:
			s.mesh.receiveAdmission(body)
		case clockFrame:
			err = s.receiveClock(body)
		case directoryFrame:
			err = s.receiveDirectory(body)
		}
		if err != nil {
			return err
		}
	}
}

// writeControl sends whatever the peer lacks. Nothing queues behind a slow
// peer: it gets the newest state when it is ready for more.
func (s *session) writeControl() error {
	for {
		frames, wait := s.due()
		if len(frames) > 0 {
			began := time.Now()
			if _, err := s.conn.Control.Write(frames); err != nil {
				return err
			}
			if s.sendingDirectory {
				s.directoryAfter = time.Now().Add(time.Since(began))
			}
		}
		var again <-chan time.Time
		if wait > 0 {
			again = time.After(wait)
		}
		select {
		case <-again:
		case <-s.wake:
		case <-s.conn.Context().Done():
			return s.conn.Err()
		}
	}
}

// due returns what to send now, and how long anything else must wait for a metered link's budget.
func (s *session) due() (frames []byte, wait time.Duration) {
	m := s.mesh
	m.mu.Lock()
	defer m.mu.Unlock()
	linked := s.link != nil && !s.spent
	metered := linked && s.link.Metered()
	if metered {
		stats := s.conn.Stats()
		wait = s.budget.Wait(stats.SentBytes + stats.ReceivedBytes)
	}
	switch {
	case !s.greeted:
		frames = appendJSONFrame(frames, helloFrame, s.helloLocked())
	case s.announced == m.revision:
	default:
		if frame := appendJSONFrame(nil, announcementFrame, s.announceLocked()); !metered || !bytes.Equal(frame, s.lastAnnouncement) {
			frames, s.lastAnnouncement = slices.Clip(frame), frame
		}
	}
	if mine := m.versions.Synced().Ref(); s.theirs.Version.Compare(mine) < 0 && mine != s.theirs.Unreadable && mine != s.offered && !s.dismissed && s.recognised {
		s.offered = mine
		frames = appendFrame(frames, versionFrame, m.versions.Synced().Bytes())
	}
	if frames = s.challenges.appendDue(frames); linked {
		frames = s.appendClockLocked(frames)
	}
	frames, s.outbox = append(frames, s.outbox...), nil
	frames, charged, rest := s.appendDirectoryLocked(frames, linked, metered, wait == 0)
	if !linked || wait > 0 {
		return frames, cmp.Or(rest, wait)
	}
	self, _ := m.versions.Synced().Topology.Site(m.self)
	s.view.AtEdge = !self.Relay
	before := len(frames)
	for _, record := range m.table.Due(s.view) {
		if patch := s.view.Patch(record, metered); patch != nil {
			frames = appendFrame(frames, patchFrame, patch)
		} else {
			frames = appendFrame(frames, recordFrame, record.Bytes())
		}
	}
	if metered {
		s.budget.Spend(len(frames) - before + charged)
	}
	return frames, rest
}

// announceLocked makes this site's announcement, and counts it as sent.
func (s *session) announceLocked() announcement {
	m := s.mesh
	s.announced = m.revision
	_, linked := m.declaredLinkLocked(s.conn)
	mine := announcement{Version: m.versions.Synced().Ref(), Effect: m.versions.Synced().Effect(), Linked: linked, Address: m.ownAddress(), Revoked: m.versions.StrayRevocations()}
	if m.versions.Synced() == m.versions.Latest() {
		mine.Lost = slices.Clone(m.versions.Lost())
	}
	if m.versions.Unreadable() != nil {
		mine.Unreadable = m.versions.Unreadable().Ref
	}
	return mine
}

// reannounceLocked has every connection announce afresh.
func (m *Mesh) reannounceLocked() {
	m.revision++
	close(m.revised)
	m.revised = make(chan struct{})
	m.endpoint.SetRevision(m.revision)
	m.wakeSessionsLocked()
	m.changed.Raise()
}

func (m *Mesh) wakeSessionsLocked() {
	for _, p := range m.peers {
		if p.session != nil {
			p.session.wake.Raise()
		}
	}
}

func (s *session) receiveAnnouncement(body []byte) error {
	var theirs announcement
	if err := json.Unmarshal(body, &theirs); err != nil {
		return fmt.Errorf("read an announcement: %w", err)
	}
	if err := theirs.check(); err != nil {
		return err
	}
	s.mesh.mu.Lock()
	defer s.mesh.mu.Unlock()
	s.hearLocked(theirs)
	return nil
}

func (s *session) hearLocked(theirs announcement) {
	s.theirs = theirs
	close(s.progress)
	s.progress = make(chan struct{})
	s.reviewLocked()
	s.wake.Raise()
	s.mesh.changed.Raise()
}

// reviewLocked brings a session in line with the versions at its two ends.
func (s *session) reviewLocked() {
	m := s.mesh
	s.learnAdmissionLocked()
	listed := m.versions.KeyringOf(m.versions.Synced()).Admits(s.conn.Peer, s.conn.Key)
	s.listed.Store(listed)
	if s.dismissed {
		return
	}
	if m.versions.LearnRevocations(s.theirs.Revoked) {
		m.reviewAllLocked() // this session too
		return
	}
	if s.dismissIfRevokedLocked() {
		return
	}
	if refusal := m.objectionLocked(s.conn, s.theirs.Version); refusal != nil {
		s.shutOutLocked(refusal)
		return
	}
	if s.recognised = listed || m.versions.Synced().Recognises(s.conn.Certificate); !s.recognised && s.theirs.Version.Compare(m.versions.Synced().Ref()) < 0 {
		s.dismissLocked(transport.Refused, fmt.Sprintf("no version lists site %s, and its certificate is from an operator's key that has been replaced; apply a topology that lists it", s.conn.Peer))
		return
	}
	settings, declared := m.declaredLinkLocked(s.conn)
	if listed {
		m.directory.SetVersion(s.conn.Peer, s.theirs.Version)
		s.learnAddressLocked()
		if m.versions.NoteConflicts(s.theirs.Version, s.theirs.Effect, s.theirs.Lost) {
			m.reannounceLocked()
		}
	}

	switch wanted := declared && s.theirs.Linked; {
	case wanted && s.spent:
		s.dismissLocked(transport.Replaced, "the link was removed and declared again")
	case wanted && s.link == nil:
		s.startLinkLocked(settings)
	case wanted:
		s.link.refreshLocked(settings)
	default:
		s.endLinkLocked(errUndeclared)
		s.finishExchangeLocked()
	}
}

// finishExchangeLocked ends a connection that is no link once it has done its job.
func (s *session) finishExchangeLocked() {
	// The dialler hangs up, because only it can be sure that both hellos arrived.
	if s.conn.Dialled && s.mesh.versions.InStep(s.theirs.Version, s.theirs.Unreadable) && !s.reconcilingLocked() {
		s.dismissLocked(transport.InStep, fmt.Sprintf("no link joins the two sites in topology version %d", s.mesh.versions.Synced().Number))
	} else if s.overdue == nil {
		s.overdue = time.AfterFunc(exchangeTimeout, func() { s.conn.Close(transport.Failed, "the exchange of topology versions took too long") })
	}
}

// dismissLocked closes a session without waiting for it.
func (s *session) dismissLocked(code transport.Code, reason string) {
	s.dismissed = true
	s.endLinkLocked(errors.New(reason))
	s.mesh.running.Go(func() { s.conn.Close(code, reason) })
}
