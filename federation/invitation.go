package federation

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/join"
	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/topology"
)

type (
	// Token is an invitation with its one-time key. Its text is a secret.
	Token = identity.Token
	// AcceptConfig says how a new machine reaches the network.
	AcceptConfig = join.Config
	// RefusalError is a member's reason not to admit a machine.
	RefusalError = mesh.RefusalError
)

// MaxTokenBytes bounds a token's text.
const MaxTokenBytes = identity.MaxTokenBytes

// ParseToken reads what Token.Text returned.
func ParseToken(text string) (*Token, error) { return identity.ParseToken(text) }

// Invite signs a token for a site, or for a replica named as SITE.REPLICA. It needs no node.
// With replace, the machine that uses it shuts out the one that had the name before.
func (o *Operator) Invite(name string, lasts time.Duration, replace bool) (*Token, error) {
	now := time.Now()
	return o.keys.Invite(name, now, now.Add(lasts), replace)
}

// RevokeInvitations bars the unused invitations of a site or a replica, from the next version that is signed.
func (o *Operator) RevokeInvitations(name string, current []byte) error {
	return o.keys.RevokeInvitations(name, current)
}

// KeepKey chooses between machines that have joined under one name. The next version bars the keys of the others.
func (o *Operator) KeepKey(name, fingerprint string, current []byte) error {
	return o.keys.KeepKey(name, fingerprint, current)
}

// Joined describes a machine that has been admitted.
type Joined struct {
	Key      string // the fingerprint of its key
	Member   string // the site that admitted it
	Topology *topology.Topology
}

// Accept uses an invitation: it makes a key in the folder, has a member admit it, and completes the folder.
// It can be repeated with the same folder, wherever it was interrupted.
func Accept(ctx context.Context, config AcceptConfig) (Joined, error) {
	site, err := join.Run(ctx, config)
	if err != nil {
		return Joined{}, err
	}
	member, _ := site.Admission().Member()
	return Joined{Key: identity.Fingerprint(site.Key()), Member: member, Topology: site.Initial().Topology}, nil
}

// HasIdentity reports whether a folder holds a site's key.
func HasIdentity(dir string) bool { return identity.HasIdentity(dir) }

// Admissions returns the signed records of the sites that have joined by invitation, for Operator.Learn.
func (m *Member) Admissions() [][]byte { return m.mesh.Admissions() }

// OwnAdmissions returns those of this site's machines, and a channel that is closed once there may be more.
func (m *Member) OwnAdmissions() (signed [][]byte, revised <-chan struct{}) {
	return m.mesh.OwnAdmissions()
}
