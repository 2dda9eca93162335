package auth

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/match"
	"github.com/ferrymq/ferry/topology/password"
)

// users is one version of who may log in. It is replaced as a whole.
type users struct {
	byName    map[string]*user
	passwords []credentials // of those who have any
}

type user struct {
	credentials credentials
	role        Role
	vhosts      map[string]*patterns
}

// credentials are a user's passwords. There are two during a rotation.
type credentials []*credential

// find returns the credential with a hash, or nil.
func (all credentials) find(hash string) *credential {
	for _, each := range all {
		if each.hash == hash {
			return each
		}
	}
	return nil
}

type credential struct {
	hash string
	// verified is a keyed digest of the password that last matched, which spares the next login the slow hash.
	verified atomic.Pointer[digest]
}

// patterns are what a user may do in one vhost.
type patterns struct {
	names byAccess
	keys  map[string]byAccess // by topic exchange; one that is missing allows every key
	reply bool
}

type byAccess [3]*match.Permission

func (p *patterns) permit(user string) acl.Permit {
	permit := acl.Permit{User: user, MayReply: p.reply, Allows: func(access acl.Access, name string) bool { return p.names[access].Allows(name) }}
	if len(p.keys) > 0 {
		permit.AllowsKey = func(access acl.Access, exchange, key string) bool {
			keys, narrowed := p.keys[exchange]
			return !narrowed || keys[access].Allows(key)
		}
		permit.LimitsKeys = func(exchange string) bool {
			keys, narrowed := p.keys[exchange]
			return narrowed && !keys[acl.Write].AllowsAll()
		}
	}
	return permit
}

// compiler compiles each distinct pattern once.
type compiler map[string]*match.Permission

func (c compiler) compile(configure, write, read string) (compiled byAccess, err error) {
	for access, text := range [...]string{acl.Configure: configure, acl.Write: write, acl.Read: read} {
		if c[text] == nil {
			if c[text], err = match.ParsePermission(text); err != nil {
				return compiled, fmt.Errorf("the %v pattern: %w", acl.Access(access), err)
			}
		}
		compiled[access] = c[text]
	}
	return compiled, nil
}

// SetUsers replaces the users. Live connections get their new permissions, or are closed.
// If a user is faulty, nothing changes.
func (g *Gate) SetUsers(tx *store.Tx, list []topology.User) error {
	before, now := g.users.Load(), &users{byName: map[string]*user{}}
	compiled := compiler{}
	for _, each := range list {
		u, err := newUser(each, before.credentialsOf(each.Name), compiled)
		if err != nil {
			return fmt.Errorf("user %q: %w", each.Name, err)
		}
		if each.Name == "" || now.byName[each.Name] != nil {
			return fmt.Errorf("user %q: each user needs a name of its own", each.Name)
		}
		if now.byName[each.Name] = u; len(u.credentials) > 0 {
			now.passwords = append(now.passwords, u.credentials)
		}
	}
	g.users.Store(now)
	g.Review(tx)
	return nil
}

func (all *users) credentialsOf(name string) credentials {
	if u := all.byName[name]; u != nil {
		return u.credentials
	}
	return nil
}

// newUser keeps the earlier credentials that still hold, so that a new topology costs no login a slow hash.
func newUser(from topology.User, earlier credentials, compiled compiler) (u *user, err error) {
	u = &user{vhosts: map[string]*patterns{}}
	for _, hash := range from.PasswordHashes {
		if err := password.Check(hash); err != nil {
			return nil, fmt.Errorf("the password hash %w", err)
		}
		u.credentials = append(u.credentials, cmp.Or(earlier.find(hash), &credential{hash: hash}))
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
		granted := &patterns{keys: map[string]byAccess{}, reply: p.Reply}
		if granted.names, err = compiled.compile(p.Configure, p.Write, p.Read); err != nil {
			return nil, err
		}
		for _, topic := range p.Topics {
			if granted.keys[topic.Exchange], err = compiled.compile("", topic.Write, topic.Read); err != nil {
				return nil, err
			}
		}
		u.vhosts[p.Vhost] = granted
	}
	return u, nil
}
