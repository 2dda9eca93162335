package bridge

import (
	"bytes"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// A user who has lost the right to read an exchange must not read it at another site, through a shared queue, a subscription
// or a federated exchange that their old binding feeds. So a site tells its partners of such leaks. Most sites never have any.
const (
	toldLeaksPrefix  = "bridge/leaks-told/"
	heardLeaksPrefix = "bridge/leaks-heard/"
)

// Users is the site's logins, as the bridge needs them.
type Users interface {
	// PermitOf is what a user may do now.
	PermitOf(user, vhost string, grant []byte) broker.Permit
	// Review judges every connected client again.
	Review(tx *store.Tx)
}

type leaks struct {
	b     *Bridge
	users Users
	any   bool // only then can a change of bindings matter, since a new binding's maker has the permission
	stale bool
}

// UsersChanged follows each topology, once its users are in force.
func (b *Bridge) UsersChanged(tx *store.Tx, users Users) {
	b.leaks.users, b.leaks.stale = users, true
	b.leaks.enforce(tx)
	b.rouse()
}

func (l *leaks) bindingsChanged() {
	if l.any {
		l.stale = true
		l.b.rouse()
	}
}

// repeat has a site told again, even if there is nothing to tell: this one may have been restored, and have forgotten what it said.
func (l *leaks) repeat(tx *store.Tx, site string) {
	tx.Put(toldLeaksPrefix+site, []byte{0})
	l.stale = true
	l.b.rouse()
}

// shares reports whether what enters a leak's target at one site can reach another.
func (l *leaks) shares(from, to string, leak broker.Leak) bool {
	b, target := l.b, resource{leak.Vhost, leak.Target}
	if leak.ToExchange {
		spread := b.view(from).spreads[target]
		return spread != nil && reaches(spread.Legs(), to)
	}
	if _, ok := routing.SubscriptionOf(leak.Target); ok { // its claim may not have come yet
		return slices.Contains(b.view(from).vhosts, leak.Vhost) && slices.Contains(b.view(to).vhosts, leak.Vhost)
	}
	p := b.pool(target)
	return p != nil && takesPart(&p.SharedQueue, from) && takesPart(&p.SharedQueue, to)
}

// announce tells each partner the leaks that concern it, if those have changed.
func (l *leaks) announce(tx *store.Tx) {
	if !l.stale || l.users == nil {
		return
	}
	b := l.b
	all := b.broker.Leaks(tx, b.topology.HasUser, l.users.PermitOf)
	l.stale, l.any = false, len(all) > 0
	for site := range b.partners.bySite {
		var names []byte
		for _, each := range all {
			if kind := "queue"; len(names) < maxSignalBytes/2 && l.shares(b.site, site, each) {
				if each.ToExchange {
					kind = "exchange"
				}
				names = message.AppendNames(names, each.Vhost, each.User, each.Source, kind, each.Target)
			}
		}
		if told, _ := tx.Get(toldLeaksPrefix + site); !bytes.Equal(told, names) {
			putOrDelete(tx, toldLeaksPrefix+site, names)
			b.signal(tx, []string{site}, signalLeaks, resource{}, props.Table{{Name: "leaks", Value: names}})
		}
	}
}

func putOrDelete(tx *store.Tx, key string, value []byte) {
	if len(value) == 0 {
		tx.Delete(key)
	} else {
		tx.Put(key, value)
	}
}

func (l *leaks) hear(tx *store.Tx, site string, names []byte) {
	if heard, _ := tx.Get(heardLeaksPrefix + site); !bytes.Equal(heard, names) {
		putOrDelete(tx, heardLeaksPrefix+site, bytes.Clone(names))
		l.enforce(tx)
	}
}

// enforce gives the broker what has been heard, as far as each site shares the target with this one.
func (l *leaks) enforce(tx *store.Tx) {
	var all []broker.Leak
	for _, key := range tx.Keys(heardLeaksPrefix) {
		site := strings.TrimPrefix(key, heardLeaksPrefix)
		if _, member := l.b.topology.Site(site); !member {
			tx.Delete(key)
			continue
		}
		heard, _ := tx.Get(key)
		for names := message.Names(heard); len(names) >= 5; names = names[5:] {
			leak := broker.Leak{Vhost: names[0], User: names[1], Source: names[2], ToExchange: names[3] == "exchange", Target: names[4], Site: site}
			if l.shares(site, l.b.site, leak) {
				all = append(all, leak)
			}
		}
	}
	if l.b.broker.SetLeaksElsewhere(tx, all); len(all) > 0 && l.users != nil {
		l.users.Review(tx)
	}
}
