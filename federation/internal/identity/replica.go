package identity

import (
	"crypto/ed25519"
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/topology"
)

// A replica has a key of its own, and any of them speaks for the site. A version says which replica a key is, since
// the certificate cannot always: when a site grows, its machine becomes the first replica and keeps its certificate.

// machine is what has a folder and a key: a site, or one of its replicas.
type machine struct{ site, replica string }

func (m machine) folder() string {
	if m.replica == "" {
		return m.site
	}
	return topology.ReplicaFolder(m.site, m.replica)
}

func machines(sites ...topology.Site) (all []machine) {
	for _, site := range sites {
		if len(site.Replicas) == 0 {
			all = append(all, machine{site: site.Name})
		}
		for _, replica := range site.Replicas {
			all = append(all, machine{site.Name, replica.Name})
		}
	}
	return all
}

// replicaKeys holds keys by site, and then by replica.
type replicaKeys map[string]map[string]ed25519.PublicKey

func (r *replicaKeys) set(m machine, key ed25519.PublicKey) {
	if *r == nil {
		*r = replicaKeys{}
	}
	if (*r)[m.site] == nil {
		(*r)[m.site] = map[string]ed25519.PublicKey{}
	}
	(*r)[m.site][m.replica] = key
}

// of lists a site's keys in the order of their replicas' names.
func (r replicaKeys) of(site string) (keys []ed25519.PublicKey) {
	for _, name := range slices.Sorted(maps.Keys(r[site])) {
		keys = append(keys, r[site][name])
	}
	return keys
}

// ownKeys lists the key of each of a site's machines.
func (c *content) ownKeys(site string) []ed25519.PublicKey {
	if c.Replicas[site] == nil && c.Sites[site] != nil {
		return []ed25519.PublicKey{c.Sites[site]}
	}
	return c.Replicas.of(site)
}

// ReplicaOf names the replica that v lists under a key, or returns "".
func (v *Version) ReplicaOf(site string, key ed25519.PublicKey) string {
	for name, listed := range v.content.Replicas[site] {
		if key.Equal(listed) && !v.Revokes(key) {
			return name
		}
	}
	return ""
}

// lacking lists the machines that need a key. A site that has grown passes its own to its first replica.
func (r *roster) lacking(sites []topology.Site) (lacking []machine) {
	for _, site := range sites {
		for i, m := range machines(site) {
			single, replicas := r.Sites[m.site], r.Replicas[m.site]
			switch {
			case m.replica == "" && (single != nil || replicas != nil), replicas[m.replica] != nil:
			case i == 0 && single != nil && replicas == nil:
				r.Replicas.set(m, single)
			case slices.ContainsFunc(r.invitationsOf(m), func(i issued) bool { return !containsKey(r.Revoked, i.Key) }):
				// It makes its own key, and may have done so already.
			default:
				lacking = append(lacking, m)
			}
		}
	}
	return lacking
}

func (r *roster) add(m machine, key ed25519.PublicKey) {
	if m.replica == "" {
		r.Sites[m.site] = key
	} else {
		r.Replicas.set(m, key)
	}
}

// shrankTo reports whether a key was made for a replica, and has not been replaced since that became the whole site.
func (r *roster) shrankTo(site string, key ed25519.PublicKey) bool {
	return containsKey(r.Replicas.of(site), key) && !containsKey(r.Former[site], key)
}

// describeMachines lists the keys of a site's replicas in c, and returns the key to list for the site itself.
// It refuses a change that would leave the site's data behind.
func (o *Operator) describeMachines(c *content, site topology.Site, parent *Version) (ed25519.PublicKey, error) {
	before := parent.content.Replicas[site.Name]
	if len(site.Replicas) == 0 {
		if before != nil {
			return survivor(site, parent)
		}
		if key := o.keyOf(site.Name, parent); key != nil || o.roster.Replicas[site.Name] == nil {
			return key, nil
		}
		return o.roster.Replicas.of(site.Name)[0], nil // in a provisional version, where only a new site's key matters
	}
	kept := 0
	for _, m := range machines(site) {
		key := before[m.replica]
		if key != nil {
			kept++
		} else if key = o.roster.Replicas[m.site][m.replica]; key == nil {
			continue // it can join by invitation
		}
		c.Replicas.set(m, key)
	}
	if before != nil && kept <= len(before)/2 {
		return nil, fmt.Errorf("site %q would keep only %d of its %d replicas; replace them one at a time", site.Name, kept, len(before))
	}
	if single := parent.content.Sites[site.Name]; before == nil && single != nil {
		if err := inherit(c, site, single, parent); err != nil {
			return nil, err
		}
	}
	if c.Replicas[site.Name] == nil {
		return nil, nil
	}
	return c.Replicas.of(site.Name)[0], nil
}

// CheckMachines returns the error that signing a topology after v would give for a change of replicas, as far as that can
// be told without the operator's folder. Only that knows which replica a machine is to be if its site has shrunk before.
func (v *Version) CheckMachines(t *topology.Topology) error {
	for _, site := range t.Sites() {
		if v.content.Replicas[site.Name] == nil && (len(site.Replicas) == 0 || len(v.content.Retired) > 0) {
			continue
		}
		if _, err := new(Operator).describeMachines(&content{}, site, v); err != nil {
			return err
		}
	}
	return nil
}

// inherit makes the machine of a site that grows one of its replicas.
func inherit(c *content, site topology.Site, key ed25519.PublicKey, parent *Version) error {
	heir := max(0, slices.IndexFunc(site.Replicas, func(r topology.Replica) bool { return key.Equal(c.Replicas[site.Name][r.Name]) }))
	c.Replicas.set(machine{site.Name, site.Replicas[heir].Name}, key)
	was := declaredIn(parent, site.Name).Address
	if at := slices.Index(site.Addresses(), was); at >= 0 && at != heir {
		return fmt.Errorf("the machine that runs site %q now becomes its replica %s, but its address %s is given to %s; swap their addresses",
			site.Name, site.Replicas[heir].Name, was, site.Replicas[at].Name)
	}
	return nil
}

// survivor returns the key of the replica that a site shrinks to, which is the one at its new address.
func survivor(site topology.Site, parent *Version) (ed25519.PublicKey, error) {
	for _, replica := range declaredIn(parent, site.Name).Replicas {
		if replica.Address == site.Address {
			return parent.content.Replicas[site.Name][replica.Name], nil
		}
	}
	return nil, fmt.Errorf("site %q would lose all of its replicas; give it the address of the one that is to stay", site.Name)
}

// declaredIn works on a version whose topology has not been parsed.
func declaredIn(v *Version, name string) (site topology.Site) {
	if t, _ := topology.ParseSigned("", []byte(v.content.Source)); t != nil {
		site, _ = t.Site(name)
	}
	return site
}
