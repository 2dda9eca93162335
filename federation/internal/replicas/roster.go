// Package replicas connects the replicas of one site to each other, by TLS over TCP on their link addresses.
//
// A Roster knows who they are, from the newest signed topology that it has seen. Two replicas compare versions
// whenever they connect, so one that was away or wiped learns of new peers before it has any data. No connection
// is handed on unless that version lists the peer's key, or listed it before a change that is still under way.
package replicas

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"maps"
	"sync"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/topology"
)

// maxAdmissions is as many as the directory keeps for one site.
const maxAdmissions = 64

// peer is one replica.
type peer struct {
	Address string            `json:"address"`
	Key     ed25519.PublicKey `json:"key"`
}

// saved is what a Roster keeps across restarts.
type saved struct {
	Signed     []byte          `json:"signed"`
	Leaving    map[string]peer `json:"leaving,omitempty"`
	Admissions [][]byte        `json:"admissions,omitempty"`
}

// Roster is what one machine knows of its site's replicas. It is safe for concurrent use.
type Roster struct {
	site *identity.Site

	mu      sync.Mutex
	version *identity.Version
	// admissions are those of this site's machines that joined by invitation.
	admissions identity.Admissions
	listed     map[string]peer
	// leaving are those that the version no longer lists as replicas. They vote until Raft has removed them.
	leaving map[string]peer
	changed chan struct{}
}

// NewRoster reads a site's folder, and goes by the topology that it was made with.
func NewRoster(dir string) (*Roster, error) {
	site, err := identity.LoadSite(dir)
	if err != nil {
		return nil, err
	}
	r := &Roster{site: site, changed: make(chan struct{}), admissions: identity.Admissions{}}
	r.admissions.Add(site.Admission())
	r.adoptLocked(site.Initial())
	return r, nil
}

// Encode returns what Restore takes.
func (r *Roster) Encode() []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	encoded, _ := json.Marshal(saved{r.version.Bytes(), r.leaving, r.admissionsLocked()}) // plain values cannot fail
	return encoded
}

// Restore takes up an encoded roster, unless this one is newer.
func (r *Roster) Restore(encoded []byte) error {
	var s saved
	if err := json.Unmarshal(encoded, &s); err != nil {
		return fmt.Errorf("read the list of replicas: %w", err)
	}
	r.LearnAdmissions(s.Admissions)
	err := r.Learn(s.Signed)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.version.Hash == identity.HashOf(s.Signed) {
		r.leaving = s.Leaving
	}
	return err
}

// Learn adopts a signed version if it is newer.
func (r *Roster) Learn(signed []byte) error {
	known := r.current()
	if known.Hash == identity.HashOf(signed) {
		return nil
	}
	v, err := r.site.Verify(signed)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// A new machine waits for the version that lists it. A site that is retired goes on as it is, alone.
	_, declared := v.Topology.Site(r.site.Name)
	waits := r.version.Provisional() && !r.keyringLocked(v).Admits(r.site.Name, r.site.Key())
	if declared && !waits && v.Ref().Compare(r.version.Ref()) > 0 && v.MayFollow(r.version) {
		r.adoptLocked(v)
	}
	return nil
}

func (r *Roster) adoptLocked(v *identity.Version) {
	declared, _ := v.Topology.Site(r.site.Name)
	listed, leaving := map[string]peer{}, map[string]peer{}
	for _, replica := range declared.Replicas {
		listed[replica.Name] = peer{Address: replica.Address} // one that is invited shows its key when it is dialled
	}
	keyring := r.keyringLocked(v)
	for _, key := range keyring.KeysOf(r.site.Name) {
		if replica, ok := declared.Replica(keyring.ReplicaOf(r.site.Name, key)); ok {
			listed[replica.Name] = peer{replica.Address, key}
		}
	}
	if v.Provisional() { // it admits nobody, yet it tells a new replica whom to look for
		for _, key := range v.KeysOf(r.site.Name) {
			if replica, ok := declared.Replica(v.ReplicaOf(r.site.Name, key)); ok {
				listed[replica.Name] = peer{replica.Address, key}
			}
		}
	}
	maps.Copy(leaving, r.leaving)
	maps.Copy(leaving, r.listed)
	maps.DeleteFunc(leaving, func(name string, p peer) bool {
		_, stays := listed[name]
		return stays || p.Key == nil || nameOf(listed, p.Key) != "" || v.Revokes(p.Key) && !p.Key.Equal(r.site.Key())
	})
	r.version, r.listed, r.leaving = v, listed, leaving
	r.notifyLocked()
}

