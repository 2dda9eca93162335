package broker

import (
	"encoding/hex"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// A binding outlasts its maker's permission, because other users may depend on it. So a vhost
// remembers who asked for each binding, and keeps a user who may no longer read the source away
// from all that the binding feeds. The queue's other users notice nothing.

const (
	binderPrefix = "broker/binder/"
	// maxBinders bounds the users of one binding. Later ones only share what the others have made.
	maxBinders = 10_000
)

// binders says which users have asked for which bindings, those of shared subscriptions included.
type binders struct {
	vhost     string
	ofBinding map[*binding]map[string]struct{}
	ofUser    map[string]map[*exchange]map[*binding]struct{} // by source, since most permissions ask about that alone
}

func (all *binders) key(b *binding, user string) string {
	sum := records.DigestOf(string(message.AppendNames(nil, all.vhost, b.Identity, user)))
	return binderPrefix + hex.EncodeToString(sum[:])
}

// note records a user's request. An exclusive queue needs no record, since its binding goes with the permission.
func (all *binders) note(tx *store.Tx, b *binding, user string) {
	if user == "" || b.Queue != nil && b.Queue.Spec.Exclusive || !all.add(b, user) {
		return
	}
	if b.Queue == nil || b.Queue.Durable() {
		tx.Put(all.key(b, user), props.AppendTable(nil, props.Table{
			{Name: "vhost", Value: all.vhost}, {Name: "source", Value: b.Spec.Source},
			{Name: "binding", Value: []byte(b.Identity)}, {Name: "user", Value: user},
		}))
	}
}

func (all *binders) add(b *binding, user string) (isNew bool) {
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

func (all *binders) forget(tx *store.Tx, b *binding) {
	for user := range all.ofBinding[b] {
		tx.Delete(all.key(b, user))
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

// loadBinders comes after the bindings, and drops the records of those that did not last.
func (b *Broker) loadBinders(tx *store.Tx) error {
	for _, key := range tx.Keys(binderPrefix) {
		t, err := records.ReadTable(tx, key)
		if err != nil {
			return err
		}
		var found *binding
		if host := b.vhosts[t.Text("vhost")]; host != nil && host.table.Exchanges[t.Text("source")] != nil {
			found = host.table.Exchanges[t.Text("source")].Outgoing[string(routing.ValueOf(props.Given[[]byte](t, "binding")))]
		}
		if found == nil {
			tx.Delete(key)
		} else {
			b.vhosts[t.Text("vhost")].binders.add(found, t.Text("user"))
		}
	}
	return nil
}

// revokedBindings are those that a client's user has made from something that it may no longer read. Most clients have none.
type revokedBindings []*binding

func (c *rights) findRevoked() (revoked revokedBindings) {
	if c.permit.Allows == nil {
		return nil
	}
	for source, bindings := range c.vhost.binders.ofUser[c.permit.User] {
		readable := c.allowed(Read, source.Spec.Name)
		if readable && c.permit.AllowsKey == nil {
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
	queue    *Queue
	exchange *exchange
}

// refuse says why a destination is closed to the user, if one of the bindings leads there.
// Those that the topology declares too are the operator's choice.
func (revoked revokedBindings) refuse(v *vhost, user, kind, name string, wanted destination) error {
	if len(revoked) == 0 {
		return nil
	}
	seen := map[destination]bool{{}: true}
	for _, each := range revoked {
		if !each.Declared && each.Source.Outgoing[each.Identity] == each && (destination{each.Queue, each.Exchange}).leadsTo(v, wanted, seen) {
			return errs.Newf(errs.AccessRefused, "read access to %s '%s' in vhost '%s' refused for user '%s', who bound '%s' to exchange '%s' with key '%s' "+
				"and may no longer read that; another user must remove the binding", kind, name, v.name, user, each.Spec.Target, each.Spec.Source, each.Spec.Key)
		}
	}
	return nil
}

// leadsTo follows bindings, alternate exchanges and dead letters, and skips what it has seen before.
func (start destination) leadsTo(v *vhost, wanted destination, seen map[destination]bool) bool {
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
			pending = append(pending, destination{exchange: v.table.Exchanges[at.exchange.Spec.Alternate]})
		case at.queue.Spec.DeadLetter == nil:
		case *at.queue.Spec.DeadLetter == "":
			pending = append(pending, destination{queue: v.queues[routing.ValueOf(at.queue.Spec.DeadLetterKey)]})
		default:
			pending = append(pending, destination{exchange: v.table.Exchanges[*at.queue.Spec.DeadLetter]})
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
