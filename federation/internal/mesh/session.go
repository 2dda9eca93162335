package mesh

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/linkstate"
	"github.com/ferrymq/ferry/federation/internal/transport"
)

// exchangeTimeout bounds a connection that is no link and only exchanges versions.
const exchangeTimeout = 5 * time.Minute

var errUndeclared = errors.New("the topology no longer declares this link")

// session is one connection to a peer. Every session exchanges versions; it
// also becomes a link if the versions at both ends declare one.
type session struct {
	conn *transport.Conn
	in   *bufio.Reader
	wake signal        // wakes writeControl
	done chan struct{} // closed once the peer is free for another
	// listed is set while the topology lists the peer's key. Without that, a peer may only exchange versions.
	listed atomic.Bool
	// striped is set before there is a link, if the peer has offered to stripe.
	striped bool

	// tried is set before the hello, if the connection has passed a trial.
	tried bool

	// The rest is guarded by the mesh's mutex.
	peer     *peer
	id, boot uint64
	audience *linkstate.Audience
	theirs   announcement
	progress chan struct{} // closed and replaced whenever theirs changes

	challenges            challenges
	contest               contest
	toldClock, theirClock clockOffset

	greeted   bool
	announced uint64       // the news last sent
	offered   identity.Ref // the version last sent

	// On a metered link, these hold the last announcement, whole and without its moves.
	told, toldOfSelf []byte
	allowance        allowance

	mail []byte // frames of questions and answers, yet to be written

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

func newSession(conn *transport.Conn) *session {
	return &session{conn: conn, wake: newSignal(), done: make(chan struct{}), progress: make(chan struct{})}
}

func (m *Mesh) readControl(s *session) error {
	for {
		kind, body, err := readFrame(s.in)
		if err != nil {
			return err
		}
		switch kind {
		case announcementFrame:
			err = m.receiveAnnouncement(s, body)
		case versionFrame:
			err = m.receiveVersion(body)
		case recordFrame, patchFrame:
			err = m.receiveRecord(s, body, kind == patchFrame)
		case letterFrame:
			err = m.receiveLetter(s, body)
		case challengeFrame, responseFrame:
			err = m.receiveChallenge(s, body, kind == responseFrame)
		case clockFrame:
			err = m.receiveClock(s, body)
		}
		if err != nil {
			return err
		}
	}
}

// writeControl sends whatever the peer lacks. Nothing queues behind a slow
// peer: it gets the newest state when it is ready for more.
func (m *Mesh) writeControl(s *session) error {
	for {
		frames, wait := m.due(s)
		if len(frames) > 0 {
			if _, err := s.conn.Control.Write(frames); err != nil {
				return err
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

// due returns what to send now, and how long anything else must wait for a metered link's allowance.
func (m *Mesh) due(s *session) (frames []byte, wait time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	linked := s.link != nil && !s.spent
	metered := linked && s.link.Settings().Metered
	if metered {
		stats := s.conn.Stats()
		wait = s.allowance.wait(stats.SentBytes + stats.ReceivedBytes)
	}
	switch {
	case !s.greeted:
		frames = appendJSONFrame(frames, helloFrame, m.hello(s))
	case s.announced == m.news:
	case metered:
		frames = m.announceThriftily(s, wait == 0)
	default:
		frames, s.told, s.toldOfSelf = appendJSONFrame(frames, announcementFrame, m.announce(s)), nil, nil
	}
	if mine := m.synced.Ref(); s.theirs.Version.Compare(mine) < 0 && mine != s.theirs.Unreadable && mine != s.offered && !s.dismissed && s.recognised {
		s.offered = mine
		frames = appendFrame(frames, versionFrame, m.synced.Bytes())
	}
	if frames = s.challenges.appendDue(frames); linked {
		frames = m.appendClock(frames, s)
	}
	frames, s.mail = append(frames, s.mail...), nil
	if !linked || wait > 0 {
		return frames, wait
	}
	self, _ := m.synced.Topology.Site(m.self)
	s.audience.AtEdge = !self.Relay
	before := len(frames)
	for _, record := range m.table.Due(s.audience) {
		if patch := s.audience.Patch(record, metered); patch != nil {
			frames = appendFrame(frames, patchFrame, patch)
		} else {
			frames = appendFrame(frames, recordFrame, record.Bytes())
		}
	}
	if metered {
		s.allowance.spend(len(frames) - before)
	}
	return frames, 0
}

// announce needs m.mu, and counts the announcement as sent.
func (m *Mesh) announce(s *session) announcement {
	s.announced = m.news
	_, linked := m.declaredLink(s.conn)
	mine := announcement{Version: m.synced.Ref(), Effect: m.synced.Effect(), Linked: linked, Address: m.ownAddress(), Revoked: m.announcedStrays()}
	if !m.revoked(s.conn.Key) && m.synced.Recognises(s.conn.Certificate) {
		mine.Moved = m.moved()
	}
	if m.synced == m.latest {
		mine.Lost = slices.Clone(m.lost)
	}
	if m.unreadable != nil {
		mine.Unreadable = m.unreadable.Ref
	}
	return mine
}

// spreadNews has every connection announce afresh. It needs m.mu.
func (m *Mesh) spreadNews() {
	m.news++
	close(m.told)
	m.told = make(chan struct{})
	m.endpoint.SetNews(m.news)
	m.wakeSessions()
	m.changed.raise()
}

func (m *Mesh) wakeSessions() {
	for _, p := range m.peers {
		if p.session != nil {
			p.session.wake.raise()
		}
	}
}

func (m *Mesh) receiveAnnouncement(s *session, body []byte) error {
	var theirs announcement
	if err := json.Unmarshal(body, &theirs); err != nil {
		return fmt.Errorf("read an announcement: %w", err)
	}
	if err := theirs.check(); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hear(s, theirs)
	return nil
}

// hear needs m.mu.
func (m *Mesh) hear(s *session, theirs announcement) {
	if s.listed.Load() {
		m.learnMoves(s.theirs.Moved, theirs.Moved)
	}
	s.theirs = theirs
	close(s.progress)
	s.progress = make(chan struct{})
	m.review(s)
	s.wake.raise()
	m.changed.raise()
}

// review brings a session in line with the versions at its two ends. It needs m.mu.
func (m *Mesh) review(s *session) {
	listed := m.synced.Admits(s.conn.Peer, s.conn.Key)
	s.listed.Store(listed)
	if s.dismissed {
		return
	}
	if m.learnStrays(s.theirs.Revoked) {
		m.reviewAll() // this session too
		return
	}
	if m.dismissIfRevoked(s) {
		return
	}
	if s.recognised = listed || m.synced.Recognises(s.conn.Certificate); !s.recognised && s.theirs.Version.Compare(m.synced.Ref()) < 0 {
		m.dismiss(s, transport.Refused, fmt.Sprintf("no version lists site %s, and its certificate is from an operator's key that has been replaced; apply a topology that lists it", s.conn.Peer))
		return
	}
	settings, declared := m.declaredLink(s.conn)
	if listed {
		m.heard[s.conn.Peer] = s.theirs.Version
		m.learnAddresses(s, declared)
		m.noteRivals(s.theirs)
	}

	switch wanted := declared && s.theirs.Linked; {
	case wanted && s.spent:
		m.dismiss(s, transport.Replaced, "the link was removed and declared again")
	case wanted && s.link == nil:
		m.startLink(s, settings)
	case wanted:
		s.link.refresh(settings)
	default:
		m.endLink(s, errUndeclared)
		m.finishExchange(s)
	}
}

// finishExchange ends a connection that is no link once it has done its job.
func (m *Mesh) finishExchange(s *session) {
	// The dialler hangs up, because only it can be sure that both hellos arrived.
	if s.conn.Dialled && m.inStep(s.theirs) {
		m.dismiss(s, transport.InStep, fmt.Sprintf("no link joins the two sites in topology version %d", m.synced.Number))
	} else if s.overdue == nil {
		s.overdue = time.AfterFunc(exchangeTimeout, func() { s.conn.Close(transport.Failed, "the exchange of topology versions took too long") })
	}
}

// inStep reports whether neither end has a version that the other can take.
func (m *Mesh) inStep(theirs announcement) bool {
	mine := m.synced.Ref()
	return theirs.Version == mine ||
		mine.Number > 0 && theirs.Unreadable == mine ||
		m.unreadable != nil && m.unreadable.Ref == theirs.Version
}

// dismiss closes a session without waiting for it. It needs m.mu.
func (m *Mesh) dismiss(s *session, code transport.Code, reason string) {
	s.dismissed = true
	m.endLink(s, errors.New(reason))
	m.running.Go(func() { s.conn.Close(code, reason) })
}
