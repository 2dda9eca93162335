package identity

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Admissions holds verified admissions by site.
type Admissions map[string][]*Admission

// Has reports whether an admission of a site is among them.
func (all Admissions) Has(site string, signed []byte) bool {
	return slices.ContainsFunc(all[site], func(held *Admission) bool { return bytes.Equal(held.signed, signed) })
}

// Add reports whether an admission is new. A nil one is not.
func (all Admissions) Add(a *Admission) bool {
	if a == nil || all.Has(a.Site(), a.signed) {
		return false
	}
	all[a.Site()] = append(all[a.Site()], a)
	return true
}

// These bound the admissions that are kept for one invitation. Two are enough to show a conflict. Any member can sign a
// request that it has seen again and again, and must not crowd out the admissions of others, or of later invitations.
const (
	maxUses         = 8
	maxUsesByMember = 2
)

// HasRoomFor reports whether an admission that another machine offers may be kept.
func (all Admissions) HasRoomFor(a *Admission) bool {
	uses, byMember := 0, 0
	_, member := a.Member()
	for _, held := range all[a.Site()] {
		if !held.invitation.key.Equal(a.invitation.key) {
			continue
		}
		uses++
		if _, other := held.Member(); other.Equal(member) {
			byMember++
		}
	}
	return uses < maxUses && byMember < maxUsesByMember
}

// Keyring decides which keys speak for a site, from a version and the admissions made since. It reads no clock and
// ignores the order of the admissions, so sites that hold the same records agree.
//
// Of one machine's keys, only those of the newest generation count. If that leaves more than one, they conflict. A key that
// the version lists then goes on serving, and the others wait until the operator has revoked all but one.
type Keyring struct {
	Version    *Version
	Admissions Admissions
	// Strays are revocations that the version lacks.
	Strays Revocations
}

// Fingerprint is how people tell keys apart.
func Fingerprint(key ed25519.PublicKey) string {
	sum := sha256.Sum256(key)
	return hex.EncodeToString(sum[:8])
}

func (k Keyring) revoked(key ed25519.PublicKey) bool {
	return k.Version.Revokes(key) || k.Strays.Has(key)
}

// vouches reports whether an admission still proves its key. One that no version has taken over falls with its
// invitation, with the operator's key that signed that, and with the member that took it.
func (k Keyring) vouches(a *Admission) bool {
	c := &k.Version.content
	switch {
	case k.revoked(a.Key):
		return false
	case containsKey(k.Version.KeysOf(a.Site()), a.Key) || containsKey(c.Retired, a.Key):
		return true
	case k.revoked(a.invitation.key) || !a.invitation.issuer.extends(c.lineage):
		return false
	case a.memberAdmission != nil:
		return k.vouches(a.memberAdmission)
	}
	_, member := a.Member()
	return !k.revoked(member) && k.Version.Recognises(a.memberCertificate)
}

// contenders are the keys of a machine's newest generation.
type contenders struct {
	listed     []ed25519.PublicKey
	admitted   []*Admission // one for each key that the version does not list
	generation uint64
}

func (k Keyring) contenders(m machine) contenders {
	v := k.Version
	c := contenders{listed: slices.DeleteFunc(v.content.keysOfMachine(m), k.revoked), generation: v.content.Generations[m.folder()]}
	for _, a := range k.Admissions[m.site] {
		if a.invitation.machine != m || a.invitation.generation < c.generation ||
			containsKey(v.KeysOf(m.site), a.Key) || containsKey(v.content.Retired, a.Key) || !k.vouches(a) {
			continue
		}
		if a.invitation.generation > c.generation {
			c = contenders{generation: a.invitation.generation}
		}
		if c.admissionOf(a.Key) == nil {
			c.admitted = append(c.admitted, a)
		}
	}
	return c
}

func (c contenders) admissionOf(key ed25519.PublicKey) *Admission {
	if at := slices.IndexFunc(c.admitted, func(a *Admission) bool { return a.Key.Equal(key) }); at >= 0 {
		return c.admitted[at]
	}
	return nil
}

// newcomer is the admission that is in force, or nil.
func (c contenders) newcomer() *Admission {
	if len(c.listed) == 0 && len(c.admitted) == 1 {
		return c.admitted[0]
	}
	return nil
}

func (c contenders) serving() []ed25519.PublicKey {
	if a := c.newcomer(); a != nil {
		return []ed25519.PublicKey{a.Key}
	}
	return c.listed
}

func (c contenders) conflict() bool { return len(c.admitted) > 0 && c.newcomer() == nil }

func (k Keyring) machinesOf(site string) []machine {
	if declared, ok := k.Version.Topology.Site(site); ok && declared.Name == site && !k.Version.Provisional() {
		return machines(declared)
	}
	return nil
}

