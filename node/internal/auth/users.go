package auth

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/match"
	"github.com/ferrymq/ferry/topology/password"
)

// users is one version of who may log in. It is replaced as a whole.
type users struct {
	byName map[string]*user
	hashes []string
}

type user struct {
	hash   string
	role   Role
	vhosts map[string]*patterns
	// verified is a keyed digest of the password that last matched, which spares the next login the slow hash.
	verified *atomic.Pointer[digest]
}

// patterns are indexed by broker.Access.
type patterns [3]*match.Permission

func (p *patterns) allow(access broker.Access, name string) bool { return p[access].Allows(name) }

// SetUsers replaces the users. Live connections get their new permissions, or are closed.
// If a user is faulty, nothing changes. The caller finishes the broker's transaction.
func (g *Gate) SetUsers(tx *store.Tx, list []topology.User) error {
	before, now := g.users.Load(), &users{byName: map[string]*user{}}
	compiled := map[string]*match.Permission{}
	for _, each := range list {
		u, err := newUser(each, compiled)
		if err != nil {
			return fmt.Errorf("user %q: %w", each.Name, err)
		}
		if each.Name == "" || now.byName[each.Name] != nil {
			return fmt.Errorf("user %q: each user needs a name of its own", each.Name)
		}
		if old := before.byName[each.Name]; old != nil && old.hash == u.hash {
			u.verified = old.verified
		}
		if now.byName[each.Name] = u; u.hash != "" {
			now.hashes = append(now.hashes, u.hash)
		}
	}
	g.users.Store(now)
	g.Review(tx)
	return nil
}

func newUser(from topology.User, compiled map[string]*match.Permission) (u *user, err error) {
	u = &user{hash: from.PasswordHash, vhosts: map[string]*patterns{}, verified: new(atomic.Pointer[digest])}
	if err := password.Check(u.hash); err != nil && u.hash != "" {
		return nil, fmt.Errorf("the password hash %w", err)
	}
	for role := Client; role <= Admin; role++ {
		if role.String() == cmp.Or(from.Role, Client.String()) {
			u.role = role
		}
	}
	if u.role == Public {
		return nil, fmt.Errorf("there is no role %q", from.Role)
	}
	for _, p := range from.Permissions {
		u.vhosts[p.Vhost] = new(patterns)
		for access, text := range [...]string{broker.Configure: p.Configure, broker.Write: p.Write, broker.Read: p.Read} {
			if compiled[text] == nil {
				if compiled[text], err = match.ParsePermission(text); err != nil {
					return nil, fmt.Errorf("the %v pattern: %w", broker.Access(access), err)
				}
			}
			u.vhosts[p.Vhost][access] = compiled[text]
		}
	}
	return u, nil
}
