package identity

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/ferrymq/ferry/topology"
)

const rosterFormat = 1

// Operator signs certificates and versions for one network.
type Operator struct {
	dir     string
	key     ed25519.PrivateKey
	lineage lineage
	roster  roster
	// formerSealingKeys open the hashes of versions that were signed before the key was replaced.
	formerSealingKeys []ed25519.PrivateKey
	admissions        Admissions
	note              Note
}

// roster is the operator's record of every site it has made a key for, or invited.
type roster struct {
	Format  int                          `json:"format"`
	Network string                       `json:"network"`
	Sites   map[string]ed25519.PublicKey `json:"sites"`
	// Replicas holds the keys that were made for replicas.
	Replicas replicaKeys `json:"replicas,omitempty"`
	// Former holds the keys that sites had before those.
	Former      map[string][]ed25519.PublicKey `json:"former,omitempty"`
	Revoked     []ed25519.PublicKey            `json:"revoked,omitempty"`
	Invitations []issued                       `json:"invitations,omitempty"`
}

// OpenOperator reads the operator folder made by Init.
func OpenOperator(dir string) (*Operator, error) {
	key, err := readKey(filepath.Join(dir, operatorKeyFile))
	if err != nil {
		return nil, fmt.Errorf("read the operator's key: %w; name the `operator` folder that `ferry init` made", err)
	}
	public := key.Public().(ed25519.PublicKey)
	o := &Operator{dir: dir, key: key, lineage: lineage{Operator: public}}
	if encoded, err := readPEM(filepath.Join(dir, operatorKeyFile), lineageBlock); err == nil {
		var ok bool
		if o.lineage, ok = decodeLineage(encoded, nil); !ok || !public.Equal(o.lineage.Operator) {
			return nil, fmt.Errorf("%s is damaged; restore the operator folder from a backup", filepath.Join(dir, operatorKeyFile))
		}
	}
	if o.formerSealingKeys, err = readSealingKeys(filepath.Join(dir, operatorKeyFile)); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, rosterFile)
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &o.roster)
	}
	if err == nil && o.roster.Format > rosterFormat {
		return nil, fmt.Errorf("%s was written by a newer Ferry; upgrade this one", path)
	}
	if err == nil && o.roster.Sites == nil {
		err = errors.New("it lists no sites")
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w; restore the operator folder from a backup", path, err)
	}
	return o, nil
}

func (o *Operator) saveRoster() error {
	text, err := json.MarshalIndent(o.roster, "", "  ")
	if err != nil {
		return err
	}
	return replaceFile(o.dir, rosterFile, append(text, '\n'))
}

// parent reads the signed bytes that a node holds, if this key may sign what follows them.
func (o *Operator) parent(current []byte) (*Version, error) {
	parent, err := unseal(current, lineage{Operator: o.lineage.founder()})
	switch {
	case err != nil:
		return nil, fmt.Errorf("read the node's topology: %w", err)
	case parent.Provisional():
		return nil, errors.New("that node has not joined the network yet; apply the topology at a site that has")
	case !o.lineage.extends(parent.content.lineage):
		return nil, fmt.Errorf("the key in %s has been replaced; use the operator folder that holds the new one", o.dir)
	}
	o.listAdmitted(parent)
	return parent, nil
}

// parsedParent is parent for a caller that needs the topology.
func (o *Operator) parsedParent(current []byte) (*Version, error) {
	parent, err := o.parent(current)
	if err != nil {
		return nil, err
	}
	parsed, err := ReadVersion(current)
	if err != nil {
		return nil, err
	}
	parent.Topology = parsed.Topology
	return parent, nil
}

// Sign makes the version that follows current, the signed bytes that a node holds.
func (o *Operator) Sign(t *topology.Topology, current []byte) ([]byte, error) {
	return o.signNext(t, current, true)
}

// SignWithoutGrace is Sign for a version that carries no earlier topology.
func (o *Operator) SignWithoutGrace(t *topology.Topology, current []byte) ([]byte, error) {
	return o.signNext(t, current, false)
}

func (o *Operator) signNext(t *topology.Topology, current []byte, withHistory bool) ([]byte, error) {
	parent, err := o.parent(current)
	if err != nil {
		return nil, err
	}
	next, err := o.describe(t, parent)
	if err != nil {
		return nil, err
	}
	next.Number, next.Parent = parent.Number+1, parent.Hash
	next.Ancestors = append([]string{shortHash(parent.Hash)}, parent.content.Ancestors...)
	next.Ancestors = next.Ancestors[:min(len(next.Ancestors), maxAncestors)]
	next.Effects = append([]string{parent.digest}, parent.content.Effects...)
	next.Effects = next.Effects[:min(len(next.Effects), maxAncestors)]
	next.Log = parent.Log()
	next.Log = next.Log[:min(len(next.Log), maxLogged-1)]
	if withHistory {
		next.Earlier = historyAfter(parent, next.Source)
	}
	next.Retired = parent.content.Retired
	for _, name := range slices.Sorted(maps.Keys(parent.content.Sites)) {
		for _, key := range parent.KeysOf(name) {
			if !containsKey(next.ownKeys(name), key) && !containsKey(next.Former[name], key) && !containsKey(next.Retired, key) {
				next.Retired = append(next.Retired, key)
			}
		}
	}
	return seal(next, o.key)
}

// describe pairs a topology with its sites' keys. A site that has none yet can join by invitation.
func (o *Operator) describe(t *topology.Topology, parent *Version) (content, error) {
	if t.Network() != o.roster.Network {
		return content{}, fmt.Errorf("the topology is for network %q, but the operator folder is for %q; correct `network`, or use another folder", t.Network(), o.roster.Network)
	}
	c := content{
		Network: t.Network(), lineage: o.lineage, Note: o.note, Revoked: o.revocations(parent, o.orphanedInvitations(t)), Generations: parent.content.Generations,
		Sites: map[string]ed25519.PublicKey{}, Former: map[string][]ed25519.PublicKey{},
	}
	for _, site := range t.Sites() {
		key, err := o.describeMachines(&c, site, parent)
		if err != nil {
			return content{}, err
		}
		if key == nil {
			continue
		}
		c.Sites[site.Name] = key
		for _, former := range union(parent.content.Former[site.Name], o.roster.Former[site.Name]) {
			if !containsKey(c.ownKeys(site.Name), former) && !c.Revoked.Has(former) {
				c.Former[site.Name] = append(c.Former[site.Name], former)
			}
		}
	}
	err := o.sealHashes(&c, t, parent)
	return c, err
}
