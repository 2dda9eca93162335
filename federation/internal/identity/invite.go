package identity

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/topology"
)

// maxTokenAddresses has room for every replica of a hub, and one more site.
const maxTokenAddresses = 6

// issued is the operator's record of an invitation. It holds no secret.
type issued struct {
	Site       string            `json:"site"`
	Replica    string            `json:"replica,omitempty"`
	Key        ed25519.PublicKey `json:"key"`
	SealingKey ed25519.PublicKey `json:"sealing_key"`
	Generation uint64            `json:"generation,omitempty"`
	Expires    time.Time         `json:"expires"`
}

func (r *roster) invitationsOf(m machine) []issued {
	return slices.DeleteFunc(slices.Clone(r.Invitations), func(i issued) bool { return i.Site != m.site || i.Replica != m.replica })
}

func (r *roster) keyOf(m machine) ed25519.PublicKey {
	if m.replica == "" {
		return r.Sites[m.site]
	}
	return r.Replicas[m.site][m.replica]
}

// Invite signs an invitation for a site, or for a replica named as SITE.REPLICA. It goes by the last version
// that was applied from the folder, and needs no node. With replace, its use shuts out the machine's earlier keys.
func (o *Operator) Invite(name string, now, expires time.Time, replace bool) (*Token, error) {
	v, err := o.remembered()
	if err != nil {
		return nil, err
	}
	m, err := findMachine(v, name)
	if err != nil {
		return nil, err
	}
	generation, listed := v.content.Generations[m.folder()], v.content.keyOfMachine(m)
	if replace {
		for _, earlier := range o.roster.invitationsOf(m) {
			generation = max(generation, earlier.Generation)
		}
		// The time puts invitations in order even if they come from two copies of the folder.
		generation = max(generation+1, uint64(max(now.Unix(), 0)))
	}
	for _, key := range []ed25519.PublicKey{listed, o.roster.keyOf(m)} {
		if key != nil && !replace && !v.Revokes(key) {
			return nil, fmt.Errorf("%s has a key already; to move it to another machine and shut out that key, add --replace", name)
		}
	}
	t := &Token{Addresses: memberAddresses(v, m), sealingKey: o.nextSealingKey(m, &v.content)}
	if len(t.Addresses) == 0 {
		return nil, fmt.Errorf("no site has an address at which %s could join; make its folder with `ferry init --sites %s`", name, m.site)
	}
	if _, t.key, err = ed25519.GenerateKey(nil); err != nil {
		return nil, err
	}
	t.invitation = invitation{issuer: o.lineage, machine: m, key: publicOf(t.key), expires: expires.UTC().Truncate(time.Second), generation: generation}
	t.invitation.signature = sign(o.key, invitationMagic, t.invitation.body())
	o.roster.Invitations = append(o.roster.Invitations, issued{m.site, m.replica, t.invitation.key, publicOf(t.sealingKey), generation, t.invitation.expires})
	return t, o.saveRoster()
}

func findMachine(v *Version, name string) (machine, error) {
	site, declared := v.Topology.Site(name)
	if declared && len(site.Replicas) > 0 {
		return machine{}, fmt.Errorf("site %s is replicated; name one replica, as in %s", name, machines(site)[0].folder())
	} else if declared {
		return machine{site: site.Name}, nil
	}
	for _, m := range machines(v.Topology.Sites()...) {
		if m.folder() == name {
			return m, nil
		}
	}
	return machine{}, fmt.Errorf("topology version %d has no site %q; declare it, and run `ferry apply` first", v.Number, name)
}

// memberAddresses puts first the sites that are known to be installed, and among them the machine's
// neighbours, which it must be able to reach anyway. Its own address serves if an earlier machine still runs there.
func memberAddresses(v *Version, m machine) (addresses []string) {
	rank := func(site topology.Site) (rank int) {
		if _, linked := v.Topology.Link(m.site, site.Name); !linked {
			rank++
		}
		if v.content.Sites[site.Name] == nil {
			rank += 2
		}
		return rank
	}
	sites := slices.DeleteFunc(v.Topology.Sites(), func(site topology.Site) bool {
		return site.Address == "" || site.Name == m.site && m.replica == "" && v.content.Sites[m.site] == nil
	})
	slices.SortStableFunc(sites, func(a, b topology.Site) int { return cmp.Compare(rank(a), rank(b)) })
	for _, site := range sites {
		addresses = append(addresses, site.Addresses()...)
	}
	return addresses[:min(len(addresses), maxTokenAddresses)]
}