func (r *Roster) keyringLocked(v *identity.Version) identity.Keyring {
	return identity.Keyring{Version: v, Admissions: r.admissions}
}

// LearnAdmissions takes those among some admissions that are this site's, and properly signed.
func (r *Roster) LearnAdmissions(all [][]byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, signed := range all {
		if a, err := identity.ReadAdmission(signed); err != nil || a.Site() != r.site.Name || r.admissions.Has(r.site.Name, signed) {
			continue
		}
		if a, err := r.site.VerifyAdmission(signed); err == nil && len(r.admissions[r.site.Name]) < maxAdmissions && r.admissions.HasRoomFor(a) {
			r.admissions.Add(a)
			r.adoptLocked(r.version)
		}
	}
}

func (r *Roster) admissionsLocked() (all [][]byte) {
	for _, a := range r.admissions[r.site.Name] {
		all = append(all, a.Bytes())
	}
	return all
}

// Admissions returns those that the roster holds.
func (r *Roster) Admissions() [][]byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.admissionsLocked()
}

// Users lists who may log in at this site, with their password hashes.
func (r *Roster) Users() []topology.User {
	users, _ := r.site.Users(r.current())
	return users
}

// Settle forgets the replicas that were leaving, once Raft has removed them.
func (r *Roster) Settle() {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := len(r.leaving)
	if maps.DeleteFunc(r.leaving, func(_ string, p peer) bool { return !p.Key.Equal(r.site.Key()) }); len(r.leaving) != before {
		r.notifyLocked()
	}
}

func (r *Roster) notifyLocked() {
	close(r.changed)
	r.changed = make(chan struct{})
}

// Changed is closed at the next change.
func (r *Roster) Changed() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.changed
}

// View is a roster at one moment.
type View struct {
	Number   uint64 // of the version; 0 until one lists this machine
	Hash     string
	Signed   []byte
	Topology *topology.Topology
	Site     topology.Site
	// Self is this machine as a replica. It has no name if the machine never was one.
	Self topology.Replica
	// Listed is set if the version lists this machine, as a replica or as the whole site.
	Listed bool
	// Members are the replicas that the site is to have. If it is to be one machine, that is the one that stays.
	Members []string
}

// View returns what the roster says now.
func (r *Roster) View() View {
	r.mu.Lock()
	defer r.mu.Unlock()
	v := r.version
	view := View{Number: v.Number, Hash: v.Hash, Signed: v.Bytes(), Topology: v.Topology, Listed: v.Provisional() || r.keyringLocked(v).Admits(r.site.Name, r.site.Key())}
	view.Site, _ = v.Topology.Site(r.site.Name)
	view.Self.Name = r.nameLocked(r.site.Key())
	view.Self.Address = r.peerLocked(view.Self.Name).Address
	view.Members = r.membersLocked(view.Site)
	return view
}

func (r *Roster) membersLocked(site topology.Site) (names []string) {
	for _, replica := range site.Replicas {
		names = append(names, replica.Name)
	}
	if names != nil {
		return names
	}
	for _, key := range r.keyringLocked(r.version).KeysOf(r.site.Name) {
		if name := nameOf(r.leaving, key); name != "" {
			return []string{name}
		}
	}
	return nil
}

func (r *Roster) current() *identity.Version {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.version
}

func (r *Roster) peer(name string) peer {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.peerLocked(name)
}

func (r *Roster) peerLocked(name string) peer {
	if p, listed := r.listed[name]; listed {
		return p
	}
	return r.leaving[name]
}

// name says which replica has a key, or returns "".
func (r *Roster) name(key ed25519.PublicKey) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.nameLocked(key)
}

func (r *Roster) nameLocked(key ed25519.PublicKey) string {
	if name := nameOf(r.listed, key); name != "" {
		return name
	}
	return nameOf(r.leaving, key)
}

func nameOf(peers map[string]peer, key ed25519.PublicKey) string {
	for name, p := range peers {
		if key.Equal(p.Key) {
			return name
		}
	}
	return ""
}
