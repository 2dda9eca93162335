package identity

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/topology"
)

const groupKeyBytes = 16

// secrets are a version's password hashes, for which its source has only marks. Hashes that the same sites need form a
// group, which is encrypted once under a key of its own. Each reader has a box with the keys of its groups.
type secrets struct {
	// Digest changes with any hash, and is keyed so that it cannot test a guess.
	Digest string   `json:"digest,omitempty"`
	Groups [][]byte `json:"groups,omitempty"`
	// Boxes hold, for each group: its index (2) | its key (16).
	Boxes [][]byte `json:"boxes,omitempty"`
}

// sealingKey opens the operator's box. It is not the signing key, so that it can be kept when that is replaced.
func (o *Operator) sealingKey() ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(derive(o.key, "ferry sealing key"))
}

// nextSealingKey is the key that a machine's next token carries. Every version has a box for it, since a token is made
// without a new version. It changes once a version lists the key that joined, or revokes the invitation, so old tokens open nothing new.
func (o *Operator) nextSealingKey(m machine, c *content) ed25519.PrivateKey {
	revoked := 0
	for _, i := range o.roster.invitationsOf(m) {
		if containsKey(o.roster.Revoked, i.Key) || c.Revoked.Has(i.Key) {
			revoked++
		}
	}
	return ed25519.NewKeyFromSeed(derive(o.key, fmt.Sprintf("ferry token's sealing key %q %x %d", m.folder(), c.keyOfMachine(m), revoked)))
}

// readers lists the keys that may read a site's hashes.
func (o *Operator) readers(c *content, site topology.Site) (keys []ed25519.PublicKey) {
	for _, m := range machines(site) {
		listed, generation := slices.DeleteFunc(c.keysOfMachine(m), c.Revoked.Has), c.Generations[m.folder()]
		keys = append(append(keys, listed...), publicOf(o.nextSealingKey(m, c)))
		for _, i := range o.roster.invitationsOf(m) {
			// Even one that has expired may have been used where this node has not heard of it.
			if !c.Revoked.Has(i.Key) && (i.Generation > generation || i.Generation == generation && len(listed) == 0) {
				keys = append(keys, i.SealingKey)
			}
		}
	}
	return union(nil, keys)
}

// sealHashes gives c the source of t without its hashes, and seals them for the sites that need them.
func (o *Operator) sealHashes(c *content, t *topology.Topology, parent *Version) error {
	t, err := t.Reveal(parent.content.Secrets.open(o.sealingKeys()))
	if err != nil {
		return err
	}
	source, hashes := topology.RedactSource(t.Source())
	c.Source, c.Secrets = string(source), &secrets{}
	if len(hashes) == 0 {
		return nil
	}
	sites, audiences := t.Sites(), map[string][]byte{} // by hash, a bit for each site
	for _, hash := range hashes {
		audiences[hash] = make([]byte, len(sites)/8+1)
	}
	for i, site := range sites {
		for _, user := range t.Users(site.Name) {
			for _, hash := range user.PasswordHashes {
				audiences[hash][i/8] |= 1 << (i % 8)
			}
		}
	}
	groups := map[string]map[string]string{} // by audience
	for mark, hash := range hashes {
		audience := string(audiences[hash])
		if groups[audience] == nil {
			groups[audience] = map[string]string{}
		}
		groups[audience][mark] = hash
	}
	all, bySite := []byte(nil), make([][]byte, len(sites))
	for index, audience := range slices.Sorted(maps.Keys(groups)) {
		entry := c.Secrets.addGroup(index, groups[audience])
		all = append(all, entry...)
		for i := range sites {
			if audience[i/8]&(1<<(i%8)) != 0 {
				bySite[i] = append(bySite[i], entry...)
			}
		}
	}
	encoded, _ := json.Marshal(hashes) // plain values cannot fail
	c.Secrets.Digest = shortHash(hex.EncodeToString(derive(o.key, fmt.Sprintf("ferry hashes %x", sha256.Sum256(encoded)))))
	if err := c.Secrets.addBoxes(all, publicOf(o.sealingKey())); err != nil {
		return err
	}
	for i, site := range sites {
		if err := c.Secrets.addBoxes(bySite[i], o.readers(c, site)...); err != nil {
			return fmt.Errorf("seal the password hashes of site %q: %w", site.Name, err)
		}
	}
	return nil
}

func groupCipher(key []byte) cipher.AEAD {
	block, _ := aes.NewCipher(key) // the key's size is fixed
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// addGroup returns what a box holds for the group.
func (s *secrets) addGroup(index int, hashes map[string]string) []byte {
	entry := append([]byte{byte(index >> 8), byte(index)}, make([]byte, groupKeyBytes)...)
	_, _ = rand.Read(entry[2:])        // it cannot fail
	encoded, _ := json.Marshal(hashes) // nor can plain values
	s.Groups = append(s.Groups, groupCipher(entry[2:]).Seal(nil, nil, encoded, nil))
	return entry
}

func (s *secrets) addBoxes(entries []byte, readers ...ed25519.PublicKey) error {
	if len(entries) == 0 {
		return nil
	}
	for _, reader := range readers {
		box, err := sealBox(reader, entries)
		if err != nil {
			return err
		}
		s.Boxes = append(s.Boxes, box)
	}
	return nil
}

// open returns, by their marks, the hashes that any of the keys can read.
func (s *secrets) open(keys []ed25519.PrivateKey) map[string]string {
	hashes := map[string]string{}
	if s == nil {
		return hashes
	}
	for _, key := range keys {
		for _, box := range s.Boxes {
			for entries := bytes.NewBuffer(openBox(key, box)); entries.Len() >= 2+groupKeyBytes; {
				entry := entries.Next(2 + groupKeyBytes)
				if index := int(entry[0])<<8 | int(entry[1]); index < len(s.Groups) {
					encoded, _ := groupCipher(entry[2:]).Open(nil, nil, s.Groups[index], nil)
					_ = json.Unmarshal(encoded, &hashes) // callers report the marks that stay unopened
				}
			}
		}
	}
	return hashes
}

func (o *Operator) sealingKeys() []ed25519.PrivateKey {
	return append([]ed25519.PrivateKey{o.sealingKey()}, o.formerSealingKeys...)
}

// Reveal returns the topology of one of this network's versions with its password hashes, so that it can be signed again.
func (o *Operator) Reveal(signed []byte) (*topology.Topology, error) {
	v, err := openVersion(signed, lineage{Operator: o.lineage.founder()})
	if err != nil {
		return nil, err
	}
	return v.Topology.Reveal(v.content.Secrets.open(o.sealingKeys()))
}

// openedHashes saves a site from decrypting again for each status report.
type openedHashes struct {
	version *Version
	hashes  map[string]string
}

// Users returns who may log in at this site under v. Those named in sealed have hashes that
// none of the site's keys opens, and so come with no password.
func (s *Site) Users(v *Version) (users []topology.User, sealed []string) {
	opened := s.opened.Load()
	if opened == nil || opened.version != v {
		opened = &openedHashes{v, v.content.Secrets.open(append([]ed25519.PrivateKey{s.key}, s.sealingKeys...))}
		s.opened.Store(opened)
	}
	users = v.Topology.Users(s.Name)
	for i := range users {
		if !users[i].Reveal(opened.hashes) {
			sealed = append(sealed, users[i].Name)
		}
	}
	return users, sealed
}
