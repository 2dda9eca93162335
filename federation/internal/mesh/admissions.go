package mesh

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store/wake"
)

// The codes of the problems that come of invitations.
const (
	JoinConflict    = "join-conflict"
	PasswordsSealed = "passwords-sealed"
)

const shutOutDelay = 2 * time.Second

// trust tells the directory whose records to believe. Its methods run under the mesh's mutex.
type trust struct{ *Mesh }

func (t trust) Declared(site string) bool {
	_, declared := t.versions.Latest().Topology.Site(site)
	return declared
}

func (t trust) Admits(site string, key ed25519.PublicKey) bool {
	return t.versions.Keyring().Admits(site, key)
}

func (t trust) CheckAdmission(signed []byte) (site string, err error) {
	a, err := t.config.Site.VerifyAdmission(signed)
	if err != nil {
		return "", err
	}
	// The keyring hears of new admissions only after a whole message of them.
	held := identity.Admissions{}
	for _, signed := range t.directory.Admissions(a.Site()) {
		other, _ := identity.ReadAdmission(signed) // the directory has checked it
		held.Add(other)
	}
	if !held.HasRoomFor(a) {
		return "", errors.New("the invitation has been used too often")
	}
	return a.Site(), nil
}

// admissionsChangedLocked runs once the stored admissions are loaded, and whenever there are new ones.
func (m *Mesh) admissionsChangedLocked() {
	known := m.versions.Admissions()
	for site, signed := range m.directory.AllAdmissions() {
		if !known.Has(site, signed) {
			a, _ := identity.ReadAdmission(signed) // the directory has checked it
			known.Add(a)
		}
	}
	m.reroute = true
	m.reviewAllLocked()
}

func (m *Mesh) addAdmissionLocked(a *identity.Admission) error {
	err := m.directory.AddAdmission(a.Bytes())
	m.directoryChangedLocked("")
	return err
}

// Admissions returns every admission that this site holds.
func (m *Mesh) Admissions() (all [][]byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, signed := range m.directory.AllAdmissions() {
		all = append(all, signed)
	}
	return all
}

// OwnAdmissions returns those of this site's machines, and a channel that is closed once there may be more.
func (m *Mesh) OwnAdmissions() (signed [][]byte, revised <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.directory.Admissions(m.self), m.revised
}

// learnAdmissionLocked takes the admission in a peer's certificate, so that a new site need not wait for gossip.
func (s *session) learnAdmissionLocked() {
	m := s.mesh
	if s.listed.Load() || !(trust{m}).Declared(s.conn.Peer) {
		return
	}
	if a := identity.AdmissionIn(s.conn.Certificate); a != nil && !m.versions.Admissions().Has(a.Site(), a.Bytes()) {
		_ = m.addAdmissionLocked(a) // without it the peer stays unlisted
	}
}

// objectionLocked refuses a key that has been replaced or is in conflict, unless the peer has a version that may say otherwise.
func (m *Mesh) objectionLocked(conn *transport.Conn, theirs identity.Ref) *transport.ClosedError {
	reason := m.versions.Keyring().Objection(conn.Peer, conn.Key)
	if reason == "" || theirs.Compare(m.versions.Latest().Ref()) > 0 {
		return nil
	}
	return &transport.ClosedError{Code: transport.Refused, Reason: reason}
}

// shutOutLocked ends a link at once, and the connection when the peer has had time to read why. Gossip no longer
// reaches it, and a replaced replica that did not know would go on leading a site that nobody links to.
func (s *session) shutOutLocked(refusal *transport.ClosedError) {
	s.dismissed = true
	s.endLinkLocked(refusal)
	for _, signed := range s.mesh.directory.Admissions(s.conn.Peer) {
		s.outbox = appendFrame(s.outbox, admittedFrame, signed)
	}
	s.wake.Raise()
	s.mesh.running.Go(func() {
		wake.Sleep(s.conn.Context(), shutOutDelay+4*s.conn.Stats().RTT)
		s.conn.Close(refusal.Code, refusal.Reason)
	})
}

func (m *Mesh) receiveAdmission(signed []byte) {
	if a, err := identity.ReadAdmission(signed); err == nil && a.Site() == m.self {
		m.mu.Lock()
		defer m.mu.Unlock()
		_ = m.addAdmissionLocked(a) // which checks it
	}
}

// outranksLocked reports whether a site's connection is kept when another comes with a different key.
func (m *Mesh) outranksLocked(old, next *transport.Conn) bool {
	keyring := m.versions.Keyring()
	return keyring.Admits(old.Peer, old.Key) && !keyring.KeysOf(old.Peer)[0].Equal(next.Key)
}

func (m *Mesh) admissionProblemsLocked(site string) []Problem {
	keyring, own := m.versions.Keyring(), m.config.Site.Key()
	if conflicts := keyring.Conflicts(site); conflicts != nil {
		return []Problem{{Code: JoinConflict, Site: site, Message: strings.Join(conflicts, "; ")}}
	}
	if site == m.self && !m.versions.Revoked(own) && keyring.Objection(site, own) != "" {
		return []Problem{{Code: SiteRevoked, Site: site, Message: keyring.Objection(site, own)}}
	}
	return nil
}

func (m *Mesh) sealedProblemsLocked() []Problem {
	current := m.versions.Current()
	_, sealed := m.config.Site.Users(current)
	if len(sealed) == 0 {
		return nil
	}
	return []Problem{{Code: PasswordsSealed, Site: m.self, Message: fmt.Sprintf(
		"site %s cannot open the password hashes in topology version %d, so users such as %q cannot log in there; run `ferry apply` again", m.self, current.Number, sealed[0])}}
}
