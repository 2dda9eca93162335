package identity

import (
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// Each change of keys is written to the operator's folder first, and then takes
// effect with the next version signed from there. So any later apply finishes one that was interrupted.

// ReplaceKey gives the operator a new key, which the old one signs. The old one is not kept.
func (o *Operator) ReplaceKey(current []byte) error {
	if _, err := o.parent(current); err != nil {
		return err
	}
	if o.lineage.generation() == maxHandovers {
		return fmt.Errorf("the operator's key can be replaced %d times; make a new network with `ferry init`", maxHandovers)
	}
	public, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	encoded, err := encodeKey(key)
	if err != nil {
		return err
	}
	next := o.lineage.handedTo(public, o.key)
	encoded = append(encoded, pem.EncodeToMemory(&pem.Block{Type: lineageBlock, Bytes: next.encode()})...)
	for _, former := range o.sealingKeys() {
		encoded = append(encoded, encodeSealingKey(former)...)
	}
	if err := replaceFile(o.dir, operatorKeyFile, encoded); err != nil {
		return err
	}
	o.key, o.lineage, o.formerSealingKeys = key, next, o.sealingKeys()
	return nil
}

// ReplaceSiteKey writes a site's new identity to the folder out, and returns the version that
// follows current and lists it. The site's old key serves too, until RevokeSite ends that.
func (o *Operator) ReplaceSiteKey(site string, current []byte, out string) (signed []byte, err error) {
	parent, err := o.parentListing(site, current)
	if err != nil {
		return nil, err
	}
	if parent.content.Replicas[site] != nil {
		return nil, fmt.Errorf("site %q is replicated; replace a replica's key with `ferry invite %s.REPLICA --replace`", site, site)
	}
	if !vacant(out) {
		return nil, fmt.Errorf("%s is not empty; name a new folder, and copy its files to the site afterwards", out)
	}
	public, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	next := *o
	next.roster.Sites, next.roster.Former = maps.Clone(o.roster.Sites), map[string][]ed25519.PublicKey{}
	maps.Copy(next.roster.Former, o.roster.Former)
	next.roster.Sites[site], next.roster.Former[site] = public, o.keysOf(site, parent)
	if signed, err = next.Sign(parent.Topology, current); err != nil {
		return nil, err
	}
	if err := next.writeSite(out, machine{site: site}, key, signed); err != nil {
		return nil, err
	}
	if err := next.saveRoster(); err != nil {
		return nil, err
	}
	*o = next
	return signed, nil
}

// RevokeSite bars every key and invitation of a site, or only the keys that have been replaced.
func (o *Operator) RevokeSite(site string, current []byte, onlyFormer bool) error {
	parent, err := o.parent(current)
	if err != nil {
		return err
	}
	keys := o.keysOf(site, parent)
	if !onlyFormer {
		keys = union(keys, o.invitationKeys(site))
	}
	if len(keys) == 0 {
		return fmt.Errorf("the network has never had a key for a site %q", site)
	}
	if onlyFormer {
		newest := []ed25519.PublicKey{o.keyOf(site, parent)}
		if parent.content.Replicas[site] != nil {
			newest = parent.content.ownKeys(site)
		}
		if keys = slices.DeleteFunc(keys, func(key ed25519.PublicKey) bool { return containsKey(newest, key) }); len(keys) == 0 {
			return fmt.Errorf("site %q has only one key; `ferry rekey %s --out FOLDER` makes another", site, site)
		}
	}
	o.roster.Revoked = union(o.roster.Revoked, keys)
	return o.saveRoster()
}

func (o *Operator) parentListing(site string, current []byte) (*Version, error) {
	parent, err := o.parsedParent(current)
	if err != nil {
		return nil, err
	}
	if _, declared := parent.Topology.Site(site); !declared {
		return nil, fmt.Errorf("topology version %d has no site %q", parent.Number, site)
	}
	return parent, nil
}

// keysOf lists every key of a site that the folder or a version knows.
func (o *Operator) keysOf(site string, v *Version) []ed25519.PublicKey {
	keys := union(v.KeysOf(site), o.roster.Former[site])
	if own := o.roster.Sites[site]; own != nil {
		keys = union(keys, []ed25519.PublicKey{own})
	}
	return union(keys, o.roster.Replicas.of(site))
}

// keyOf is the folder's key for a site, unless the folder is a copy that has missed its making or its replacement.
func (o *Operator) keyOf(site string, parent *Version) ed25519.PublicKey {
	own, listed := o.roster.Sites[site], parent.content.Sites[site]
	if listed != nil && (own == nil || parent.Revokes(own) || containsKey(parent.content.Former[site], own) || o.roster.shrankTo(site, listed)) {
		return listed
	}
	return own
}

func union(keys, more []ed25519.PublicKey) []ed25519.PublicKey {
	keys = slices.Clone(keys)
	for _, key := range more {
		if !containsKey(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// replaceFile changes a private file in one step.
func replaceFile(dir, name string, data []byte) error {
	draft := "." + name + ".new"
	if err := writeFiles(dir, map[string][]byte{draft: data}); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(dir, draft), filepath.Join(dir, name)); err != nil {
		return err
	}
	return syncFolder(dir)
}
