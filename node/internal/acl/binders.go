package acl

import (
	"encoding/hex"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// A binding outlasts its maker's permission, because other users may depend on it. So the node
// remembers who asked for each binding, and keeps a user who may no longer read the source away
// from all that the binding feeds. The queue's other users notice nothing.

const (
	binderPrefix = "broker/binder/"
	// maxBinders bounds the users of one binding. Later ones only share what the others have made.
	maxBinders = 10_000
)

// Binders says which users have asked for which bindings, those of shared subscriptions included. The zero value is empty.
type Binders struct {
	ofBinding map[*vhosts.Binding]map[binder]struct{}
	ofUser    map[binder]map[*vhosts.Exchange]map[*vhosts.Binding]struct{} // by source, since most permissions ask about that alone
	leaks     map[string][]Leak                                            // at other sites, by user
}

// binder is a user in one vhost.
type binder struct {
	vhost *vhosts.Vhost
	user  string
}

func (who binder) key(b *vhosts.Binding) string {
	sum := records.DigestOf(string(message.AppendNames(nil, who.vhost.Name, b.Identity, who.user)))
	return binderPrefix + hex.EncodeToString(sum[:])
}

// Note records a user's request. An exclusive queue needs no record, since its binding goes with the permission.
func (all *Binders) Note(tx *store.Tx, v *vhosts.Vhost, b *vhosts.Binding, user string) {
	who := binder{v, user}
	if user == "" || b.Queue != nil && b.Queue.Spec.Exclusive || !all.add(b, who) {
		return
	}
	if b.Queue == nil || b.Queue.Durable() {
		tx.Put(who.key(b), props.AppendTable(nil, props.Table{
			{Name: "vhost", Value: v.Name}, {Name: "source", Value: b.Spec.Source},
			{Name: "binding", Value: []byte(b.Identity)}, {Name: "user", Value: user},
		}))
	}
}

func (all *Binders) add(b *vhosts.Binding, user binder) (isNew bool) {
	users, sources := all.ofBinding[b], all.ofUser[user]
	if _, known := users[user]; known || len(users) >= maxBinders {
		return false
	}
	bindings := sources[b.Source]
	put(&users, user, struct{}{})
	put(&all.ofBinding, b, users)
	put(&bindings, b, struct{}{})
	put(&sources, b.Source, bindings)
	put(&all.ofUser, user, sources)
	return true
}

// Forget is for a binding that clients no longer have a claim on.
func (all *Binders) Forget(tx *store.Tx, b *vhosts.Binding) {
	for user := range all.ofBinding[b] {
		tx.Delete(user.key(b))
		sources := all.ofUser[user]
		if delete(sources[b.Source], b); len(sources[b.Source]) == 0 {
			delete(sources, b.Source)
		}
		if len(sources) == 0 {
			delete(all.ofUser, user)
		}
	}
	delete(all.ofBinding, b)
}

// Load comes after the bindings, and drops the records of those that did not last.
func (all *Binders) Load(tx *store.Tx, set *vhosts.Set) error {
	for _, key := range tx.Keys(binderPrefix) {
		t, err := records.ReadTable(tx, key)
		if err != nil {
			return err
		}
		var found *vhosts.Binding
		host := set.Find(t.Text("vhost"))
		if host != nil && host.Table.Exchanges[t.Text("source")] != nil {
			found = host.Table.Exchanges[t.Text("source")].Outgoing[string(routing.ValueOf(props.Given[[]byte](t, "binding")))]
		}
		if found == nil {
			tx.Delete(key)
		} else {
			all.add(found, binder{host, t.Text("user")})
		}
	}
	return nil
}

// revokedBindings are those that a client's user has made from something that it may no longer read. Most clients have none.
type revokedBindings []*vhosts.Binding

func (c *Rights) findRevoked() (revoked revokedBindings) {
	if c.Permit.Allows == nil {
		return nil
	}
	for source, bindings := range c.binders.ofUser[binder{c.vhost, c.Permit.User}] {
		readable := c.allowed(Read, source.Spec.Name)
		if readable && c.Permit.AllowsKey == nil {
			continue
		}
		for each := range bindings {
			if !readable || c.mayUseKey(Read, source.Spec.Name, each.Spec.Key) != nil {
				revoked = append(revoked, each)
			}
		}
	}
	return revoked
}

// destination is a queue or an exchange.
type destination struct {
	queue    *vhosts.Queue
	exchange *vhosts.Exchange
}

// refuse says why a destination is closed to the user, if one of the bindings leads there.
// Those that the topology declares too are the operator's choice.
func (revoked revokedBindings) refuse(v *vhosts.Vhost, user, kind, name string, wanted destination) error {
	if len(revoked) == 0 {
		return nil
	}
	seen := map[destination]bool{{}: true}
	for _, each := range revoked {
		if !each.Declared && each.Source.Outgoing[each.Identity] == each && (destination{each.Queue, each.Exchange}).leadsTo(v, wanted, seen) {
			return errs.Newf(errs.AccessRefused, "read access to %s '%s' in vhost '%s' refused for user '%s', who bound '%s' to exchange '%s' with key '%s' "+
				"and may no longer read that; another user must remove the binding", kind, name, v.Name, user, each.Spec.Target, each.Spec.Source, each.Spec.Key)
		}
	}
	return nil
}

// leadsTo follows bindings, alternate exchanges and dead letters, and skips what it has seen before.
func (start destination) leadsTo(v *vhosts.Vhost, wanted destination, seen map[destination]bool) bool {
	for pending := []destination{start}; len(pending) > 0; pending = pending[1:] {
		at := pending[0]
		if seen[at] {
			continue
		}
		switch seen[at] = true; {
		case at == wanted:
			return true
		case at.exchange != nil:
			for _, each := range at.exchange.Outgoing {
				pending = append(pending, destination{each.Queue, each.Exchange})
			}
			pending = append(pending, destination{exchange: v.Table.Exchanges[at.exchange.Spec.Alternate]})
		case at.queue.Spec.DeadLetter == nil:
		case *at.queue.Spec.DeadLetter == "":
			pending = append(pending, destination{queue: v.Queues[routing.ValueOf(at.queue.Spec.DeadLetterKey)]})
		default:
			pending = append(pending, destination{exchange: v.Table.Exchanges[*at.queue.Spec.DeadLetter]})
		}
	}
	return false
}

// put makes the map if need be.
func put[K comparable, V any](into *map[K]V, key K, value V) {
	if *into == nil {
		*into = map[K]V{}
	}
	(*into)[key] = value
}
