package acl

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/store"
)

// Leak is a queue or an exchange that a user's binding feeds from an exchange which that user may no longer read.
// If other sites share the target, they must keep the user away from it too.
type Leak struct {
	Vhost, User, Source string
	Target              string
	ToExchange          bool
	Site                string // where the binding is, if that is another site
}

// Leaks lists, in order, those of this site's bindings. It asks permits about the users that it knows, and skips the rest.
func (all *Binders) Leaks(_ *store.Tx, knows func(user string) bool, permits Permits) (leaks []Leak) {
	for who := range all.ofUser {
		host, user := who.vhost, who.user
		if !knows(user) {
			continue
		}
		fed := map[string]map[destination]bool{}
		for _, each := range all.Rights(host, permits(user, host.Name, nil)).revoked {
			if source := each.Spec.Source; !each.Declared {
				if fed[source] == nil {
					fed[source] = map[destination]bool{{}: true}
				}
				destination{each.Queue, each.Exchange}.leadsTo(host, destination{}, fed[source])
			}
		}
		for source, targets := range fed {
			for target := range targets {
				if target.queue != nil {
					leaks = append(leaks, Leak{Vhost: host.Name, User: user, Source: source, Target: target.queue.SharedName()})
				} else if target.exchange != nil {
					leaks = append(leaks, Leak{Vhost: host.Name, User: user, Source: source, Target: target.exchange.Spec.Name, ToExchange: true})
				}
			}
		}
	}
	slices.SortFunc(leaks, func(x, y Leak) int {
		return cmp.Or(cmp.Compare(x.Vhost, y.Vhost), cmp.Compare(x.User, y.User), cmp.Compare(x.Source, y.Source), cmp.Compare(x.Target, y.Target))
	})
	return leaks
}

// SetLeaksElsewhere replaces what other sites have reported. Running consumers meet it when their permit is next set.
func (all *Binders) SetLeaksElsewhere(_ *store.Tx, leaks []Leak) {
	all.leaks = map[string][]Leak{}
	for _, each := range leaks {
		all.leaks[each.User] = append(all.leaks[each.User], each)
	}
}

// refuseFed says why a destination is closed to the user, if a binding of theirs here or at another site leads there.
// One who may read the source at this site has only moved, and is not refused.
func (c *Rights) refuseFed(kind, name string, wanted destination) error {
	if err := c.revoked.refuse(c.vhost, c.Permit.User, kind, name, wanted); err != nil {
		return err
	}
	for _, each := range c.binders.leaks[c.Permit.User] {
		start := destination{queue: c.vhost.LookUp(each.Target)}
		if each.ToExchange {
			start = destination{exchange: c.vhost.Table.Exchanges[each.Target]}
		}
		if each.Vhost == c.vhost.Name && !c.allowed(Read, each.Source) && start.leadsTo(c.vhost, wanted, map[destination]bool{{}: true}) {
			return errs.Newf(errs.AccessRefused, "read access to %s '%s' in vhost '%s' refused for user '%s', whose binding at %s feeds it from exchange '%s' "+
				"and who may no longer read that; another user must remove the binding", kind, name, each.Vhost, each.User, each.Site, each.Source)
		}
	}
	return nil
}