func (o *Operator) remembered() (*Version, error) {
	path := filepath.Join(o.dir, versionFile)
	signed, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not hold the topology yet; run `ferry apply` from it once", o.dir)
	} else if err != nil {
		return nil, err
	}
	v, err := openVersion(signed, lineage{Operator: o.lineage.founder()})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return v, nil
}

// Remember keeps a version that has been applied in the folder, for Invite, and notes the keys of the sites that have joined.
func (o *Operator) Remember(signed []byte) error {
	v, err := openVersion(signed, lineage{Operator: o.lineage.founder()})
	if err != nil {
		return err
	}
	changed := false
	for _, m := range machines(v.Topology.Sites()...) {
		if listed, own := v.content.keyOfMachine(m), o.roster.keyOf(m); listed != nil && !listed.Equal(own) && (own == nil || v.Revokes(own)) {
			o.roster.add(m, listed)
			changed = true
		}
	}
	if changed {
		err = o.saveRoster()
	}
	return errors.Join(err, replaceFile(o.dir, versionFile, signed))
}

// Learn takes the admissions that a node holds. The next version lists the keys that are in force, and revokes those that they replace.
func (o *Operator) Learn(admissions [][]byte) error {
	o.admissions = Admissions{}
	for _, signed := range admissions {
		a, err := verifyAdmission(signed, o.lineage.founder())
		if err != nil {
			return fmt.Errorf("read the node's admissions: %w", err)
		}
		o.admissions.Add(a)
	}
	return nil
}

// listAdmitted changes a version, of which the caller has the only copy, as if it had listed the admissions in force.
func (o *Operator) listAdmitted(v *Version) {
	if len(o.admissions) == 0 {
		return
	}
	if v.Topology, _ = topology.ParseSigned("", []byte(v.content.Source)); v.Topology == nil {
		return
	}
	keyring, newcomers := Keyring{Version: v, Admissions: Admissions{}}, []*Admission(nil)
	for _, site := range slices.Sorted(maps.Keys(o.admissions)) {
		// Revoking a member does not undo the admissions by it that are known by then.
		keyring.Admissions[site] = slices.DeleteFunc(slices.Clone(o.admissions[site]), func(a *Admission) bool {
			return containsKey(o.roster.Revoked, a.Key) || containsKey(o.roster.Revoked, a.invitation.key) || !o.answersFor(a.invitation)
		})
		for _, m := range keyring.machinesOf(site) {
			c := keyring.contenders(m)
			c.listed = slices.DeleteFunc(c.listed, func(key ed25519.PublicKey) bool { return containsKey(o.roster.Revoked, key) })
			if a := c.newcomer(); a != nil {
				newcomers = append(newcomers, a)
			}
		}
	}
	c := &v.content
	for _, a := range newcomers {
		m := a.invitation.machine
		for _, old := range o.knownKeys(m, v) {
			if !old.Equal(a.Key) && !c.Revoked.Has(old) {
				c.Revoked = append(c.Revoked, Revocation{Key: old}) // signed with the next version
			}
		}
		c.list(m, a.Key, a.invitation.generation)
	}
}

// answersFor is false for an invitation that a replaced key signed, unless this folder made it. That key may have been stolen.
func (o *Operator) answersFor(i invitation) bool {
	return i.issuer.extends(o.lineage) || slices.ContainsFunc(o.roster.Invitations, func(own issued) bool { return own.Key.Equal(i.key) })
}

// knownKeys lists every key of a machine that the version, the folder or an admission has.
func (o *Operator) knownKeys(m machine, v *Version) []ed25519.PublicKey {
	keys := v.content.keysOfMachine(m)
	if own := o.roster.keyOf(m); own != nil {
		keys = append(keys, own)
	}
	for _, a := range o.admissions[m.site] {
		// A site that has grown or shrunk may have passed the key on to another of its machines.
		if a.invitation.machine == m && !containsKey(v.KeysOf(m.site), a.Key) {
			keys = append(keys, a.Key)
		}
	}
	return union(nil, keys)
}