// KeysOf lists the keys that speak for a site now, each machine's newest first.
func (k Keyring) KeysOf(site string) (keys []ed25519.PublicKey) {
	if len(k.Admissions[site]) == 0 && !k.Version.Provisional() {
		return slices.DeleteFunc(k.Version.KeysOf(site), k.revoked)
	}
	for _, m := range k.machinesOf(site) {
		keys = append(keys, k.contenders(m).serving()...)
	}
	return keys
}

// Admits reports whether a key speaks for a site now.
func (k Keyring) Admits(site string, key ed25519.PublicKey) bool {
	return containsKey(k.KeysOf(site), key)
}

// ReplicaOf names the replica that a key speaks for now, or returns "".
func (k Keyring) ReplicaOf(site string, key ed25519.PublicKey) string {
	for _, m := range k.machinesOf(site) {
		if containsKey(k.contenders(m).serving(), key) {
			return m.replica
		}
	}
	return ""
}

// Conflicts describes each machine of a site that has joined with more than one key.
func (k Keyring) Conflicts(site string) (conflicts []string) {
	if len(k.Admissions[site]) == 0 {
		return nil
	}
	for _, m := range k.machinesOf(site) {
		c := k.contenders(m)
		if !c.conflict() {
			continue
		}
		var keys []string
		for _, a := range c.admitted {
			member, _ := a.Member()
			keys = append(keys, fmt.Sprintf("%s (admitted by %s at %s)", Fingerprint(a.Key), member, a.At.Format(time.RFC3339)))
		}
		slices.Sort(keys)
		if len(c.listed) > 0 {
			keys = append(keys, Fingerprint(c.listed[0])+" (in the topology, and still serving)")
		}
		conflicts = append(conflicts, fmt.Sprintf("more than one machine has joined as %s, with the keys %s; choose one with `ferry revoke %[1]s --keep KEY`",
			m.folder(), strings.Join(keys, " and ")))
	}
	return conflicts
}

// Objection says why admissions keep a key from serving, or is empty if they have no bearing on it.
func (k Keyring) Objection(site string, key ed25519.PublicKey) string {
	if len(k.Admissions[site]) == 0 || k.Admits(site, key) || containsKey(k.Version.content.Retired, key) {
		return ""
	}
	for _, m := range k.machinesOf(site) {
		c := k.contenders(m)
		own := slices.DeleteFunc(slices.Clone(k.Admissions[site]), func(a *Admission) bool { return a.invitation.machine != m || !a.Key.Equal(key) })
		switch {
		case c.admissionOf(key) != nil:
			return fmt.Sprintf("more than one machine has joined as %s, and the one with the key %s waits for the operator to choose", m.folder(), Fingerprint(key))
		case containsKey(k.Version.content.keysOfMachine(m), key) || slices.ContainsFunc(own, k.vouches):
			return fmt.Sprintf("%s has moved to another machine, and its key %s is shut out", m.folder(), Fingerprint(key))
		case len(own) > 0:
			return fmt.Sprintf("the invitation of %s is revoked, or a key that vouched for it is; join again with a new one", m.folder())
		}
	}
	return ""
}

// Consider says why a member must refuse a request now. If the request repeats one that was granted, it returns that admission.
func (k Keyring) Consider(r *Request, now time.Time) (earlier *Admission, err error) {
	i, name := &r.invitation, r.invitation.machine.folder()
	if !slices.Contains(k.machinesOf(i.machine.site), i.machine) {
		return nil, fmt.Errorf("topology version %d does not declare %s; run `ferry apply` with a file that does", k.Version.Number, name)
	}
	used := false
	for _, a := range k.Admissions[i.machine.site] {
		if a.Key.Equal(r.Key) && k.vouches(a) && k.Admits(a.Site(), a.Key) {
			return a, nil
		}
		used = used || a.invitation.key.Equal(i.key) && !a.Key.Equal(r.Key)
	}
	c := k.contenders(i.machine)
	switch {
	case used:
		return nil, fmt.Errorf("the invitation has been used already; to move %s to this machine, ask for one made with --replace", name)
	case k.revoked(i.key) || k.revoked(r.Key):
		return nil, errors.New("the invitation has been revoked; ask for a new one")
	case !i.issuer.extends(k.Version.content.lineage):
		return nil, errors.New("the operator's key has been replaced since the invitation was made; ask for a new one")
	case now.After(i.expires):
		return nil, fmt.Errorf("the invitation expired at %s, and it is now %s here; ask for a new one", i.expires.Format(time.RFC3339), now.UTC().Format(time.RFC3339))
	case i.generation < c.generation || i.generation == c.generation && len(c.listed)+len(c.admitted) > 0:
		return nil, fmt.Errorf("%s has joined already; to move it to this machine, ask for an invitation made with --replace", name)
	}
	return nil, nil
}
