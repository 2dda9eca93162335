package federation

import (
	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/topology"
)

// Init writes out/operator, which holds the network's keys, and a folder
// out/<site> for each site. It returns the names of the sites whose folders it
// made, and overwrites nothing. If some sites are named, the others get no
// folder, and can join by invitation.
//
// The first run signs version 1. A later run makes folders for new sites only;
// each runs alone until an applied version lists it. A run that was
// interrupted is finished by the next.
func Init(t *topology.Topology, out string, only ...string) (created []string, err error) {
	return identity.Init(t, out, only...)
}

// Operator holds the key that alone can change a network's topology.
type Operator struct {
	keys *identity.Operator
}

// OpenOperator reads the operator folder that Init made.
func OpenOperator(dir string) (*Operator, error) {
	keys, err := identity.OpenOperator(dir)
	if err != nil {
		return nil, err
	}
	return &Operator{keys: keys}, nil
}

// Sign returns t as the version that follows current, the signed bytes that a
// node holds now. It seals each password hash for the sites that need it.
func (o *Operator) Sign(t *topology.Topology, current []byte) (signed []byte, err error) {
	return o.keys.Sign(t, current)
}

// SignWithoutGrace is Sign for a version under which no earlier rule counts. Its sites park
// whatever t does not allow, even a backlog that was confirmed under such a rule.
func (o *Operator) SignWithoutGrace(t *topology.Topology, current []byte) (signed []byte, err error) {
	return o.keys.SignWithoutGrace(t, current)
}

// Learn takes the admissions that a node holds, so that the next version lists the sites that have joined.
func (o *Operator) Learn(admissions [][]byte) error { return o.keys.Learn(admissions) }

// Remember keeps a version that has been applied in the operator's folder, where Invite needs it.
func (o *Operator) Remember(signed []byte) error { return o.keys.Remember(signed) }

// Reveal returns the topology of an earlier version with its password hashes, so that it can be signed again.
func (o *Operator) Reveal(signed []byte) (*topology.Topology, error) { return o.keys.Reveal(signed) }

// Version is one signed state of a network's topology.
type Version struct {
	// Number counts from 1. It is 0 at a new site that no version lists yet.
	Number uint64
	// Hash tells apart versions with the same number; the greater one wins.
	Hash     string
	Topology *topology.Topology
	// Keyless are the sites that it declares and has no key for. Only ReadVersion sets this.
	Keyless []string
}

// ReadVersion decodes signed bytes and checks that they are whole. It does not
// check which network they belong to.
func ReadVersion(signed []byte) (Version, error) {
	v, err := identity.ReadVersion(signed)
	if err != nil {
		return Version{}, err
	}
	version := Version{Number: v.Number, Hash: v.Hash, Topology: v.Topology}
	for _, site := range v.Topology.Sites() {
		if v.KeysOf(site.Name) == nil {
			version.Keyless = append(version.Keyless, site.Name)
		}
	}
	return version, nil
}