// invitationKeys lists the one-time keys of a site's invitations, and the keys that were admitted with them.
func (o *Operator) invitationKeys(site string) (keys []ed25519.PublicKey) {
	for _, i := range o.roster.Invitations {
		if i.Site == site {
			keys = append(keys, i.Key)
		}
	}
	for _, a := range o.admissions[site] {
		keys = append(keys, a.invitation.key, a.Key)
	}
	return keys
}

// orphanedInvitations lists those for sites that t does not declare. Members forget such a site's
// admissions, so its invitation could otherwise be used again if the site came back.
func (o *Operator) orphanedInvitations(t *topology.Topology) (keys []ed25519.PublicKey) {
	for _, i := range o.roster.Invitations {
		if _, declared := t.Site(i.Site); !declared {
			keys = append(keys, i.Key)
		}
	}
	return keys
}

// RevokeInvitations bars the invitations of a site or a replica that are not known to have been used.
func (o *Operator) RevokeInvitations(name string, current []byte) error {
	parent, err := o.parent(current)
	if err != nil {
		return err
	}
	var keys []ed25519.PublicKey
	for _, i := range o.roster.Invitations {
		used := slices.ContainsFunc(o.admissions[i.Site], func(a *Admission) bool { return a.invitation.key.Equal(i.Key) })
		if (name == i.Site || name == machine{i.Site, i.Replica}.folder()) && !used && !parent.Revokes(i.Key) {
			keys = append(keys, i.Key)
		}
	}
	if len(keys) == 0 {
		return fmt.Errorf("%s knows of no unused invitation for %s; to shut out a machine that has joined, leave out --invitations", o.dir, name)
	}
	o.roster.Revoked = union(o.roster.Revoked, keys)
	return o.saveRoster()
}

// KeepKey settles a conflict: it bars every key of a site or a replica but the one with that fingerprint.
func (o *Operator) KeepKey(name, fingerprint string, current []byte) error {
	parent, err := o.parsedParent(current)
	if err != nil {
		return err
	}
	m, err := findMachine(parent, name)
	if err != nil {
		return err
	}
	c := Keyring{Version: parent, Admissions: o.admissions}.contenders(m)
	if !c.conflict() {
		return fmt.Errorf("this node knows of no conflict between keys of %s; ask one whose status reports it", name)
	}
	keys, others := c.listed, []string(nil)
	for _, a := range c.admitted {
		keys = append(keys, a.Key)
	}
	losers := slices.DeleteFunc(slices.Clone(keys), func(key ed25519.PublicKey) bool { return Fingerprint(key) == fingerprint })
	if len(losers) == len(keys) {
		for _, key := range keys {
			others = append(others, Fingerprint(key))
		}
		return fmt.Errorf("%s has no key %q; choose one of %s", name, fingerprint, strings.Join(others, ", "))
	}
	o.roster.Revoked = union(o.roster.Revoked, losers)
	return o.saveRoster()
}

func (c *content) keyOfMachine(m machine) ed25519.PublicKey {
	if m.replica == "" {
		return c.Sites[m.site]
	}
	return c.Replicas[m.site][m.replica]
}

// keysOfMachine adds the keys that are being replaced.
func (c *content) keysOfMachine(m machine) (keys []ed25519.PublicKey) {
	if key := c.keyOfMachine(m); key != nil {
		keys = append(keys, key)
	}
	if m.replica == "" {
		keys = append(keys, c.Former[m.site]...)
	}
	return keys
}

func (c *content) list(m machine, key ed25519.PublicKey, generation uint64) {
	if m.replica != "" {
		c.Replicas.set(m, key)
		key = c.Replicas.of(m.site)[0]
	}
	c.Sites[m.site] = key
	if generation > 0 {
		if c.Generations == nil {
			c.Generations = map[string]uint64{}
		}
		c.Generations[m.folder()] = generation
	}
}
